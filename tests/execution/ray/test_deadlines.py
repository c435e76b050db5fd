"""Models that hang or die, and calls that are cancelled."""

import asyncio
import json
import os
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from torch import nn

import factories
import kiteray
from kiteray.execution.engine import Engine
from kiteray.models.catalogue.names import module_source
from kiteray.models.info import Network
from kiteray.progress import Observer
from kiteray.settings import ExtractionSettings
from samples import Heard, encoded, kiteray_command, shape_image, wait_until

pytestmark = pytest.mark.slow

FILES = {str(number): encoded(shape_image("circle", number, (32, 32)), "PNG") for number in range(64)}
SMALL = {"resolution": 32, "precision": "fp32", "actors": 1}


async def cancel_once_written(work, file):
    task = asyncio.ensure_future(work)
    while not (task.done() or (file.exists() and file.read_text())):
        await asyncio.sleep(0.02)
    assert task.cancel()
    await asyncio.wait([task])


def test_a_model_that_hangs_fails_by_name_and_one_that_is_only_slow_finishes(engine, shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("KITERAY_TIMEOUT", "2")
    hung = nn.Sequential(factories.small(), factories.Hang(tmp_path / "pid"))
    slow = nn.Sequential(factories.small(), factories.Tally(tmp_path / "tally"))  # 18 batches of 0.2 s in one call
    heard = Heard()
    ranking = kiteray.rank(shapes, {"hung": hung, "slow": slow}, scores="ta", batch_size=2, observer=heard, **SMALL)
    assert [row.model for row in ranking.ranking] == ["module:slow"]
    assert (ranking.failed[0].model, ranking.failed[0].reason[:26]) == ("module:hung", "it made no progress for 2 ")
    assert any(text.startswith("module:hung has made no progress") for text in heard.warnings)
    wait_until(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())), 30)


def test_a_model_that_gets_little_of_a_core_finishes_and_one_that_is_blocked_fails(engine, shapes, monkeypatch):
    monkeypatch.setenv("KITERAY_TIMEOUT", "2")
    layers = {"starved": factories.Starved(5), "blocked": factories.Starved(1000, share=0)}
    models = {name: nn.Sequential(factories.small(), layer) for name, layer in layers.items()}
    ranking = kiteray.rank(shapes, models, scores="ta", **SMALL)
    assert [row.model for row in (*ranking.ranking, *ranking.failed)] == ["module:starved", "module:blocked"]
    assert "no progress" in ranking.failed[0].reason


def test_a_model_that_hangs_in_training_keeps_its_head_and_the_other_wins(engine, shapes, tmp_path, monkeypatch):
    hung = nn.Sequential(factories.small(), factories.Hang(tmp_path / "pid", in_training=True))
    models = {"hung": hung, "sound": factories.normed()}
    ranking = kiteray.rank(shapes, models, scores="ta", probe_size=12, **SMALL)
    monkeypatch.setenv("KITERAY_TIMEOUT", "4")
    result = kiteray.verify(ranking, models=models, epochs=1, recipes="gentle", method="full", actors=1)
    assert {row.model: row.recipe for row in result.results} == {"module:sound": "gentle", "module:hung": None}
    assert all("no progress" in (trial.error or "") for trial in result.trials if trial.model == "module:hung")


@pytest.mark.parametrize("address", [None, "in-process"])
def test_cancelled_features_end_at_the_next_batch(engine, tmp_path, address):
    source = module_source(nn.Sequential(factories.small(), factories.Tally(tmp_path / "tally")), "slow")

    async def work():
        run = Engine(engine, ExtractionSettings(batch_size=2, address=address, **SMALL), Observer())
        network = Network(await run.info(source))
        await cancel_once_written(run.features(source, network, ["features"], FILES), tmp_path / "tally")
        return await run.features(source, network, ["features"], {"0": FILES["0"]}), run.networks_loaded

    found, loads = engine.run(work())
    assert np.isfinite(found["features"]).all() and len((tmp_path / "tally").read_text().split()) < 16
    assert loads == 0  # the worker was spared, and still held the network


def test_a_cancelled_computation_is_killed_and_the_next_one_runs(engine, tmp_path):
    def spin(file):
        file.write_text(str(os.getpid()))
        time.sleep(1000)

    async def work():
        executor = engine.executor(ExtractionSettings(**SMALL), Observer())
        await cancel_once_written(executor.compute(spin, tmp_path / "pid"), tmp_path / "pid")
        return await executor.compute(sum, [1, 2])

    assert engine.run(work()) == 3
    pid = int((tmp_path / "pid").read_text())
    wait_until(lambda: not psutil.pid_exists(pid), 30)


@pytest.mark.parametrize("text", ["0", "soon", "-1", "nan"])
def test_a_timeout_that_is_no_time_is_refused(engine, shapes, monkeypatch, text):
    monkeypatch.setenv("KITERAY_TIMEOUT", text)
    with pytest.raises(kiteray.InputError, match="KITERAY_TIMEOUT must be a whole number of seconds"):
        kiteray.rank(shapes, factories.small(), **SMALL)


def test_a_workers_death_and_its_last_words_stay_off_standard_output(shapes, tmp_path):
    arguments = ["-t", shapes, "-m", "python:factories:crashing_once", "--score", "ta", "--resolution", 32, "--json"]
    ran = kiteray_command(
        "rank", *arguments, "--actors", 1, cwd=Path(factories.__file__).parent, MARKER=str(tmp_path / "crashed")
    )
    assert (tmp_path / "crashed").exists() and len(json.loads(ran.stdout)["ranking"]) == 1


def test_what_a_model_prints_in_the_commands_own_process_goes_to_standard_error(shapes):
    arguments = ["-t", shapes, "-m", "python:factories:talkative", "--score", "ta", "--resolution", 32, "--json"]
    ran = kiteray_command("rank", *arguments, "--address", "in-process", cwd=Path(factories.__file__).parent)
    assert len(json.loads(ran.stdout)["ranking"]) == 1
    assert "a model's own words" in ran.stderr and "its native code's words" in ran.stderr
