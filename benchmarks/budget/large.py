"""Whether `select` keeps to its budget, and how much memory and disk it takes, on targets that are large in some way.

python benchmarks/budget/large.py FOLDER [--seconds N] [images|classes|masks]...

The targets are made of random shapes, and are kept in FOLDER. Nothing else may run meanwhile.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image, ImageDraw


def make_classes(root: Path, images: int, classes: int) -> None:
    for number in range(images):
        pattern = np.random.default_rng(number % classes).integers(0, 128, (6, 6, 3), np.uint8)
        noise = np.random.default_rng([number, 1]).integers(0, 128, (6, 6, 3), np.uint8)
        (folder := root / f"c{number % classes}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pattern + noise).resize((96, 96)).save(folder / f"{number}.jpg")


def make_masks(root: Path, count: int = 5000, size: tuple[int, int] = (1600, 1200)) -> None:
    for folder in ("images", "masks"):
        (root / folder).mkdir(parents=True)
    for number in range(count):
        generator, mask = np.random.default_rng(number), Image.new("L", size)
        image = Image.fromarray(generator.integers(0, 128, (6, 8, 3), np.uint8)).resize(size, Image.Resampling.NEAREST)
        for kind, colour in enumerate(("red", "lime"), 1):
            x, y, side = generator.integers([0, 0, 150], [1100, 700, 500]).tolist()
            for canvas, fill in ((image, colour), (mask, kind)):
                ImageDraw.Draw(canvas).ellipse((x, y, x + side, y + side), fill)
        image.save(root / f"images/{number}.jpg")
        mask.save(root / f"masks/{number}.png", compress_level=1)


TARGETS = {
    "images": lambda root: make_classes(root, 50_000, 10),
    "classes": lambda root: make_classes(root, 10_000, 2000),
    "masks": make_masks,
}


def measure(target: Path, seconds: float) -> dict:
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as output:
        command = [sys.executable, "-m", "kiteray_cli", "select", target, "--budget", f"{seconds}s", "--json"]
        started, memory, disk, before = time.monotonic(), 0, 0, psutil.disk_usage(home).used
        process = psutil.Popen(command, stdout=output, env=os.environ | {"KITERAY_HOME": home})
        while process.poll() is None:
            with suppress(psutil.Error):
                memory = max(memory, sum(each.memory_info().rss for each in [process, *process.children(True)]))
            disk = max(disk, psutil.disk_usage(home).used - before)
            time.sleep(0.25)
        found = {"seconds": round(time.monotonic() - started, 1), "memory_gb": memory / 1e9, "disk_gb": disk / 1e9}
        output.seek(0)
        if process.returncode:
            return found | {"exit": process.returncode}
        trained = json.load(output)["verification"]
    return found | {"learnt_from": trained["learnt_from"], "spent": trained["spent"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("targets", nargs="*", default=TARGETS)
    parser.add_argument("--seconds", type=float, default=60)
    given = parser.parse_args()
    for name in given.targets:
        if not (given.folder / name).exists():
            TARGETS[name](given.folder / name)
        print(name, measure(given.folder / name, given.seconds), flush=True)
