"""Ranking models on masks and boxes, on Ray."""

from pathlib import Path

import pytest
from PIL import Image

import factories
import kiteray
from box_pairs import make_box_pairs
from kiteray.jobs.bundle import pack, unpack
from prepared import request_for
from samples import QUICK, values_of

pytestmark = pytest.mark.usefixtures("engine")
MODEL = "timm:resnet18.a1_in1k"
SETTINGS = QUICK | {"resolution": 96, "twins": 1}
every_task = pytest.mark.parametrize("task", ["segmentation", "detection"])


@every_task
def test_a_ranking_is_scored_cached_and_reported(tmp_path, tiny_vit, task):
    data = make_box_pairs(tmp_path / "data", task)
    ranking = kiteray.rank(data, [MODEL, tiny_vit], **SETTINGS)
    rows = {row.model: row for row in ranking.ranking}
    scores = rows[MODEL].scores
    assert (ranking.target.task, ranking.failed, rows[MODEL].width) == (task, [], 128 + 256 + 512)
    assert all(
        score.low < score.high for row in rows.values() for name in ("kite", "ks") if (score := row.scores[name])
    )
    assert scores["probe-accuracy"].value > 0.85 and ("probe-offset" in scores) == (task == "detection")
    page = ranking.to_html()
    assert page.count("drawn over it") == 6 and "&lt;b&gt;red" in page and "<b>red" not in page
    assert "data:image/jpeg" not in ranking.to_html(thumbnails=False)

    again = kiteray.rank(data, [MODEL, tiny_vit], **SETTINGS)
    assert (again.work.images_forwarded, values_of(again)) == (0, values_of(ranking))


def test_only_a_relabelled_picture_is_read_again(tmp_path):
    data, settings = make_box_pairs(tmp_path / "data", "segmentation"), SETTINGS | {"scores": "probe"}
    kiteray.rank(data, MODEL, **settings)
    Image.open(data / "labels/0.png").transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(data / "labels/0.png")
    assert kiteray.rank(data, MODEL, seeds=2, **settings).work.images_forwarded == 1


def test_a_race_drops_a_loser_and_limits_apply(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(factories.__file__).parent)
    data, models = make_box_pairs(tmp_path / "data", "segmentation", 90), [MODEL, "python:factories:coarse"]
    raced = kiteray.rank(
        data, [*models, "timm:resnet50.a1_in1k"], race=True, max_params=2e7, scores="probe", **SETTINGS
    )
    assert [(row.model, row.probe_size) for row in raced.ranking] == list(zip(models, (90, 60), strict=True))
    assert [each.model for each in raced.excluded] == ["timm:resnet50.a1_in1k"] and "t-SNE" in raced.to_html()


@every_task
def test_a_submitted_ranking_arrives_as_it_left(tmp_path, task):
    sent = request_for("rank", make_box_pairs(tmp_path / "data", task), MODEL)
    arrived = unpack(pack(sent, tmp_path), tmp_path)
    assert (arrived.samples[0].key, arrived.drawn_labels) == (sent.samples[0].key, sent.drawn_labels)
    assert (arrived.settings.task, arrived.settings.squash) == (task, True)
    assert arrived.settings.scores == sent.settings.scores


def test_what_needs_whole_images_is_refused(tmp_path):
    data = make_box_pairs(tmp_path / "data", "detection")
    for call in (
        lambda: kiteray.rank(data, MODEL, layers=True),
        lambda: kiteray.rank(data, MODEL, metric="accuracy"),
        lambda: kiteray.layers(data, MODEL),
        lambda: kiteray.embed(data, MODEL, output=tmp_path / "a.parquet"),
    ):
        with pytest.raises(kiteray.InputError, match="detection"):
            call()
