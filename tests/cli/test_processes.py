"""What an embedded Ray leaves behind, listens on and survives."""

import json
import os
import signal
import subprocess

import psutil
import pytest

from samples import KITERAY, alive, listens_on_loopback_alone, make_shapes, wait_until

IMAGES, PASSES = 150, 9


@pytest.fixture
def start(tmp_path, tiny_cnn):
    data = make_shapes(tmp_path / "data", range(IMAGES // 3))
    command = [
        *KITERAY,
        "rank",
        "--target",
        data,
        "--model",
        tiny_cnn,
        "--resolution",
        "64",
        "--twins",
        str(PASSES - 1),
        "--json",
    ]
    started = []

    def start(core=0):
        """On one core, which also halves the time that actors spend on imports."""
        cores = sorted(os.sched_getaffinity(0))

        def prepare():
            os.sched_setaffinity(0, {cores[core % len(cores)]})
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it, and so would the child

        options = {"preexec_fn": prepare}
        started.append(
            psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, process_group=0, **options)
        )
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()


def family_in_mid_run(process, home):
    wait_until(lambda: list(home.glob("cache/features/*/*.arrow")))
    return process.children(recursive=True)


def document(process):
    output, errors = process.communicate(timeout=240)
    assert process.returncode == 0, errors
    return json.loads(output)


def test_it_listens_on_loopback_and_ctrl_c_leaves_nothing(start, home):
    process = start()
    family = family_in_mid_run(process, home)
    is_private = listens_on_loopback_alone([process, *family])
    os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 130 and "Traceback" not in errors
    assert len(family) > 3 and alive(family) == []
    assert is_private


def test_ctrl_c_while_ray_starts_leaves_nothing(start):
    process = start()
    wait_until(lambda: any("gcs" in child.name() for child in alive(process.children())))
    family = process.children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 130 and "Traceback" not in errors and alive(family) == []


def test_a_killed_run_resumes_on_one_cpu(start, home):
    killed = start()
    family = family_in_mid_run(killed, home)
    killed.kill()
    wait_until(lambda: not alive(family), 20)
    resumed = start(1)
    assert any("1 actor with 1 core" in line for line in resumed.stderr)
    assert 0 < document(resumed)["work"]["images_forwarded"] < IMAGES * PASSES


def test_two_runs_share_a_cache_at_once(start):
    first, second = (document(process)["ranking"][0]["scores"] for process in [start(0), start(1)])
    assert {name: score["value"] for name, score in first.items()} == pytest.approx(
        {name: score["value"] for name, score in second.items()}, rel=0.03
    )
    assert document(start())["work"]["images_forwarded"] == 0
