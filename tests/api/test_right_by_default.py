"""Inputs that need no option to give a true result, from `select` to `predict`."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kiteray
from photographs import TINTS, photograph, resaved, save_all
from samples import Heard

QUICK = {"resolution": 64, "method": "linear", "precision": "fp32", "address": "in-process"}
MODEL = "timm:resnet18.a1_in1k"

pytestmark = pytest.mark.slow


def accuracy(run):
    return run.verification.results[0].test_accuracy.value


def labels_right(run, root):
    files = sorted(root.glob("*/*"))
    predicted = kiteray.load_classifier(run.verification.saved).predict(files)
    return np.mean([label == file.parent.name for label, file in zip(predicted, files, strict=True)])


@pytest.fixture(scope="module")
def marked_at_an_end(tmp_path_factory):
    images = {f"{['good', 'marked'][n % 2]}/{n}.png": photograph(n, (256, 64)) for n in range(100)}
    for number, image in enumerate(list(images.values())[1::2]):
        image.paste("white", (2, 8, 50, 56) if number % 2 else (206, 8, 254, 56))
    return save_all(tmp_path_factory.mktemp("marked"), images)


def test_the_whole_picture_is_seen_unless_it_is_cropped(marked_at_an_end):
    whole, cropped = (kiteray.select(marked_at_an_end, MODEL, squash=squash, **QUICK) for squash in (None, False))
    assert accuracy(whole) >= 0.95 and labels_right(whole, marked_at_an_end) >= 0.95 and accuracy(cropped) < 0.8
    assert kiteray.verify(cropped, method="linear", address="in-process").settings["squash"] is False


@pytest.mark.parametrize("squash", [True, False])
def test_the_manuals_onnx_example_agrees_with_predict(marked_at_an_end, squash, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = kiteray.select(marked_at_an_end, MODEL, squash=squash, **QUICK)
    kiteray.export(run.verification.saved, "model.onnx")
    page = (Path(__file__).parents[2] / "docs/ship.md").read_text(encoding="utf-8")
    [example] = [block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "onnxruntime" in block]
    model = kiteray.load_classifier(run.verification.saved)
    for file in sorted(marked_at_an_end.glob("*/*"))[::17]:
        exec(example.replace("image.jpg", str(file)), found := {})
        assert found["logits"] == pytest.approx(model(model.preprocess([file])).detach().numpy(), abs=0.02)


def test_a_winner_keeps_the_range_of_its_measurements(tmp_path):
    def counts(number):
        grey = np.asarray(photograph(number).convert("L"), np.uint16) + 7400
        grey[30:50, 10:86] += 120 * (number % 2)
        return Image.fromarray(grey)

    root = save_all(tmp_path / "data", {f"{['even', 'hot'][n % 2]}/{n}.png": counts(n) for n in range(80)})
    run = kiteray.select(root, MODEL, **QUICK)
    assert accuracy(run) >= 0.9 and labels_right(run, root) >= 0.95
    assert 7300 <= run.settings["pixel_range"][0] < run.settings["pixel_range"][1] <= 7900
    assert "is black" in kiteray.export(run.verification.saved, tmp_path / "model").notes[-1]


def test_a_winner_keeps_the_background_of_its_white_shapes(tmp_path):
    def shape(number):
        image, top = Image.new("RGBA", (64, 64), (255, 255, 255, 0)), 4 + number // 2
        image.paste("white", (6, top, 22 + 34 * (number % 2), top + 16))
        return image

    root = save_all(tmp_path / "data", {f"{['square', 'bar'][n % 2]}/{n}.png": shape(n) for n in range(60)})
    run = kiteray.select(root, MODEL, **QUICK)
    assert min(accuracy(run), labels_right(run, root)) >= 0.9 and run.target.background == "black"


def test_copies_with_arbitrary_labels_test_at_chance(tmp_path):
    images = {f"{'ab'[n // 4 % 2]}/{n * 37 % 401}.jpg": resaved(photograph(n // 4), 60 + n % 4) for n in range(400)}
    run = kiteray.select(save_all(tmp_path / "data", images), MODEL, **QUICK)
    assert accuracy(run) < 0.75 and run.ranking[0].scores["probe-accuracy"].value < 0.7
    assert "An audit of the images in use would find about 400 near-copies" in " ".join(run.verification.notes)


def test_select_counts_doubtful_labels_and_changes_none(tmp_path):
    names = list(TINTS) * 40
    given = ["blue" if number in (0, 3, 6) else name for number, name in enumerate(names)]
    images = {f"{given[n]}/{n}.png": photograph(n, tint=2 * np.array(TINTS[name])) for n, name in enumerate(names)}
    run = kiteray.select(save_all(tmp_path / "data", images), MODEL, **QUICK)
    assert re.search(r"about [2-6] doubtful labels", " ".join(run.verification.notes))
    assert all(each.path.startswith(each.label) for each in run.verification.predictions)


def view(product, number):
    """Every view has the product's own pattern and colours, but no two can be laid over each other."""
    own, generator = np.random.default_rng(product), np.random.default_rng([product, number])
    cells = generator.random(own.integers(3, 24, 2)) < own.uniform(0.3, 0.7)
    colours = own.integers(256, size=(2, 3), dtype=np.uint8)
    return Image.fromarray(colours[cells.astype(int)]).resize((64, 64), int(own.choice([0, 3])))


@pytest.mark.parametrize("command", ["select", "verify"])
def test_views_of_one_product_are_held_out_together(command):
    images, labels = [view(n // 8, n) for n in range(400)], ["ab"[n // 8 % 2] for n in range(400)]
    heard, target = Heard(), (images, labels)
    if command == "select":
        result = kiteray.select(target, MODEL, observer=heard, **QUICK).verification
    else:
        run = kiteray.rank(target, MODEL, scores="probe", probe_size=40, resolution=64, address="in-process")
        result = kiteray.verify(run, target=target, method="linear", address="in-process", observer=heard)
    assert "much nearer to the training images" in heard.warnings[0] and "in whole clusters" in heard.warnings[0]
    assert result.results[0].test_accuracy.value < 0.8 and heard.warnings[0] in result.notes


def test_the_users_own_easy_test_split_is_kept_and_warned_of(tmp_path):
    images = {f"{'test' if n % 8 > 5 else 'train'}/{'ab'[n // 8 % 2]}/{n}.png": view(n // 8, n) for n in range(400)}
    run = kiteray.select(save_all(tmp_path / "data", images), MODEL, observer=(heard := Heard()), **QUICK)
    assert re.search(r"Of your own test images, \d+% share a cluster", heard.warnings[0])
    assert all(each.path.startswith("test/") for each in run.verification.predictions)
