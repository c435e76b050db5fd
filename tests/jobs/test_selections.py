"""A submitted selection's bundle, and how its result is told from the ranking that it stores first."""

import base64
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

import kiteray
from downloads import files, rows, write
from kiteray.api.runs import look_up, stored_runs
from kiteray.jobs.bundle import pack, unpack
from kiteray.jobs.file_transfer import ClusterFile, fetch_file
from kiteray.store.job_records import JobRecord, JobRecords
from kiteray.store.location import Location
from kiteray.store.runs import Records
from kiteray_cli.main import app
from prepared import request_for

MODEL, MANY = "timm:resnet18.a1_in1k", range(60)
UNUSED = "not an address"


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
    sent = request_for("select", data, MODEL, **settings | {"probe_size": 12})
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


def test_a_cluster_of_another_version_says_so(shapes, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("kiteray.jobs.bundle.VERSION", "9.9")
        pieces = pack(request_for("rank", shapes, MODEL), tmp_path)
    with pytest.raises(
        kiteray.InputError, match=r"submitted by kiteray 9\.9, and the cluster has .* one version on both"
    ):
        unpack(pieces, tmp_path)


def test_a_cluster_that_lacks_this_version_says_so(monkeypatch):
    client = SimpleNamespace(
        status=lambda _: ("failed", "exit code 1"), logs=lambda _: "python: No module named kiteray.jobs.__main__"
    )
    monkeypatch.setattr("kiteray.jobs.tracking.JobClient", lambda _: client)
    JobRecords().put(JobRecord(run_id="20260101-000000-aaaaaa", created="", target="data", dashboard=UNUSED))
    with pytest.raises(kiteray.KiterayError, match="another version than this one"):
        kiteray.load_run("aaaaaa")


def test_a_holdout_past_the_limit_is_refused(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr("kiteray.jobs.bundle.MOST_HOLDOUT_BYTES", 1000)
    with pytest.raises(kiteray.InputError, match="smaller --max-images"):
        pack(request_for("select", shapes, MODEL), tmp_path)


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
    own = Location.of(str(shared))
    fetch_file(ClusterFile.at(str(shared)), own, "run", None)
    remote = ClusterFile.at(str(shared.rename(tmp_path / shared.name)))
    with pytest.raises(kiteray.ClusterError, match="arrived damaged"):
        fetch_file(remote, own, "run", EmptyLogs())
    assert not list(shared.parent.iterdir())


def test_a_result_arrives_though_its_pictures_do_not(monkeypatch, caplog):
    run = json.loads(next(Path(__file__).parents[1].glob("store/format1/runs/*.json")).read_text())
    diagnostics = {"format": 1, "run_id": run["run_id"], "names": [], "leaders": {}, "thumbnails": {}}
    printed = {"result": run, "diagnostics": diagnostics, "pictures": {"file": "gone", "size": 9, "sha256": ""}}
    client = EmptyLogs()
    client.logs = lambda _: "\n".join(f"kiteray {mark}: {json.dumps(each)}" for mark, each in printed.items())
    monkeypatch.setattr("kiteray.jobs.tracking.JobClient", lambda _: client)
    JobRecords().put(JobRecord(run_id=run["run_id"], created=run["created"], target="data", dashboard=UNUSED))
    assert run["ranking"][0]["model"] in kiteray.load_run(run["run_id"]).to_html()
    assert "pictures could not be fetched" in caplog.text


class LocalJobs:
    """Runs each job here, and keeps what anyone could read of it."""

    def __init__(self):
        self.public = []

    def submit(self, _, module, __, environment):
        log = subprocess.check_output([sys.executable, "-m", module], env=os.environ | environment, text=True)
        self.public += [str(environment), log]

    def status(self, _):
        return "done", ""

    def logs(self, _):
        return self.public[-1]


def test_a_winner_is_of_no_use_to_whoever_reads_the_clusters_logs(tmp_path):
    (file := tmp_path / "run-2.safetensors").write_bytes(weights := b"secret weights " * 99)
    jobs = LocalJobs()
    fetch_file(ClusterFile.at(str(file)), own := Location.of(str(tmp_path / "own")), "run", jobs)
    assert own.read() == weights
    sent = base64.b64decode(jobs.public[-1].rpartition(" ")[2])
    assert len(sent) > len(weights) and b"secret" not in sent and "secret" not in "".join(jobs.public)
