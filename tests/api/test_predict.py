"""`predict`, on files, folders and archives."""

import csv
import io
import json
import os
import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import kiteray
from kiteray_cli.main import app
from samples import encoded, shape_image
from trained import save_winner

ODD_CLASSES = ["=1\r=1", "-a,\n\x1b[31m", '@"é"']


@pytest.fixture(scope="module")
def winner(tiny_cnn, tmp_path_factory):
    return save_winner(tmp_path_factory.mktemp("winner") / "w.safetensors", tiny_cnn, ODD_CLASSES, 32)


def test_rows_are_those_of_the_loaded_classifier(winner, shapes):
    files, model = sorted(map(str, shapes.glob("*/*"))), kiteray.load_classifier(winner)
    rows = pd.DataFrame(kiteray.predict(winner, shapes).rows)
    assert (list(rows.path), list(rows.label)) == (files, model.predict(files))
    with torch.no_grad():
        np.testing.assert_allclose(rows.probability, model(model.preprocess(files)).softmax(1).amax(1), atol=1e-5)


def test_bad_files_are_listed_and_the_rest_go_on(winner, shapes, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    mixed = shutil.copytree(shapes / "circle", tmp_path / "mixed")
    for name, content in {"cut.png": encoded(shape_image("circle", 0))[:99], "bad.zip": b"PK", "a.dcm": b"x"}.items():
        (mixed / name).write_bytes(content)
    for ignored in ("notes.txt", "._circle0.png"):
        (mixed / ignored).touch()
    shutil.copy(mixed / "circle0.png", mixed / os.fsdecode(b"\xff.png"))
    shutil.make_archive("mixed/inner", "zip", shapes / "square")
    shutil.make_archive("stripes", "gztar", shapes / "stripe")
    (tmp_path / "empty").mkdir()
    result = kiteray.predict(winner, ["mixed/", "gone.jpg", "stripes.tar.gz", "empty", "mixed/circle1.png"])
    paths = [row["path"] for row in result.rows]
    assert result.images == len(paths) == 13 + 12 + 12 + 1 and paths[-1] == "mixed/circle1.png"
    assert {"mixed/inner.zip/square3.png", "stripes.tar.gz/stripe3.png"} < set(paths)
    assert [each.path for each in result.skipped] == ["mixed/a.dcm", "mixed/cut.png", "mixed/bad.zip", "gone.jpg"]
    assert "gone.jpg: no such file" in caplog.text and "empty holds no images" in caplog.text


def test_a_path_that_cannot_be_looked_up_is_one_bad_file(winner, shapes):
    result = kiteray.predict(winner, ["x" * 300, "gone/", shapes])
    assert (result.images, [each.path for each in result.skipped]) == (36, ["x" * 300, "gone/"])


def test_each_format_holds_the_rows_and_csv_holds_no_formula(winner, shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sources = [shutil.copy(shapes / "circle/circle0.png", "=cmd.png"), shapes, "gone.png"]
    rows = kiteray.predict(winner, sources).rows
    for name in ("p.csv", "p.json", "p.parquet"):
        result = kiteray.predict(winner, sources, output=name)
        assert (result.images, result.rows, result.saved) == (37, [], name)
    skipped = [{"path": "gone.png", "reason": "no such file"}]
    assert json.loads((tmp_path / "p.json").read_bytes()) == {"format": 1, "predictions": rows, "skipped": skipped}
    assert pd.read_parquet("p.parquet").to_dict("records") == rows
    table = pd.read_csv("p.csv")
    assert table.path[0] == "'=cmd.png" and list(table.label) == [f"'{row['label']}" for row in rows]


def test_tags_are_lists_even_where_there_are_none(tiny_cnn, shapes, tmp_path):
    files = sorted(shapes.glob("*/*"))
    for mean, tags in ((0, None), (-99, []), (99, ["a", "b"])):
        path = save_winner(tmp_path / "w.safetensors", tiny_cnn, "ab", 32, task="multi-label", mean=mean)
        kiteray.predict(path, files, output=tmp_path / "p.parquet")
        table = pd.read_parquet(tmp_path / "p.parquet")
        assert list(map(list, table.label)) == kiteray.load_classifier(path).predict(files)
        assert all(len(row.label) == sum(row.probability > 0.5) for row in table.itertuples())
        assert tags is None or list(table.label[0]) == tags
    kiteray.predict(path, files[0], output=(text := io.StringIO()))
    assert text.getvalue() == f"path,label,probability\n{files[0]},a;b,1.0;1.0\n"


@pytest.mark.parametrize(("names", "columns"), [(["age"], ["label"]), (["x", "path"], ["label_x", "label_path"])])
def test_numbers_are_in_the_labels_units(tiny_cnn, shapes, tmp_path, names, columns):
    units = {"mean": [-1.7e9] * len(names), "deviation": [3] * len(names)}
    path = save_winner(tmp_path / "w.safetensors", tiny_cnn, names, 32, task="regression", **units)
    kiteray.predict(path, shapes, output=tmp_path / "p.csv")
    table = pd.read_csv(tmp_path / "p.csv", index_col="path")
    assert list(table) == columns
    np.testing.assert_allclose(table.squeeze(), kiteray.load_classifier(path).predict(table.index), rtol=0, atol=1e-3)


def test_a_failure_leaves_an_earlier_output_as_it_was(winner, tmp_path):
    for output in (tmp_path / "p.csv", tmp_path / "p.parquet", tmp_path / "p.json"):
        output.write_text("earlier")
        with pytest.raises(kiteray.InputError, match=r"no image can be read: gone.png \(no such file\)"):
            kiteray.predict(winner, "gone.png", output=output)
        assert output.read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"output": "p.xlsx"}, "must end in"),
        ({"images": []}, "give some images"),
        ({"images": [7]}, "an image must be H × W"),
        ({"model_file": 7}, "a winner is a .safetensors file"),
        ({"min_precision": 95}, "must be a share"),
        ({"min_precision": 0.9}, "that this version of kiteray has tested"),
        ({"threshold": 0.4}, "for boxes and tags"),
        ({"images": ""}, "is empty"),
        ({"device": "gpu"}, "unknown device"),
        ({"model_file": __file__}, "not saved by"),
    ],
)
def test_bad_arguments(winner, shapes, arguments, message):
    with pytest.raises(kiteray.InputError, match=message):
        kiteray.predict(**{"model_file": winner, "images": shapes} | arguments)


def test_images_are_not_held_in_memory(winner, tmp_path):
    content = encoded(shape_image("circle", 0, (256, 256)), "BMP")
    for number in range(400):
        (tmp_path / f"{number}.bmp").write_bytes(content)
    kiteray.predict(winner, tmp_path / "0.bmp")  # the imports
    tracemalloc.start()
    result = kiteray.predict(winner, tmp_path, output=tmp_path / "p.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.images == 400 and peak < 400 * len(content) / 3


def test_the_command_keeps_standard_output_for_the_rows(winner, shapes):
    result = CliRunner().invoke(app, ["predict", str(winner), str(shapes), "gone.png"])
    header, *rows = csv.reader(io.StringIO(result.stdout))
    assert (result.exit_code, header, len(rows)) == (0, ["path", "label", "probability"], 36)
    assert "gone.png" in result.stderr and "Predicted 36 images. Skipped 1 file" in result.stderr


def test_a_name_does_not_act_on_a_terminal(winner, shapes, tmp_path):
    screen = io.StringIO()
    screen.isatty = lambda: True
    kiteray.predict(winner, shutil.copy(shapes / "circle/circle0.png", tmp_path / "\x1b[2J.png"), output=screen)
    assert "\x1b" not in screen.getvalue() and r"\x1b[2J.png" in screen.getvalue()
