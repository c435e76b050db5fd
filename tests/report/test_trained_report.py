"""The report of a run that has a trained winner."""

import re
import shlex
import shutil
from contextlib import chdir
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import multilabel_confusion_matrix, r2_score
from typer.testing import CliRunner

import factories
import kiteray
from browser import chromium
from kiteray.report.mistakes import confusion_matrix
from kiteray.results.values import TradeOff
from kiteray_cli.main import app
from pages import cells_in, drawings_of, text_in, words_of
from samples import SHAPES, make_shapes, rows_of
from scenes import make_boxes, make_masks

pytestmark = pytest.mark.slow
QUICK = {"resolution": 32, "precision": "fp32", "address": "in-process"}
SMALL, BLIND = "python:factories:small", "python:factories:blind"
LONG = "Home & Garden > Kitchen > {} {} > <img src=x onerror=alert(1)> $x^$ " + "W" * 40
PHONE, A4 = 360, round((210 - 2 * 12) / 25.4 * 96)  # the paper's width within the report's margins
BROKEN_WORDS = """
const found = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
for (let text; (text = texts.nextNode()); ) {
  if (!text.parentElement.closest("table")) continue;
  for (const word of text.data.matchAll(/[A-Za-z]{2,12}/g)) {
    range.setStart(text, word.index);
    range.setEnd(text, word.index + word[0].length);
    if (range.getClientRects().length > 1) found.push(word[0]);
  }
}
return found;
"""
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(autouse=True)
def _factories_are_importable(monkeypatch):
    monkeypatch.chdir(Path(factories.__file__).parent)


@pytest.fixture(scope="module")
def crowded(tmp_path_factory, tiny_cnn):
    """A run with all that widens a page: cuts, a race, latency, a failure, a verification and 21 long class names."""
    folder = make_shapes(tmp_path_factory.mktemp("crowded") / "shapes", range(49))
    rows = [(path, LONG.format(label, n % 7)) for n, (path, label) in enumerate(rows_of(folder))]
    pd.DataFrame(rows, columns=["path", "label"]).to_csv(folder / "all.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KITERAY_HOME", str(folder.parent / "home"))
        patch.chdir(Path(factories.__file__).parent)
        models = [tiny_cnn, BLIND, "timm:absent"]
        ranked = kiteray.rank(folder / "all.csv", models, layers=True, race=True, twins=1, max_latency="60s", **QUICK)
        kiteray.verify(ranked, top=2, epochs=1, save=folder.parent / "it's `<b>.safetensors", address="in-process")
        run = kiteray.load_run(ranked.run_id)
        run.save(folder.parent / "report.html")
    return run, (folder.parent / "report.html").read_text(encoding="utf-8"), folder.parent / "report.html"


def test_the_winner_leads_and_the_tables_agree_with_the_advice(crowded):
    run, page, _ = crowded
    trained = run.verification
    assert text_in(page, "advice") == run.advice and page.count("Take ") == 1
    commands = [shlex.split(unescape(each)) for each in re.findall('class="step">.*<code>(.*)</code>', page)]
    factory = ["--model", BLIND] * (trained.best == BLIND)
    assert commands[0] == ["kiteray", "export", trained.saved, "--output", "model.onnx", *factory]
    assert text_in(page, "load") == trained.usage and page.index('id="load"') < page.index("<h2>")
    first = cells_in(page, "results")[0]
    assert first[0].startswith(trained.best) and first[7].split()[0] in text_in(page, "advice")
    assert ("The ranking held" in text_in(page, "outcome")) == (trained.outcome == "held")
    assert text_in(page, "trials").count(" steps") == len(trained.trials) > 1
    assert "Each trial's validation accuracy as it trained" in drawings_of(page)
    assert "kiteray.verify(ranking" in re.sub(r"\s", "", text_in(page, "repeat"))


def test_every_column_of_figures_has_a_gloss(crowded):
    _, page, _ = crowded
    glossed = {term for terms in re.findall("<dt>(.*?)</dt>", page) for term in terms.split(", ")}
    headings = set(re.findall('<th class="figure">(.*?)</th>', page)) - {"#", "times"}
    assert {"params", "GFLOPs", "images/s", "latency", "kite", "F1"} <= headings and headings | {"licence"} <= glossed


def test_the_matrix_and_the_mistakes_account_for_the_test_images(crowded):
    run, page, _ = crowded
    trained = run.verification
    stored, shown = np.array(trained.confusion_matrix), confusion_matrix(trained).names
    numbers = [number for number, row in enumerate(trained.per_class) if row.name in shown]
    counts = np.array([[int(cell or 0) for cell in row] for row in cells_in(page, "matrix")])
    assert counts.shape == (20, 21) and (counts[:, :20] == stored[np.ix_(numbers, numbers)]).all()
    assert (counts.sum(axis=1) == stored[numbers].sum(axis=1)).all()
    assert f"It got {stored.sum() - stored.trace()} of the {stored.sum()} test images wrong" in page
    true, predicted, _, files = cells_in(page, "mistakes")[0]
    assert any(each.path in files for each in trained.predictions if (each.label, each.predicted) == (true, predicted))
    assert [row[0] for row in cells_in(page, "per-class")] == [row.name for row in trained.per_class]


def test_cut_and_raced_models_stay_in_the_cost_plots(crowded):
    run = crowded[0].model_copy(update={"verification": None})
    page = run.to_html()
    raced = len(run.ranking) - len(run.finalists)
    assert raced and any(row.layer for row in run.finalists) and "scored on fewer images" in page
    plots = [drawing for description, drawing in drawings_of(page).items() if description.startswith("overall against")]
    assert len(plots) == 4
    for plot in plots:
        assert len(plot.findall(f".//{SVG}g[@id='raced']//{SVG}use")) == raced
        assert {str(row.rank) for row in run.ranking} <= {text.strip() for text in plot.itertext()}


@pytest.mark.parametrize(("media", "width", "least_text"), [("print", A4, 8), ("screen", PHONE, 10)])
def test_it_fits_on_paper_and_on_a_phone(crowded, media, width, least_text):
    _, page, file = crowded
    with chromium() as browser:
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": True}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media})
        browser.get(file.as_uri())

        def each(selector, value):
            return browser.execute_script(f"return [...document.querySelectorAll(`{selector}`)].map(e => {value})")

        assert each("html", "e.scrollWidth") == [width]
        tables = "table" if media == "print" else "table:not(.matrix)"  # a phone scrolls a large matrix sideways
        assert max(each(tables, "e.getBoundingClientRect().right")) <= width
        assert not any(each("td, th, li, dd", "e.clientWidth && e.scrollWidth > e.clientWidth + 1"))
        assert not any(each(".scroll", "e.scrollHeight > e.clientHeight + 1"))
        assert not browser.execute_script(BROKEN_WORDS)
        assert min(each(".ranking td", "e.offsetWidth")) > 0
        assert min(each(".ranking circle, #results circle", "e.getBoundingClientRect().width")) > 0
        assert min(each("small, td", "parseFloat(getComputedStyle(e).fontSize)")) >= least_text
        for drawing, shown in zip(drawings_of(page).values(), each(".plot", "e.width"), strict=True):
            sizes = [re.search(r"([\d.]+)px", text.get("style"))[1] for text in drawing.iter(f"{SVG}text")]
            assert all(float(own) * shown / float(drawing.get("viewBox").split()[2]) >= least_text for own in sizes)
        assert LONG.format("circle", 0) in browser.find_element("tag name", "body").text
        assert all(each("img", "e.naturalWidth")) and not browser.get_log("browser")


def selected(shapes, label):
    rows = rows_of(shapes)
    target = [shapes / path for path, _ in rows], [label(n, shape) for n, (_, shape) in enumerate(rows)]
    run = kiteray.select(target, SMALL, method="linear", **QUICK)
    return run.verification, run.to_html()


def seen_in_a_browser(run, file):
    """The commands of a run's report as they would be pasted, and the widths of the test pictures that it shows."""
    run.save(file)
    with chromium() as browser:
        browser.get(file.as_uri())
        spans = [each.text for each in browser.find_elements("css selector", "code")]
        widths = [each.get_property("naturalWidth") for each in browser.find_elements("css selector", "#shown img")]
    return [shlex.split(each)[1:] for each in spans if each.startswith("kiteray ")], widths


def test_every_command_runs_and_a_later_training_keeps_the_earlier_beside_it(shapes, tiny_cnn, tiny_vit, tmp_path):
    def run_all(commands):
        more = {"verify": ["--epochs", "1", "--address", "in-process"]}
        for command in commands:
            own = [str(shapes / "circle") if word == "FOLDER" else word for word in command]
            result = CliRunner().invoke(app, own + more.get(own[0], []), catch_exceptions=False)
            assert result.exit_code == 0, (command, result.output)

    with chdir(tmp_path):
        run = kiteray.rank(shapes, [tiny_cnn, tiny_vit], scores="probe", **QUICK)
        run_all(seen_in_a_browser(run, tmp_path / "ranked.html")[0])
        kiteray.verify(run, top=2, method="linear", save="it's; $(here).safetensors", address="in-process")
        run = kiteray.load_run(run.run_id)
        winner, other = run.verification.results
        run.verification.trade_off = TradeOff(smallest=other.name, fastest=other.name)  # as when the two are tied
        commands, _ = seen_in_a_browser(run, tmp_path / "trained.html")
        assert {command[0] for command in commands} == {"export", "verify", "predict", "runs"}
        run_all(commands)
    page = kiteray.load_run(run.run_id).to_html()
    names = [row[0].split()[0] for row in cells_in(page, "results")]
    assert names[:3] == [other.model, winner.model, other.model] and "it's; $(here)" in unescape(words_of(page))
    assert any(description.startswith("test accuracy against") for description in drawings_of(page))


def test_the_winners_mistakes_have_heat_maps_and_its_time_and_precision_are_shown(crowded, tmp_path):
    run, page, file = crowded
    with chromium() as browser:
        browser.get(file.as_uri())
        figures = browser.find_elements("css selector", "#shown figure")
        wrong = {each.path for each in run.verification.predictions if each.label != each.predicted}
        assert figures and {each.find_element("tag name", "small").text for each in figures} <= wrong
        plain, heat = (each.get_attribute("src") for each in figures[0].find_elements("tag name", "img"))
        assert plain != heat and "`kiteray" not in browser.find_element("tag name", "body").text
    assert cells_in(page, "acceptance")[-1][0] == "100.0%" and "How the time was spent" in page
    assert "safetensors" in text_in(page, "colleague")


@pytest.mark.parametrize("make", [make_masks, make_boxes])
def test_masks_and_boxes_are_drawn_beside_the_truth(make, tiny_cnn, tmp_path):
    run = kiteray.select(make(tmp_path / "data", 24), tiny_cnn, epochs=1, recipes="gentle", **QUICK)
    _, widths = seen_in_a_browser(run, tmp_path / "report.html")
    assert len(widths) == 2 * min(6, run.verification.images["test"]) and all(widths)
    assert 'id="shown"' not in run.to_html(thumbnails=False)


def test_a_multi_label_winner(shapes):
    trained, page = selected(shapes, lambda n, shape: [shape, "<b>odd"][: 1 + n % 2])
    tags = [row.name for row in trained.per_class]
    sides = [
        [[tag in getattr(each, side) for tag in tags] for each in trained.predictions]
        for side in ("label", "predicted")
    ]
    expected = [
        [tag, str(own[1, 0]), str(own[0, 1])]
        for tag, own in zip(tags, multilabel_confusion_matrix(*sides), strict=True)
    ]
    assert [[row[0], *row[2:4]] for row in cells_in(page, "per-class")] == expected
    wrong = sum(own != other for own, other in zip(*sides, strict=True))
    assert f"a tag on {wrong} of the {len(trained.predictions)} test images" in page
    assert text_in(page, "load") == trained.usage and "Learning curves" not in page


def test_a_regression_winner(shapes):
    trained, page = selected(shapes, lambda n, shape: 10.0 * SHAPES.index(shape) + n / 36)
    true, predicted = np.array([(each.label, each.predicted) for each in trained.predictions]).T
    [(_, _, _, r2)] = cells_in(page, "per-class")
    assert float(r2) == pytest.approx(r2_score(true, predicted), rel=0.01)
    assert cells_in(page, "mistakes")[0][0] == trained.predictions[np.abs(true - predicted).argmax()].path
    assert "The predicted against the true label of the test images" in drawings_of(page)


def test_a_run_that_the_release_stored_has_its_whole_report(home):
    shutil.copytree(Path(__file__).parents[1] / "store/release_0_1_0/home", home)
    run = kiteray.load_run("latest")
    page = run.to_html()
    assert text_in(page, "advice") == run.advice and f"kiteray verify {run.run_id}" in page
    assert "KS by class" in page and "The probe got" not in page
