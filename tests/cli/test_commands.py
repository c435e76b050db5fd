"""The command line, as separate processes."""

import json
import shutil

import pytest

from samples import kiteray_command, write_files

QUICK = ("--resolution", 32, "--twins", 1, "--actors", 1)


def imported(result):
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines() if line.startswith("import time")}


def test_rank_offline_then_repeat_then_look_it_up(shapes, tiny_cnn, tmp_path):
    arguments = ("rank", "--target", shapes, "--model", tiny_cnn, *QUICK, "--json")
    first = kiteray_command(
        *arguments,
        "-m",
        "owner/absent",
        "-m",
        "torchvision:alexnet",
        "-o",
        tmp_path / "run.json",
        HF_HUB_OFFLINE="1",
        TORCH_HOME=str(tmp_path),
    )
    document = json.loads(first.stdout)
    assert first.returncode == 3 and "36 images in 3 classes" in first.stderr and "CPU" in first.stderr
    assert [row["model"] for row in document["ranking"]] == [tiny_cnn] and document["format"] == 1
    assert ["cannot be reached" in failure["reason"] for failure in document["failed"]] == [True, True]
    assert json.loads((tmp_path / "run.json").read_text()) == document

    repeat = kiteray_command(*arguments, PYTHONPROFILEIMPORTTIME="1")
    assert repeat.returncode == 0 and json.loads(repeat.stdout)["ranking"] == document["ranking"]
    assert "numpy" in imported(repeat) and not {"ray", "torch"} & imported(repeat)

    assert json.loads(kiteray_command("cache", "info", "--json").stdout)["bytes_by_model"][tiny_cnn] > 0
    assert "Removed" in kiteray_command("cache", "prune", "--all").stdout
    assert json.loads(kiteray_command("cache", "info", "--json").stdout)["files"] == 0
    assert document["run_id"] in kiteray_command("runs", "list").stdout
    assert json.loads(kiteray_command("runs", "show", document["run_id"][-6:], "--json").stdout) == document
    assert "Only" in kiteray_command("runs", "show", "latest").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "absent does not exist"),
        ([], "give the labelled images once"),
        (["data", "--target", "one"], "give the labelled images once"),
        (["--target", "data/circle"], "no folders of classes"),
        (["--target", "one"], "only one class"),
        (["--target", "data", "--probe"], "No such option"),
        (["--target", "data", "--score", "kyte"], "did you mean kite"),
        (["--target", "data", "--probe-size", "1"], "probe-size must be"),
        (["--target", "data", "--precision", "fp16"], "precision must be 'auto', 'fp32' or 'bf16'"),
        (["--target", "data", "--sort-by", "rsa"], "needs --reference-model"),
        (["--target", "data", "--split", "test"], "has no splits"),
        (["--target", "data", "--output", "absent/run.json"], "folder does not exist"),
        (["labels.csv", "--output", "labels.csv"], "it is an input"),
    ],
    ids=range(13),
)
def test_bad_input_exits_2_before_ray_is_imported(shapes, tmp_path, arguments, message):
    (tmp_path / "data").symlink_to(shapes)
    write_files(tmp_path, ["one/cat/1.png", "one/cat/2.png"])
    result = kiteray_command("rank", *arguments, cwd=tmp_path, PYTHONPROFILEIMPORTTIME="1")
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr and "Traceback" not in result.stderr and "ray" not in imported(result)


def test_nothing_ranked_exits_1_with_the_reasons(shapes):
    result = kiteray_command("rank", "--target", shapes, "--model", "resnet188", *QUICK)
    assert result.returncode == 1 and "did you mean resnet18" in result.stdout


def test_inspect_shows_names_as_text(shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    (data / "circle").rename(data / "[bold]\x1b[2J")
    (data / "square/empty.jpg").touch()
    result = kiteray_command("inspect", "--target", data)
    assert r"[bold]\x1b[2J" in result.stdout and "\x1b" not in result.stdout and "empty file" in result.stdout
    assert json.loads(kiteray_command("inspect", "--target", data, "--json").stdout)["images"] == 36


def test_a_damaged_or_newer_run_is_reported_and_kept(home):
    (home / "runs").mkdir(parents=True)
    (home / "runs/20260101-000000-aaaaaa.json").write_text('{"format": 2}')
    (home / "runs/20260101-000000-bbbbbb.json").write_text('{"form')
    assert "needs a newer kiteray" in kiteray_command("runs", "show", "aaaaaa").stderr
    listed = kiteray_command("runs", "list")
    assert listed.returncode == 0 and "damaged" in listed.stderr and len(list(home.glob("runs/*"))) == 2


def test_results_are_utf8_whatever_the_locale(shapes):
    result = kiteray_command("inspect", "--target", shapes, PYTHONIOENCODING="ascii")
    assert result.returncode == 0 and "48 × 40" in result.stdout
