"""What holds on Ray and in process alike, and how either treats its caller."""

import json
import re
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

import pytest
from torch import nn

import factories
import kiteray
from samples import QUICK, values_of

HIDE_RAY = "import sys; sys.modules['ray'] = None; from kiteray_cli.main import main; main()"


@pytest.mark.slow
def test_both_executors_give_the_same_scores_and_show_a_workers_traceback(shapes, tiny_cnn, home, monkeypatch, caplog):
    monkeypatch.setenv("KITERAY_DEBUG", "1")
    values = []
    with kiteray.session():
        for address in (None, "in-process"):
            values.append(values_of(kiteray.rank(shapes, tiny_cnn, address=address, **QUICK)))
            with pytest.raises(kiteray.NothingRanked, match="ZeroDivisionError") as raised:
                kiteray.rank(shapes, nn.Sequential(factories.small(), factories.Faulty()), address=address, **QUICK)
            assert "return maps * (1 / 0)" in "".join(traceback.format_exception(raised.value))
            shutil.rmtree(home)
    assert values[0] == pytest.approx(values[1], abs=1e-5)
    logs = Path(re.search(r"logs are kept in (\S+)", caplog.text)[1])
    assert (logs / "raylet.out").exists()
    shutil.rmtree(logs.parents[1])


def test_a_machine_without_ray_ranks_and_verifies_in_process(shapes, tiny_cnn):
    for arguments in (["rank", "-t", shapes, "-m", tiny_cnn, "--resolution", "32"], ["verify", "--epochs", "1"]):
        command = [sys.executable, "-c", HIDE_RAY, *arguments, "--address", "in-process", "--json"]
        document = json.loads(subprocess.check_output(command))
    assert document["steps"] and document["results"][0]["model"] == tiny_cnn


@pytest.mark.slow
def test_two_threads_share_one_ray_and_the_callers_process_is_left_as_it_was(shapes, tiny_cnn):
    printed = subprocess.check_output([sys.executable, Path(__file__).with_name("guest.py"), shapes, tiny_cnn])
    expected = {"forwarded": [36, 36], "starts": ["local"], "signals": ["handled"] * 2, "changed": [], "left": []}
    assert json.loads(printed) == expected
