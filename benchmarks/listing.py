"""Time and memory to list a folder and draw its probe, as the folder grows tenfold."""

import io
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from kiteray.data.sampling import draw_samples
from kiteray.data.target import Target
from kiteray.settings import TargetSettings

CLASSES = 100
SIZES = [int(size) for size in sys.argv[1:]] or [100_000, 1_000_000]


def add_files(root: Path, numbers: range) -> None:
    """Hard links to a few thousand different pictures, so that a million files take no room."""
    for number in numbers:
        folder = root / f"class{number % CLASSES}"
        path, original = (folder / f"{name}.png" for name in (number, number % 20_000))
        if path != original:
            os.link(original, path)
            continue
        picture = io.BytesIO()
        Image.new("RGB", (8, 8), (number % 256, number // 256, 0)).save(picture, "PNG")
        folder.mkdir(exist_ok=True)
        path.write_bytes(picture.getvalue())


with tempfile.TemporaryDirectory() as scratch:
    for before, size in zip([0, *SIZES], SIZES, strict=False):
        add_files(Path(scratch), range(before, size))
        started = time.perf_counter()
        target = Target(scratch, TargetSettings())
        listed = time.perf_counter()
        target.summary(len(draw_samples(target, None, [0])[0]))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{size:,} files: listed in {listed - started:.1f} s, "
            f"sample in {time.perf_counter() - listed:.1f} s, peak {peak:.0f} MiB"
        )
        del target
