"""A submitted selection's bundle, and how its result is told from the ranking that it stores first."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import kiteray
from downloads import files, rows, write
from kiteray.api.runs import look_up, stored_runs
from kiteray.jobs.bundle import pack, unpack
from kiteray.jobs.winner_transfer import SavedWinner, fetch_winner
from kiteray.pipeline.ranking import prepare
from kiteray.pipeline.selecting import prepare_selection
from kiteray.store.job_records import JobRecord, JobRecords
from kiteray.store.runs import Records
from kiteray_cli.main import app

MODEL, MANY = "timm:resnet18.a1_in1k", range(60)
UNUSED = "not an address"


def manifest_of(pieces):
    with tarfile.open(fileobj=io.BytesIO((pieces[0] / "part").read_bytes())) as archive:
        return json.load(archive.extractfile("manifest.json"))


@pytest.mark.parametrize(
    ("label", "settings"),
    [
        ("{kind}", {"metric": "balanced-accuracy", "group_column": "site"}),
        ("{kind} wild", {"task": "multi-label", "epochs": 2}),
        ("{n}.5", {"task": "regression"}),
    ],
)
def test_a_holdout_arrives_as_it_left(tmp_path, label, settings):
    sheet = rows("id,label,site", f"{{n}}.png,{label},s{{n}}", MANY)
    data = write(tmp_path / "data", files("{n}.png", MANY), {"labels.csv": sheet})
    sent = prepare_selection(data, MODEL, kiteray.Observer(), settings | {"probe_size": 12})
    pieces = pack(sent, tmp_path)
    contents = [list(part.files.items()) for part in sent.holdout.parts]
    data.rename(tmp_path / "gone")
    got = unpack(pieces, tmp_path)
    assert [list(part.files.items()) for part in got.holdout.parts] == contents
    for own, other in zip(got.holdout.parts, sent.holdout.parts, strict=True):
        assert (own.key, own.groups, own.labels.dtype) == (other.key, other.groups, other.labels.dtype)
        assert [entry[:2] for entry in own.entries.values()] == [entry[:2] for entry in other.entries.values()]
    np.testing.assert_equal(vars(got.holdout.task), vars(sent.holdout.task))
    np.testing.assert_equal(vars(got.holdout.encoding), vars(sent.holdout.encoding))
    assert got.settings.model_dump() == sent.settings.model_dump() | {"address": "auto"}
    assert ("epochs" in got.settings.model_fields_set) == ("epochs" in settings)


def test_a_released_cluster_can_take_a_ranking_but_no_selection(shapes, tmp_path):
    """Releases run format 1 alone, and refuse any setting that they do not know."""
    manifests = []
    for make in (prepare, prepare_selection):
        (folder := tmp_path / make.__name__).mkdir()
        manifests.append(manifest_of(pack(make(shapes, MODEL, kiteray.Observer(), {}), folder)))
    assert [manifest["format"] for manifest in manifests] == [1, 2]
    assert manifests[0]["settings"].keys() <= {"address", "scores", "sort_by", "source_images"}


def test_a_holdout_past_the_limit_is_refused(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr("kiteray.jobs.bundle.MOST_HOLDOUT_BYTES", 1000)
    with pytest.raises(kiteray.InputError, match="smaller --max-images"):
        pack(prepare_selection(shapes, MODEL, kiteray.Observer(), {}), tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--epochs 2", "add --select"),
        ("--select --save best.safetensors", "needs --select and --wait"),
        ("--select --wait --save absent/best.safetensors", "does not exist"),
        ("--select --budget 1s", "not even a head"),
    ],
)
def test_what_cannot_work_is_refused_before_the_cluster_is_asked(shapes, arguments, message):
    with pytest.raises(kiteray.InputError, match=message):
        command = ["submit", "--address", UNUSED, "-t", str(shapes), *arguments.split()]
        CliRunner().invoke(app, command, catch_exceptions=False)


@pytest.mark.parametrize("status", ["running", "failed"])
def test_the_ranking_that_a_selection_has_put_in_a_shared_store_is_not_its_result(status):
    run = json.loads(next(Path(__file__).parents[1].glob("store/format1/runs/*.json")).read_text())
    Records().save(run | {"command": "select"})
    JobRecords().put(JobRecord(run_id=run["run_id"], created=run["created"], target="data", status=status))
    assert [found.status for found in (look_up("latest"), *stored_runs(kiteray.Observer()))] == [status] * 2


class EmptyLogs:
    """A cluster whose jobs end well, and whose logs have been lost."""

    def submit(self, *_):
        pass

    def status(self, _):
        return "done", ""

    def logs(self, _):
        return ""


def test_a_winner_in_a_shared_store_is_not_fetched_and_a_damaged_one_is_not_kept(home, tmp_path):
    shared = write(home, {"winners/run-1.safetensors": b"weights"}) / "winners/run-1.safetensors"
    assert fetch_winner(SavedWinner.at(str(shared)), "run", None).path == str(shared)
    remote = SavedWinner.at(str(shared.rename(tmp_path / shared.name)))
    with pytest.raises(kiteray.ClusterError, match="arrived damaged"):
        fetch_winner(remote, "run", EmptyLogs())
    assert not list(shared.parent.iterdir())
