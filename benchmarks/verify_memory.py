"""The peak memory of all of `verify`'s processes, on 2,000 and on 20,000 training images at 224 px.

python benchmarks/verify_memory.py
"""

import tempfile
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
from PIL import Image
from speed import KITERAY, timed

HELD_OUT = 400


def write_images(folder: Path, count: int) -> None:
    random = np.random.default_rng(0)
    for split, number in (("train", count), ("val", HELD_OUT), ("test", HELD_OUT)):
        for index in range(number):
            path = folder / split / f"class_{index % 10}" / f"{index}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(path)


def peak_gib(count: int) -> float:
    """A tiny network takes a few steps, so that the images are what weighs."""
    with tempfile.TemporaryDirectory() as temporary:
        data, weights, home = Path(temporary, "data"), Path(temporary, "net.safetensors"), f"{temporary}/home"
        write_images(data, count)
        safetensors.torch.save_model(timm.create_model("test_resnet"), str(weights))
        model = ["-m", f"timm:test_resnet@{weights}", "--resolution", 224]
        timed(*KITERAY, "rank", "-t", data, *model, "--score", "ta", "--probe-size", 100, home=home)
        training = ["--max-images", count, "--epochs", 500 / count]
        return timed(*KITERAY, "verify", *training, home=home, watch_memory=True).peak_gib


if __name__ == "__main__":
    few, many = peak_gib(2_000), peak_gib(20_000)
    print(f"| {few:.2f} GiB | {many:.2f} GiB | {many / few:.2f}× |")
