"""The service's page, in a real browser."""

import json
import shutil
from pathlib import Path

import pytest
from selenium.common import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select

import kiteray
from browser import chromium
from downloads import files, rows, write
from kiteray.store.job_records import JobRecord
from samples import make_shapes, wait_until
from servers import MODEL, SLOW, Server

DROP = """
const dataTransfer = new DataTransfer();
dataTransfer.items.add(new File([new Uint8Array(arguments[0])], arguments[1]));
document.querySelector("#drop").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
"""
# The page has no fields for these settings, which keep a test's run short.
QUICKLY = """
const send = window.fetch;
const small = (body) => JSON.stringify({ ...JSON.parse(body), resolution: 32, epochs: 1, recipes: "gentle" });
window.fetch = (url, options) => send(url, url === "v1/runs" ? { ...options, body: small(options.body) } : options);
"""
CANCEL_AT_ONCE = """
window.confirm = () => true;
const runs = document.querySelector("#runs");
new MutationObserver((_, observer) => {
  observer.disconnect();
  runs.querySelector("button").click();
}).observe(runs, { childList: true });
"""
HOLD_THE_REPORT = """
const send = window.fetch;
window.fetch = (url, options) =>
  url.endsWith("/report") && !window.failTheReport
    ? new Promise((_, reject) => (window.failTheReport = () => reject(new TypeError("Failed to fetch"))))
    : send(url, options);
"""
OLD_RUNS = 25
WITH_A_FAILURE = "20200101-000000-000024"


class Page:
    def __init__(self, browser):
        self.browser = browser

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def click(self, selector):
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", self.find(selector))
        self.find(selector).click()

    def shows(self, selector, *words):
        gone = (NoSuchElementException, StaleElementReferenceException)
        wait_until(lambda: all(word in self.find(selector).text for word in words), ignoring=gone)

    def choose(self, selector, text):
        Select(self.find(selector)).select_by_visible_text(text)

    def drop(self, folder, name):
        archive = Path(shutil.make_archive(folder, "zip", folder))
        self.browser.execute_script(DROP, list(archive.read_bytes()), name)

    def sign_in(self, token):
        wait_until(lambda: self.find("#token").is_displayed())
        self.find("#token").clear()
        self.find("#token").send_keys(token, "\n")

    def ids(self):
        return self.browser.execute_script("return [...document.querySelectorAll('#runs a')].map((a) => a.text)")

    def network(self, **conditions):
        self.browser.set_network_conditions(**{"latency": 0, "throughput": -1} | conditions)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("page"))
    make_shapes(server.root / "shapes", range(4))
    run = json.loads(next(Path(__file__).parents[1].glob("store/format1/runs/*.json")).read_text())
    run |= {"run_id": WITH_A_FAILURE, "failed": [{"model": "timm:broken", "reason": "its weights are gone"}]}
    write(server.home, {f"runs/{WITH_A_FAILURE}.json": json.dumps(run)})
    for number in range(OLD_RUNS):
        run_id, created = f"20200101-000000-{number:06}", f"2020-01-01T00:00:{number:02}+00:00"
        status = "done" if run_id == WITH_A_FAILURE else "cancelled"
        job = JobRecord(run_id=run_id, created=created, target="a_very_long_name_" * 9, status=status)
        write(server.home, {f"tickets/{run_id}.json": job.model_dump_json()})
    server.start("secret")
    yield server
    server.stop()


@pytest.fixture(scope="module")
def browser(server):
    with chromium() as browser:
        page = Page(browser)
        browser.get(server.url)
        for wrong in ("пароль", "wrong"):
            page.sign_in(wrong)
            page.shows("#problem", "not this service's token")
        page.sign_in("secret")
        page.shows("#start", "Rank")
        yield browser


@pytest.fixture
def page(browser, server):
    page = Page(browser)
    page.network()
    browser.get("about:blank")
    browser.get(server.url)
    page.shows("#start", "Rank")
    yield page
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


def test_rows_name_their_failures_and_every_run_can_be_reached_and_shared(page, server):
    page.shows("#runs li", WITH_A_FAILURE, "done, but 1 model failed", "First: ")
    seen = page.ids()
    while page.find("#older").is_enabled():
        page.click("#older")
        wait_until(lambda: page.ids()[0] not in seen)  # noqa: B023
        seen += page.ids()
    assert len(set(seen)) == OLD_RUNS
    page.browser.get("about:blank")
    page.browser.get(f"{server.url}/#run={WITH_A_FAILURE}")
    page.shows("#run", "timm:broken failed: its weights are gone")
    assert page.find("#link").get_property("value") == page.browser.current_url


def test_the_layout_fits_a_phone(page, server, tmp_path):
    phone = {"width": 360, "height": 700, "deviceScaleFactor": 2, "mobile": True}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        page.drop(make_shapes(tmp_path / "few", range(4)), "a_very_long_name_" * 6 + ".zip")
        page.shows("#read", "12 images")
        page.browser.get(f"{server.url}/#run={WITH_A_FAILURE}")
        page.shows("#run", "failed")
        widest = (
            "return Math.max(...[...document.querySelectorAll('main *')].map((e) => e.closest('#runs li > *') ?? e)"
        )
        assert page.browser.execute_script(widest + ".map((e) => e.getBoundingClientRect().right))") <= 360
        assert page.browser.execute_script("return document.documentElement.scrollWidth") <= 360
    finally:
        page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_an_upload_shows_its_reading_and_is_selected_by_the_chosen_column(page, tmp_path):
    sheet = rows("image,species,age,split", "{kind}/{n}.png,{kind},young,train", range(0, 45, 2))
    sheet += rows("", "{kind}/{n}.png,{kind},old,train", range(1, 45, 2))
    sheet += rows("", "{kind}/{n}.png,{kind},old,test", range(45, 48))
    page.drop(write(tmp_path / "zoo", files("{kind}/{n}.png", range(48)), {"notes.csv": sheet}), "<b>zoo.zip")
    page.shows("#read", "3 classes", "owl (", "Labels from")
    page.choose("#labels", "notes.csv")
    page.shows("#read", "species of notes.csv")
    page.choose("#column", "age")
    page.shows("#read", "45 images in 2 classes (train split)", "young (23)", "age of notes.csv")
    page.choose("#split", "all")
    page.shows("#read", "48 images in 2 classes")
    page.choose("#metric", "macro-f1")
    page.find("#parameters").send_keys("20")
    page.find("#budget").clear()
    page.find("#budget").send_keys("5")
    page.browser.execute_script(QUICKLY)
    page.click("#select")
    page.shows("#runs li", "select <b>zoo.zip")
    page.click("#runs a")
    page.shows("#runs li", "done", f"Winner: {MODEL}")
    page.shows("#state", "done", "macro-F1")
    page.browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    page.click("#winner")
    wait_until(lambda: list(tmp_path.glob("*.safetensors")))
    assert kiteray.load_classifier(next(tmp_path.glob("*.safetensors"))).classes == ["old", "young"]
    page.browser.switch_to.frame(page.find("iframe"))
    page.shows("body", MODEL, "budget=300", "max_params=20000000")
    assert all(image.get_property("naturalWidth") for image in page.browser.find_elements("tag name", "img"))
    page.browser.switch_to.default_content()
    assert "5 minutes" in page.find("#runs .settings").get_attribute("title")
    image = next((tmp_path / "zoo/owl").glob("*.png"))
    page.browser.execute_script(DROP.replace("#drop", "#try"), list(image.read_bytes()), "<b>one.png")
    label = kiteray.predict(next(tmp_path.glob("*.safetensors")), image).rows[0]["label"]
    page.shows("#tried", "<b>one.png", f"{label} (")
    page.browser.execute_script(DROP.replace("#drop", "#try"), list(b"text"), "notes.png")
    page.shows("#problem", "no prediction for notes.png")


def test_a_mended_archive_of_the_same_name_is_read_again_and_a_bad_one_gives_its_reason(page, tmp_path):
    before, folder = page.ids(), write(tmp_path / "zoo", files("cat/{n}.png", range(4)))
    page.find("#file").send_keys(shutil.make_archive(folder, "zip", folder))
    page.shows("#read.bad", "class")
    page.click("#start")
    page.shows("#problem", "No run was sent: ", "class")
    assert "`" not in page.find("#problem").text and "--" not in page.find("#problem").text
    write(folder, files("owl/{n}.png", range(4, 6)))
    page.find("#file").send_keys(shutil.make_archive(folder, "zip", folder))
    page.shows("#read", "6 images in 2 classes")
    page.click("#select")
    page.shows("#problem", "The run was not started", "too few")
    page.browser.get(f"{page.browser.current_url}docs")
    page.browser.back()
    page.shows("#start", "Rank")
    assert not page.find("#chosen").text and page.ids() == before


def test_enter_starts_no_run_and_a_malformed_constraint_is_named(page):
    before = page.ids()
    page.choose("#target", "shapes")
    page.shows("#read", "12 images")
    page.find("#latency").send_keys("30\n")
    page.find("#parameters").send_keys("1e")
    page.click("#start")
    page.shows("#problem", "No run was sent", "Most parameters")
    assert not page.find("#sent").text and page.ids() == before


def test_a_report_that_hangs_or_fails_holds_nothing_up_and_can_be_asked_for_again(page, server):
    page.browser.execute_script(HOLD_THE_REPORT)
    page.browser.get(f"{server.url}/#run={WITH_A_FAILURE}")
    page.shows("#loading", "Loading the report")
    later = server.post(scores="ta", seed=7).json()["run_id"]
    ActionChains(page.browser).move_to_element(page.find("#run h2")).perform()
    page.shows("#runs li", later, "done")
    page.browser.execute_script("window.failTheReport()")
    page.shows("#loading", "was not loaded")
    page.click("#loading button")
    wait_until(lambda: page.find("iframe").is_displayed())


def test_an_upload_with_two_readings_is_not_sent_until_one_is_chosen(page, tmp_path):
    before = page.ids()
    page.drop(
        write(tmp_path / "zoo", files("{n}.png"), {"labels.csv": rows("id,kind,pen", "{n}.png,{kind},p{k}")}), "a.zip"
    )
    page.shows("#choices", "kind", "pen")
    page.click("#start")
    page.shows("#problem", "No run was sent")
    page.click("#choices button:last-child")
    page.shows("#read", "p0 (4)")
    assert not page.find("#problem").is_displayed() and page.ids() == before
    page.browser.execute_script(DROP, list(b"no archive"), "broken.zip")
    page.shows("#read", "broken.zip is damaged, or not an archive.")


def test_a_second_press_sends_nothing_and_cancel_asks_first(page, server):
    page.choose("#target", "shapes")
    page.shows("#read", "12 images")
    ahead = server.post(**SLOW)  # the page's run waits behind it
    assert ahead.status_code == 202
    ActionChains(page.browser).double_click(page.find("#start")).perform()
    page.shows("#sent", "Run ")
    page.click("#start")
    page.shows("#sent", "is already queued")
    newest, earlier = server.get("/v1/runs?limit=2").json()["runs"]
    assert earlier["run_id"] == ahead.json()["run_id"]
    page.click("#runs button")
    page.browser.switch_to.alert.dismiss()
    assert server.get(f"/v1/runs/{newest['run_id']}").json()["status"] == "queued"
    page.click("#runs button")
    page.browser.switch_to.alert.accept()
    page.shows("#runs li", newest["run_id"], "cancelled")
    server.client.delete(server.url + ahead.headers["Location"])


def test_cancel_just_after_rank_leaves_the_service_working(page, server):
    page.choose("#target", "shapes")
    page.shows("#read", "12 images")
    page.browser.execute_script(CANCEL_AT_ONCE)
    page.click("#start")
    page.shows("#sent", "was accepted")
    page.shows("#runs li", page.find("#sent").text.split()[1], "cancelled")
    assert server.ended(server.post(scores="ta"))["status"] == "done" and server.get("/healthz").ok
    assert "Traceback" not in server.log.read_text()


def test_rows_stay_where_they_are_under_the_pointer(page, server):
    places = "return [...document.querySelectorAll('#runs li')].map((row) => [row.offsetTop, row.offsetHeight])"
    running = server.post(**SLOW, seed=1)
    page.shows("#runs li", running.json()["run_id"])
    ActionChains(page.browser).move_to_element(page.find("#runs li:nth-child(2)")).perform()
    before, waiting = (page.ids(), page.browser.execute_script(places)), server.post()
    for accepted in (waiting, running):
        server.client.delete(server.url + accepted.headers["Location"])
    page.shows("#runs li", "cancelled")
    page.shows("#waiting", "more have come")
    assert (page.ids(), page.browser.execute_script(places)) == before
    ActionChains(page.browser).move_to_element(page.find("h1")).perform()
    page.shows("#runs li", waiting.json()["run_id"])


def test_an_upload_shows_its_progress_and_one_past_the_limit_is_not_sent(page):
    drop_zeros = DROP.replace("new Uint8Array(arguments[0])", "new ArrayBuffer(arguments[0])")
    page.browser.execute_script(drop_zeros, 1_100_000, "large.zip")
    page.shows("#problem", "large.zip was not uploaded", "limit of 1 MB")
    page.network(throughput=20_000)
    page.browser.execute_script(drop_zeros, 900_000, "slow.zip")
    wait_until(lambda: 0 < page.find("#sending progress").get_property("value") < 1)
    assert "Uploading slow.zip" in page.find("#sending").text and not page.find("#problem").is_displayed()


def test_a_request_that_fails_says_what_became_of_it(page):
    page.click("#start")
    page.shows("#problem", "Drop a zip")
    page.choose("#target", "shapes")
    page.shows("#read", "12 images")
    assert not page.find("#problem").is_displayed()
    page.network(offline=True)
    page.shows("#problem", "list of runs may be out of date")
    page.network()
    wait_until(lambda: not page.find("#problem").is_displayed())
    page.network(offline=True)
    page.click("#start")
    page.shows("#problem", "may not have been sent", "does not answer")
    assert page.find("#start").is_enabled() and not page.find("#sent").text


def test_the_docs_page_needs_no_internet(page, server):
    page.browser.get(f"{server.url}/docs")
    page.shows("#swagger-ui", "/v1/runs/{run_id}/winner", "RunRequest")
    loaded = page.browser.execute_script("return performance.getEntriesByType('resource').map((each) => each.name)")
    assert loaded and all(name.startswith(server.url) for name in loaded)
