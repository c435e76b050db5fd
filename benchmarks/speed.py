"""Whole processes side by side, each with a cold cache and the weights on disk.

python benchmarks/speed.py PARQUET [--images N] [starter] [twins] [paper] [help] [jpeg] [images]
"""

import argparse
import io
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil
from PIL import Image

from kiteray.models.catalogue.zoos import ZOOS

IMAGES = 500
KITERAY = [sys.executable, "-m", "kiteray_cli"]
BASELINE = [sys.executable, Path(__file__).with_name("baseline.py")]


class Run(NamedTuple):
    seconds: float
    peak_gib: float


def timed(*command: object, home: str | None = None, watch_memory: bool = False) -> Run:
    with tempfile.TemporaryDirectory() as cold:
        environment, peak = os.environ | {"KITERAY_HOME": home or cold, "HF_HUB_OFFLINE": "1"}, 0
        started = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), env=environment, stdout=sys.stderr, stderr=sys.stderr)
        while watch_memory and process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children(True)]))
            time.sleep(1)
        if process.communicate() and process.returncode:
            raise SystemExit(f"{command} failed")
        return Run(time.perf_counter() - started, peak / 2**30)


def report(work: str, ours: Run, other: Run) -> None:
    ratio = max(ours.seconds / other.seconds, other.seconds / ours.seconds)
    word = "as fast" if ours.seconds < other.seconds else "as long"
    memory = f"; {ours.peak_gib:.1f} against {other.peak_gib:.1f} GiB" if ours.peak_gib else ""
    print(f"| {work} | {ours.seconds:.3g} s | {other.seconds:.4g} s | {ratio:.2f}× {word}{memory} |", flush=True)


def write_folder(name: str, count: int = 0, change=None) -> Path:
    """The target's images, dealt over its classes. `change` makes a file's bytes from an image and its number."""
    for number in range(count or given.images):
        row = table.iloc[number % len(table)]
        path, data = scratch / name / row.label / f"{number}.jpg", row.image["bytes"]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(change(Image.open(io.BytesIO(data)).convert("RGB"), number) if change else data)
    return scratch / name


def as_jpeg(image: Image.Image, **options: object) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def starter() -> None:
    folder = write_folder("small")
    plain, rank = (
        timed(*BASELINE, folder, 0, *ZOOS["starter"]),
        [*KITERAY, "rank", "-t", folder, "--zoo", "starter", "--score", "ta"],
    )
    report("starter zoo, `--score ta`", first := timed(*rank, home=str(scratch / "home")), plain)
    report("the same in float32", timed(*rank, "--precision", "fp32"), plain)
    report("a repeat, against the first run", timed(*rank, home=str(scratch / "home")), first)


def twins() -> None:
    rank = [*KITERAY, "rank", "--zoo", "starter", "-t", write_folder("small")]
    report("the default `rank`, against `--score probe`", timed(*rank), timed(*rank, "--score", "probe"))


def paper() -> None:
    folder = write_folder("small")
    ours = timed(*KITERAY, "rank", "--zoo", "starter", "-t", folder)
    report("the default `rank`, against five full-size twins", ours, timed(*BASELINE, folder, 5, *ZOOS["starter"]))


def help() -> None:
    pairs = [(timed(*KITERAY, "--help"), timed(sys.executable, "-c", "import typer")) for _ in range(15)]
    report("`--help`, against importing typer", *map(min, zip(*pairs, strict=True)))


def jpeg() -> None:
    # Enlarged pictures would be too smooth, and so too quick to decode. With grain they weigh what a phone's do.
    grain = Image.fromarray(np.random.default_rng(0).integers(256, size=(3000, 4000, 3), dtype=np.uint8))

    def photograph(image: Image.Image, _: int) -> bytes:
        return as_jpeg(Image.blend(image.resize(grain.size, Image.Resampling.BILINEAR), grain, 0.07), quality=90)

    large, small = write_folder("large", change=photograph), write_folder("small")
    megabytes = np.mean([path.stat().st_size for path in large.glob("*/*")]) / 1e6
    runs = (timed(*KITERAY, "rank", "--zoo", "starter", "-t", folder) for folder in (large, small))
    report(f"12-megapixel JPEGs of {megabytes:.1f} MB, against small ones", *runs)


def images() -> None:
    folder = write_folder("many", 10 * IMAGES, lambda image, number: as_jpeg(image, comment=str(number)))
    rank = [*KITERAY, "rank", "-t", folder, "-m", "resnet18.a1_in1k", "--probe-size"]
    report("5,000 images, against 500", *(timed(*rank, size, watch_memory=True) for size in (10 * IMAGES, IMAGES)))


if __name__ == "__main__":
    rows = {row.__name__: row for row in (help, starter, twins, jpeg, images, paper)}
    parser = argparse.ArgumentParser()
    parser.add_argument("parquet")
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--images", type=int, default=IMAGES, help="fewer take less time, and starting weighs more")
    given = parser.parse_intermixed_args()
    table = pd.read_parquet(given.parquet)
    table = table.iloc[np.argsort(table.groupby("label").cumcount(), kind="stable")]
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        for name in given.rows or rows:
            rows[name]()
