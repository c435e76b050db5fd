"""Every run starts by saying how its target was read, and records it."""

import pytest

import kiteray
from downloads import MASK, files, rows, write
from kiteray.jobs.bundle import pack, unpack
from prepared import request_for

MODEL, ENGINE = "python:factories:small", {"address": "in-process"}
SOURCE = "the column animal of truth.csv"


class Listener(kiteray.Observer):
    def __init__(self):
        self.lines = []

    def plan(self, topic, text):
        self.lines.append(text)


@pytest.fixture
def given(tmp_path, home):
    numbers = range(45)
    data = write(tmp_path / "data", files("images/{n}.jpg", numbers), files("masks/{n}.png", numbers, MASK))
    sheet = write(tmp_path, {"truth.csv": rows("id,animal", "{n},{kind}", numbers)}) / "truth.csv"
    return {"target": data, "labels": sheet}


def assert_announced(listener):
    assert SOURCE in listener.lines[0] and listener.lines[1].startswith("Left out: 45 masks")


def test_rank_says_it_and_verify_inherits_the_sheet(given):
    first, second = Listener(), Listener()
    ranking = kiteray.rank(**given, models=MODEL, scores="probe", probe_size=9, resolution=16, observer=first, **ENGINE)
    assert_announced(first)
    assert (
        first.lines[2] == "The scores will have no intervals: intervals need 4 sampled images in each of two classes."
    )
    stored = kiteray.load_run(ranking.run_id).target
    assert (stored.labels_from, stored.limits) == (SOURCE, first.lines[2:3])
    verification = kiteray.verify(ranking.run_id, method="linear", observer=second, **ENGINE)
    assert_announced(second)
    assert sum(verification.images.values()) == 45


def test_layers_and_embed_say_it(given, tmp_path):
    first, second = Listener(), Listener()
    layers = kiteray.layers(**given, model=MODEL, resolution=16, observer=first, **ENGINE)
    report = kiteray.embed(
        **given, model=MODEL, output=tmp_path / "e.parquet", resolution=16, observer=second, **ENGINE
    )
    assert_announced(first)
    assert_announced(second)
    assert layers.target.labels_from == report.labels_from == SOURCE


def test_a_submitted_run_needs_its_sheet_no_more(given, tmp_path):
    request = request_for("rank", given["target"], "timm:resnet18.a1_in1k", labels=given["labels"])
    for name in ("sent", "received"):
        (tmp_path / name).mkdir()
    pieces = pack(request, tmp_path / "sent")
    given["labels"].unlink()
    received = unpack(pieces, tmp_path / "received")
    assert (received.samples[0].key, received.summary.labels_from) == (request.samples[0].key, SOURCE)


def test_inspect_tells_of_too_few_images_for_intervals(tmp_path):
    assert kiteray.inspect(write(tmp_path / "enough", files("{kind}/{n}.jpg"))).limits == []
    assert "no intervals" in kiteray.inspect(write(tmp_path / "few", files("{kind}/{n}.jpg", range(10)))).limits[0]
