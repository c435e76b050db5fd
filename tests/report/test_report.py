import re
import shutil
from html import unescape

import numpy as np
import pandas as pd
import pytest
import torch

import factories
import kiteray
from browser import chromium
from kiteray.report.ranking_plots import pareto_front
from kiteray.report.snippets import loading_code
from kiteray.results.diagnostics import stored_diagnostics
from pages import plots_of, text_in, words_of
from samples import QUICK, kiteray_command, rows_of, values_of

pytestmark = pytest.mark.usefixtures("engine")
NAMES = ["<img src=x onerror=alert(1)>", "_$x^$ {{ 7*7 }} & Vögel", "=1+1\x1b[2J"]
SECTIONS = ["Ranking", "Quality against cost", "TA against RA", "The leaders", "What was skipped", "To repeat this run"]


@pytest.fixture
def mislabelled(shapes, tmp_path):
    """A manifest with hostile names, in which every model must confuse the last two classes."""
    folder = shutil.copytree(shapes, tmp_path / "it's <b>data")
    rows = [(path, NAMES[0 if label == "stripe" else 1 + n % 2]) for n, (path, label) in enumerate(rows_of(shapes))]
    pd.DataFrame([*rows, ("<i>gone.png", NAMES[0])], columns=["path", "label"]).to_csv(folder / "all.csv", index=False)
    return folder / "all.csv"


def test_the_report_tells_it_all_and_names_stay_text(mislabelled, tiny_cnn, tiny_vit, tmp_path):
    ranking = kiteray.rank(mislabelled, [tiny_cnn, tiny_vit, "timm:<u>absent"], **QUICK)
    ranking.save(tmp_path / "report.html")
    page = words_of((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert re.findall("<h2>(.*?)</h2>", page) == SECTIONS
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)', page))
    assert {"parameters", "GFLOPs an image", "images a second"} <= set.union(*plots_of(page))
    assert "=1+1\\x1b[2J" in page and "\x1b" not in page
    assert "<u>absent" in text_in(page, "failed") and page.index('id="failed"') < page.index("<h2>")
    assert "of those that were opened: 1" in page

    run_diagnostics = stored_diagnostics(ranking.run_id)
    worst = run_diagnostics.leaders[ranking.best].confusions[0]
    assert {run_diagnostics.names[worst.true], run_diagnostics.names[worst.predicted]} == set(NAMES[1:])
    right = ranking.ranking[0].scores["probe-accuracy"].value
    assert f"The probe got {round(36 * (1 - right))} of 36 images wrong" in page
    labels = dict(pd.read_csv(mislabelled).values.tolist())
    assert {labels[run_diagnostics.paths[row]] for row in worst.mistaken} == {run_diagnostics.names[worst.true]}
    assert all(run_diagnostics.paths[row] in page for row in worst.mistaken)
    assert np.mean(run_diagnostics.leaders[ranking.best].ks) == pytest.approx(
        ranking.ranking[0].scores["ks"].value, abs=1e-4
    )

    scope = {}
    exec(text_in(page, "repeat"), scope)
    assert values_of(scope["ranking"]) == values_of(ranking) and not scope["ranking"].work.images_forwarded

    with chromium() as browser:
        browser.get((tmp_path / "report.html").as_uri())
        text = browser.find_element("tag name", "body").text
        assert all(
            part in text
            for part in (ranking.recommendation.replace("`", ""), NAMES[1], "<i>gone.png", "<u>absent", "<b>data")
        )
        assert browser.execute_script("return [...document.images].every(image => image.naturalWidth > 0)")
        assert not browser.get_log("browser")


def test_pictures_can_be_left_out_of_a_report_or_never_stored(mislabelled, tiny_cnn, tmp_path):
    private = kiteray.rank(mislabelled, tiny_cnn, scores="probe", thumbnails=False)
    assert not stored_diagnostics(private.run_id).thumbnails and "image/jpeg" not in private.to_html()
    assert "image/jpeg" in unescape(kiteray.rank(mislabelled, tiny_cnn, scores="probe")._repr_html_())
    kiteray_command("runs", "show", "--no-thumbnails", "-o", tmp_path / "shown.html")
    page = words_of((tmp_path / "shown.html").read_text(encoding="utf-8"))
    assert "taken for" in page and ".png</div>" in page and "image/jpeg" not in page


def test_a_cut_is_loaded_as_it_was_ranked(shapes, tiny_cnn, monkeypatch, tmp_path):
    ranking = kiteray.rank(shapes, tiny_cnn, scores=["ta", "ks"], layers=True, resolution=48, precision="fp32")
    assert ranking.to_html().count("KS by layer, from input to output") == 1
    ranking.ranking.sort(key=lambda row: row.layer is None)
    monkeypatch.chdir(tmp_path)
    paths, labels = zip(*[(shapes / path, label) for path, label in rows_of(shapes)], strict=True)
    shutil.copy(paths[0], "image.jpg")
    scope = {}
    exec(loading_code(ranking), scope)
    assert scope["logits"].shape == (1, 3) and scope["logits"].requires_grad
    with torch.no_grad():
        features = scope["model"].features(scope["model"].preprocess(paths))
    assert kiteray.score("ta", features, labels) == pytest.approx(ranking.ranking[0].scores["ta"].value, abs=1e-4)


def test_a_timm_model_is_loaded_with_timm_alone(shapes):
    scope = {}
    exec(loading_code(kiteray.rank(shapes, "resnet18.a1_in1k", scores="ta", probe_size=6)), scope)
    assert scope["model"].num_classes == 3 and "kiteray" not in scope


def test_regression_targets_and_runs_from_elsewhere_have_reports(shapes, tiny_cnn, home):
    paths = [shapes / path for path, _ in rows_of(shapes)]
    ranking = kiteray.rank((paths, np.linspace(0, 1, len(paths))), tiny_cnn, scores="probe")
    assert "first label" in plots_of(ranking.to_html())[-1] and "kiteray.verify(" in ranking.to_html()
    shutil.rmtree(home)
    assert "Their features are not stored here" in ranking.to_html()


def test_a_score_that_no_model_has_is_explained_and_gets_no_column(shapes, tiny_cnn):
    paths = [shapes / path for path, _ in rows_of(shapes)]
    target = (paths, np.linspace(0, 1, len(paths)))
    ranking = kiteray.rank(target, tiny_cnn, scores=["probe", "ta", "ks"], address="in-process")
    assert str(ranking).splitlines()[0].split() == ["#", "model", "best", "probe", "ta"]
    assert ">ta</th>" in ranking.to_html() and ">ks</th>" not in ranking.to_html()
    assert "No ks: needs classes" in str(ranking) and "No ks: needs classes" in ranking.to_html()


def test_the_pareto_front_holds_what_nothing_cheaper_matches():
    assert pareto_front(np.array([4, 1, 2, 2, 3, 5]), np.array([9, 2, 1, 5, 5, 8])).tolist() == [1, 3, 0]


@pytest.mark.parametrize(
    "damage", [lambda text: text[:100], lambda text: "[]", lambda text: text.replace('"circle", ', "")]
)
def test_a_damaged_portraits_file_costs_only_its_own_section(shapes, home, caplog, damage):
    ranking = kiteray.rank(shapes, factories.small(), address="in-process", **QUICK)
    assert "<h2>The leaders</h2>" in ranking.to_html()
    file = home / f"portraits/{ranking.run_id}.json"
    file.write_text(damage(file.read_text()))
    assert "<h2>Ranking</h2>" in ranking.to_html() and f"{file} is damaged" in caplog.text
