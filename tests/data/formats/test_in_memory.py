import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torchvision.datasets import ImageFolder

import kiteray
from kiteray.data.images.decode import decode
from kiteray.data.sampling import draw_samples
from kiteray.data.target import Target
from kiteray.settings import TargetSettings
from samples import rows_of

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def contents(target):
    [sample] = draw_samples(Target(target, TargetSettings()), "all", [0])
    return {
        (entry.label, decode(data).tobytes()) for entry, data in zip(sample.entries, sample.files.values(), strict=True)
    }


def test_every_form_gives_the_folders_pixels_and_labels(shapes):
    paths, labels = zip(*[(shapes / path, label) for path, label in rows_of(shapes)], strict=True)
    pictures = [Image.open(path).convert("RGB") for path in paths]
    arrays = np.stack(pictures)
    forms = [
        (arrays, labels),
        (arrays / 255, np.array(labels)),
        (torch.from_numpy(arrays).permute(0, 3, 1, 2) / 255, labels),
        (pictures, labels),
        (paths, labels),
        pd.DataFrame({"path": map(str, paths), "label": labels}),
        pd.DataFrame({"photo": [path.read_bytes() for path in paths], "shape": labels}, index=range(50, 86)),
        ImageFolder(shapes),
        list(zip(pictures, labels, strict=True)),
        [{"image": picture, "label": label} for picture, label in zip(pictures, labels, strict=True)],
    ]
    expected = contents(shapes)
    assert [contents(form) == expected for form in forms] == [True] * len(forms)


def test_a_subset_keeps_its_data_sets_class_names(shapes):
    subset = torch.utils.data.Subset(ImageFolder(shapes, transform=lambda _: pytest.fail("transformed")), range(6, 18))
    assert kiteray.inspect(subset).classes == {"circle": 6, "square": 6}


def test_arrays_have_a_range_but_no_columns():
    images = np.random.default_rng(0).integers(4096, size=(4, 8, 8, 3), dtype=np.uint16)
    assert kiteray.inspect((images, [0, 0, 1, 1])).pixel_range == (0, 5000)
    assert "nearly flat" in kiteray.inspect((images, [0, 0, 1, 1]), pixel_range=(0, 65535)).warnings[0]
    with pytest.raises(kiteray.InputError, match="has no columns"):
        kiteray.inspect((images, [0, 0, 1, 1]), group_column="patient")


def test_a_tensor_data_set():
    dataset = torch.utils.data.TensorDataset(torch.rand(6, 1, 9, 7), torch.arange(6) % 2)
    found = kiteray.inspect(dataset)
    assert (found.classes, found.sizes.median) == ({"0": 3, "1": 3}, (7, 9))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ((torch.randn(4, 3, 8, 8), [0, 0, 1, 1]), "leave out any normalisation"),
        ((np.zeros((4, 64)), [0, 0, 1, 1]), "an image must be H × W"),
        ((np.zeros((4, 8, 8)), [0, 1]), "4 images but 2 labels"),
        ((iter([]), []), "lists or arrays"),
        (42, "a target is a path"),
        ("torchvision:FashonMNIST", "did you mean FashionMNIST"),
    ],
    ids=range(6),
)
def test_bad_targets_are_named(target, message):
    with pytest.raises(kiteray.InputError, match=message):
        kiteray.inspect(target)


@pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_a_torchvision_data_set_by_name(tmp_path):
    raw = tmp_path / "FashionMNIST/raw"
    raw.mkdir(parents=True)
    for packed in FASHION_MNIST.glob("*.gz"):
        (raw / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    target = Target(f"torchvision:FashionMNIST@{tmp_path}", TargetSettings(split="test"))
    found = target.summary(len(draw_samples(target, 50, [0])[0]))
    assert (found.split, found.images, found.classes["Ankle boot"], found.sizes.median) == (
        "test",
        10_000,
        1000,
        (28, 28),
    )
