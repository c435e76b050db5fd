"""`kiteray serve`, as a separate process with an embedded Ray."""

import io
import ipaddress
import json
import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest
import requests
from selenium.common import NoSuchElementException
from selenium.webdriver.support.select import Select

from browser import chromium
from nodes import ray_token
from samples import KITERAY, QUICK, alive, free_ports, kiteray_command, make_shapes, wait_until, write_files

MODEL = "timm:resnet18.a1_in1k"
SLOW = {"twins": 100, "resolution": 64}
DROP = """
const dataTransfer = new DataTransfer();
dataTransfer.items.add(new File([new Uint8Array(arguments[0])], arguments[1]));
document.querySelector("#drop").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
"""


class Server:
    def __init__(self, folder):
        self.home, self.root = folder / "home", folder / "root"
        self.port, self.metrics_port = free_ports(2)
        self.url, self.log = f"http://127.0.0.1:{self.port}", folder / "log"
        self.client = requests.Session()

    def start(self, token):
        options = {"port": self.port, "metrics-port": self.metrics_port, "data-root": self.root, "model": MODEL}
        options |= {"max-queue": 2, "max-upload-mb": 1, "actors": 1}
        environment = os.environ | {"KITERAY_HOME": str(self.home), "KITERAY_TOKEN": token}
        command = [*KITERAY, "serve", *(f"--{name}={value}" for name, value in options.items())]
        with self.log.open("a") as log:
            self.process = psutil.Popen(command, env=environment, stdout=log, stderr=log)
        self.client.headers["Authorization"] = f"Bearer {token}".strip()
        wait_until(
            lambda: self.process.poll() is not None or self.get("/healthz").ok, ignoring=requests.ConnectionError
        )
        assert self.process.poll() is None, self.log.read_text()

    def get(self, path, **options):
        return self.client.get(self.url + path, **options)

    def post(self, target="shapes", **settings):
        return self.client.post(f"{self.url}/v1/runs", json={"target": target, **QUICK, **settings})

    def upload(self, name, content, **settings):
        return self.client.post(
            f"{self.url}/v1/runs", files={"file": (name, content)}, data={"settings": json.dumps(settings)}
        )

    def state(self, accepted):
        assert accepted.status_code == 202, accepted.text
        return self.get(f"/v1/runs/{accepted.json()['run_id']}").json()

    def ended(self, accepted):
        wait_until(lambda: self.state(accepted)["status"] not in ("queued", "running"))
        return self.state(accepted)

    def under_way(self, accepted):
        wait_until(
            lambda: (
                (progress := self.state(accepted)["progress"])
                and progress["stage"] == "Ranking"
                and progress["fraction"]
            )
        )
        return accepted

    def actors(self):
        return [process for process in alive(self.process.children(recursive=True)) if "ModelActor" in process.name()]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("service"))
    make_shapes(server.root / "shapes")
    make_shapes(server.root / "more", range(20, 26))
    server.start("secret")
    yield server
    if server.process.poll() is None:
        server.process.terminate()
        server.process.wait(60)


def test_every_v1_route_needs_the_token(server):
    paths = server.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths if path.startswith("/v1") for method in paths[path]]
    assert len(routes) == 7
    for method, path in routes:
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            reply = requests.request(method, server.url + path, headers=headers)
            assert (reply.status_code, reply.json()["field"]) == (401, "Authorization")
    assert requests.get(f"{server.url}/healthz").ok and requests.get(f"{server.url}/docs").ok


def test_its_processes_have_the_priority_of_the_command(server):
    assert {process.nice() for process in alive(server.process.children(recursive=True))} == {server.process.nice()}


def test_a_wrong_method_is_told_all_the_right_ones(server):
    for path, methods in {"/v1/runs": "GET, POST", "/v1/runs/any": "DELETE, GET", "/": "GET"}.items():
        reply = server.client.put(server.url + path)
        assert (reply.status_code, reply.headers["Allow"]) == (405, methods)


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"target": "absent"}, "target"),
        ({"target": "../home"}, "target"),
        ({"target": "/"}, "target"),
        ({"target": "s3://bucket/data"}, "target"),
        ({"target": "torchvision:MNIST"}, "target"),
        ({"models": ["resnet50.a1_in1k"]}, "models"),
        ({"models": ["python:factories:small"]}, "models"),
        ({"models": [f"{MODEL}@weights.pt"]}, "models"),
        ({"zoo": ["starter"]}, "zoo"),
        ({"zoo": ["zoo.txt"]}, "zoo"),
        ({"reference_model": "hf:./folder"}, "reference_model"),
        ({"sort_by": "rsa"}, "reference_model"),
        ({"thresholds": "fit.json"}, "thresholds"),
        ({"image_root": "/"}, "image_root"),
        ({"address": "auto"}, "address"),
        ({"probe_size": 1}, "probe_size"),
        ({"pixel_range": [9, 1]}, "pixel_range"),
    ],
    ids=str,
)
def test_refusals_name_the_field(server, change, field):
    reply = server.post(**change)
    assert (reply.status_code, reply.json()["field"]) == (422, field)


def test_a_run_its_report_and_a_second_that_finds_the_model_resident(server):
    first = server.ended(accepted := server.post(models="resnet18.a1_in1k"))
    assert (first["status"], first["result"]["ranking"][0]["model"], first["result"]["target"]["source"]) == (
        "done",
        MODEL,
        "shapes",
    )
    assert MODEL in server.get(f"{accepted.headers['Location']}/report").text
    work = server.ended(server.post("more"))["result"]["work"]
    assert (work["images_forwarded"], work["networks_loaded"]) == (18 * 3, 0)
    assert server.get("/v1/runs?limit=2").json()["runs"][1]["run_id"] == first["run_id"]
    assert server.get("/v1/models").json()["models"] == [MODEL]
    assert server.get("/v1/runs/absent").status_code == 404


def test_an_upload_ranks_like_its_folder_and_is_not_kept(server, tmp_path):
    with open(shutil.make_archive(tmp_path / "upload", "zip", server.root / "shapes"), "rb") as archive:  # noqa: PTH123
        accepted = server.upload("<i>shapes.zip", archive, **QUICK)
    assert server.ended(accepted)["result"]["ranking"] == server.ended(server.post())["result"]["ranking"]
    assert "&lt;i&gt;shapes.zip" in server.get(f"{accepted.headers['Location']}/report").text
    assert "damaged" in server.ended(server.upload("broken.zip", b"no archive"))["error"]
    assert server.upload("labels.csv", b"path,label").json()["field"] == "file"
    assert server.upload("large.zip", io.BytesIO(bytes(1_100_000))).status_code == 413
    endless = iter(
        [b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.zip"\r\n\r\n', *[bytes(200_000)] * 6]
    )
    assert (
        server.client.post(
            f"{server.url}/v1/runs", data=endless, headers={"Content-Type": "multipart/form-data; boundary=x"}
        ).status_code
        == 413
    )
    wait_until(lambda: not list(server.home.glob("uploads/*")))


def test_links_and_manifests_do_not_lead_out_of_the_root(server, tmp_path):
    outside = write_files(tmp_path, ["secret/1.png", "secret/2.png"]) / "secret"
    linked = shutil.copytree(server.root / "shapes", server.root / "linked")
    (linked / "secret").symlink_to(outside)
    (linked / "circle/leak.png").symlink_to(outside / "1.png")
    (server.root / "escape").symlink_to(outside)
    rows = [f"shapes/{shape}/{shape}{number}.png,{shape}" for shape in ("circle", "square") for number in range(4)]
    leaks = [f"{outside}/1.png", os.path.relpath(outside / "2.png", server.root), "escape/1.png"]
    (server.root / "labels.csv").write_text("\n".join(["path,label", *rows, *(f"{leak},circle" for leak in leaks)]))
    assert server.post("escape").status_code == 422
    assert server.get("/v1/targets").json() == {"targets": ["labels.csv", "linked", "more", "shapes"]}
    for target, images, refused in (("linked", 36, ["circle/leak.png"]), ("labels.csv", 8, leaks)):
        summary = server.ended(server.post(target))["result"]["target"]
        assert summary["images"] == images
        assert {item["path"] for item in summary["skipped"] if "outside the data root" in item["reason"]} == set(
            refused
        )


def test_the_queue_is_bounded_and_cancelling_frees_the_actors(server):
    running = server.under_way(server.post(**SLOW))
    waiting = [server.post(), server.post()]
    refused = server.post()
    assert refused.status_code == 429 and int(refused.headers["Retry-After"]) > 0
    assert server.get(f"{running.headers['Location']}/report").status_code == 409 and server.actors()
    for accepted in (*waiting, running):
        assert server.client.delete(server.url + accepted.headers["Location"]).json()["status"] == "cancelled"
    wait_until(lambda: not server.actors(), 20)
    assert server.ended(server.post())["status"] == "done" and server.state(running)["status"] == "cancelled"


def test_the_page_from_the_token_to_the_report(server, tmp_path):
    def find(selector):
        return browser.find_element("css selector", selector)

    def sign_in(token):
        wait_until(lambda: find("#token").is_displayed(), 20)
        find("#token").clear()
        find("#token").send_keys(token, "\n")

    def newest_run_shows(*words):
        wait_until(lambda: all(word in find("#runs tr").text for word in words), ignoring=NoSuchElementException)

    with chromium() as browser:
        browser.get(server.url)
        for wrong in ("пароль", "wrong"):
            sign_in(wrong)
            wait_until(lambda: "not this service's token" in find("#problem").text, 20)
        sign_in("secret")
        wait_until(lambda: find("#start").is_displayed(), 20)
        find("#start").click()
        wait_until(lambda: "Drop a zip" in find("#problem").text, 20)

        Select(find("#target")).select_by_visible_text("more")
        find("#start").click()
        newest_run_shows("more", "Ranking", "Cancel")
        find("#runs button").click()
        newest_run_shows("cancelled")

        archive = Path(shutil.make_archive(tmp_path / "few", "zip", make_shapes(tmp_path / "few", range(4))))
        browser.execute_script(DROP, list(archive.read_bytes()), "<b>few.zip")
        find("#start").click()
        newest_run_shows("<b>few.zip", "done")

        browser.refresh()
        newest_run_shows("<b>few.zip", "Report")
        find("#runs button").click()
        wait_until(lambda: find("iframe").is_displayed())
        browser.switch_to.frame(find("iframe"))
        wait_until(lambda: MODEL in find(".verdict").text, 20, ignoring=NoSuchElementException)
        assert all(image.get_property("naturalWidth") for image in browser.find_elements("tag name", "img"))
        assert [entry for entry in browser.get_log("browser") if "401" not in entry["message"]] == []


def test_metrics_logs_and_listeners(server):
    run_id = server.ended(server.post())["run_id"]
    wait_until(lambda: f"run {run_id}: done" in server.log.read_text())
    metrics = f"http://127.0.0.1:{server.metrics_port}/metrics"
    wait_until(lambda: "ray_kiteray_runs_total" in requests.get(metrics, headers=ray_token()).text, 40)
    hosts = {
        each.laddr.ip
        for process in alive(server.process.children(recursive=True))
        for each in process.net_connections()
        if each.status == "LISTEN"
    }
    assert hosts and all(ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts)


@pytest.mark.slow
def test_after_a_kill_finished_runs_are_there_and_the_rest_go_on(server):
    finished = server.ended(before := server.post())
    interrupted, queued = server.under_way(server.post("more", twins=12, seed=1)), server.post()
    family = server.process.children(recursive=True)
    for process in (*server.actors(), server.process):  # an actor would finish this small run in its last second
        process.kill()
    wait_until(lambda: not alive(family), 20)
    server.start("")
    assert server.state(before) == finished
    assert 0 < server.ended(interrupted)["result"]["work"]["images_forwarded"] < 18 * 13
    assert server.ended(queued)["status"] == "done"

    # It now has no token, so it must not serve a web page that the operator happens to open.
    assert server.get("/v1/runs", headers={"Origin": "https://example.org"}).status_code == 403
    assert server.get("/v1/runs", headers={"Host": "example.org"}).status_code == 403

    family = server.process.children(recursive=True)
    server.process.send_signal(signal.SIGTERM)
    server.process.wait(60)
    assert not alive(family)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--host", "0.0.0.0"], "set KITERAY_TOKEN"), (["--model", "python:factories:small"], "never loads")],
)
def test_unsafe_starts_are_refused(arguments, message):
    result = kiteray_command("serve", *arguments, KITERAY_TOKEN="")
    assert result.returncode == 2 and message in result.stderr


def test_a_token_that_no_header_can_carry_is_refused():
    result = kiteray_command("serve", KITERAY_TOKEN="пароль")
    assert result.returncode == 2 and "must be ASCII" in result.stderr
