"""The manual's examples, run as they stand."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.main import get_command
from typer.testing import CliRunner

from kiteray.models.catalogue.zoos import ZOOS
from kiteray_cli.main import app
from samples import kiteray_command, make_shapes
from scenes import make_boxes, make_masks

ROOT = Path(__file__).parents[2]
# These use the first one's run and the second one's winner.
DENSE = "docs/masks-and-boxes.md"
ORDER = ["docs/report.md", "docs/models.md", "docs/storage.md", "docs/research.md"]
PAGES = {page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md")}
PAGES["README.md"] = (ROOT / "README.md").read_text(encoding="utf-8")
OTHER_PAGES = [ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("benchmarks/**/README.md")]
NEEDING_DATA = [
    shlex.split(line)
    for block in re.findall("```text\n([^`]*)```", "".join(PAGES.values()))
    for line in re.findall("^kiteray (.*)", block, re.MULTILINE)
]
TREES = re.findall(r"```text\n([^`]*)```\n\n```console\n\$ kiteray (.*)\n([^`]*)```", PAGES["docs/data.md"])


def examples(page):
    """Python as text, and commands as lists of arguments."""
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE):
        if language == "python":
            yield block
        elif language != "text":  # that is output, or needs more data than a test has
            lines = re.findall(r"^(?:\.venv/bin/)?kiteray (.*)", block, re.MULTILINE)
            yield from (shlex.split(line, comments=True) for line in lines)


def run_examples(page, more=None):
    """`more` has further options, by command."""
    for example in examples(page):
        if isinstance(example, str):
            exec(example, {})
        else:
            result = CliRunner().invoke(app, example + (more or {}).get(example[0], []), catch_exceptions=False)
            assert result.exit_code == 0 and result.stdout, (example, result.output)


@pytest.mark.timeout(900)  # it holds several whole runs of `select` and `verify`
@pytest.mark.usefixtures("engine")
def test_the_examples_run(shapes, tiny_cnn, tiny_vit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(ZOOS, "default", (tiny_cnn, tiny_vit))
    monkeypatch.setattr("kiteray.pipeline.flow.LARGER_DEFAULTS", ())
    monkeypatch.setattr("kiteray.pipeline.request.SMALLER_DEFAULTS", (tiny_cnn,))
    for name in ("data", "a"):
        shutil.copytree(shapes, name)
    make_shapes(tmp_path / "b", range(20, 36))
    shutil.copy(shapes / "circle/circle0.png", "image.jpg")
    shutil.copytree(shapes / "circle", "new")
    truth = pd.DataFrame({"target": "data", "model": [tiny_cnn, tiny_vit], "accuracy": [90, 80]})
    truth.to_csv("accuracies.csv")
    truth.rename(columns={"accuracy": "ta"}).to_csv("scores.csv")
    tasks = {"task": list("abcd"), "images": [100, 200, 400, 800], "classes": 10, "t_plus": [0.32, 0.24, 0.17, 0.14]}
    pd.DataFrame(tasks).eval("t_minus = -t_plus").to_csv("measured.csv")
    for page in dict.fromkeys([*ORDER, *sorted(PAGES.keys() - {"docs/team.md", "docs/commands.md", DENSE})]):
        run_examples(page, {command: ["--epochs", "2"] for command in ("select", "verify")})
    assert all(map(Path.exists, map(Path, ["report.html", "winner.safetensors", "new.parquet", "fit.json"])))


@pytest.mark.usefixtures("engine")
def test_the_examples_with_masks_and_boxes_run(tiny_cnn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kiteray.pipeline.request.DEFAULTS_FOR_MAPS", (tiny_cnn,))
    monkeypatch.setattr("kiteray.pipeline.flow.LARGER_DEFAULTS", ())
    make_boxes(tmp_path / "pieces", 24)
    shutil.copytree(make_masks(tmp_path / "cells", 24) / "images", "new")
    shutil.copy("new/0.png", "image.jpg")
    short = ["--resolution", "48", "--epochs", "1", "--recipe", "gentle"]
    run_examples(DENSE, {"select": short, "verify": short})
    assert len(list(Path("new-masks").glob("*.png"))) == 24 and Path("pieces.onnx").exists()


@pytest.mark.parametrize("arguments", [*examples("docs/team.md"), *NEEDING_DATA], ids=" ".join)
def test_the_examples_that_need_a_cluster_or_much_data_parse(arguments):
    command = get_command(app)
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    assert command.make_context("kiteray", list(arguments)).params


def make_tree(tree):
    """Write the files that a tree lists. Indented lines are the text of the file before them."""
    for number, (name, text) in enumerate(re.findall(r"^(\S+)\n((?: .*\n)*)", tree, re.MULTILINE)):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if text:
            Path(name).write_text(dedent(text))
        else:
            colours = np.random.default_rng(number).integers(256, size=(6, 8, 3), dtype="uint8")
            Image.fromarray(colours).resize((640, 480)).save(name)


@pytest.mark.parametrize(("tree", "command", "printed"), TREES, ids=[command for _, command, _ in TREES])
def test_each_tree_of_folders_is_read_as_shown(tree, command, printed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_tree(tree)
    assert CliRunner().invoke(app, command).stdout == printed


def test_the_lists_of_scores_and_commands_are_current():
    assert kiteray_command("scores").stdout in PAGES["docs/scores.md"], "paste `kiteray scores` into docs/scores.md"
    generate = [sys.executable, ROOT / "docs/make_commands.py"]
    assert subprocess.check_output(generate, text=True) == PAGES["docs/commands.md"], "run `make docs`"


def test_links_lead_somewhere():
    for page, text in (PAGES | {page: page.read_text(encoding="utf-8") for page in OTHER_PAGES}).items():
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            linked = ROOT / page if not path else (ROOT / page).parent / path
            assert linked.exists(), (page, path)
            headings = re.findall("^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor
