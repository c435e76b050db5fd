"""The time to find near-copies as the images grow in number, and its share of a default `rank`.

    python cost.py FOLDER_OF_PARQUET

The growth is measured on Debian's dataset-fashion-mnist, whose look-alikes make it the slowest case.
"""

import gzip
import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import kiteray
from kiteray.auditing.fingerprints import fingerprint
from kiteray.auditing.near_copies import find_near_copies
from kiteray.data.images.decode import decode
from kiteray.data.sampling import draw_samples
from kiteray.data.target import Target
from kiteray.settings import TargetSettings

FASHION = Path("/usr/share/datasets/fashion-mnist")


def seconds_for(images: list[Image.Image], classes: np.ndarray) -> tuple[float, float]:
    """The time for the fingerprints and the search, and the share of the images that are put in sets."""
    started = time.perf_counter()
    found = find_near_copies(np.array([fingerprint(image) for image in images]), classes)
    return time.perf_counter() - started, np.mean(found.agreement > 0)


pixels = np.frombuffer(gzip.decompress((FASHION / "train-images-idx3-ubyte.gz").read_bytes())[16:], np.uint8)
labels = np.frombuffer(gzip.decompress((FASHION / "train-labels-idx1-ubyte.gz").read_bytes())[8:], np.uint8)
clothes = [Image.fromarray(each).convert("RGB") for each in pixels.reshape(-1, 28, 28)]
seconds_for(clothes[:100], labels[:100])
for count in (1000, 8000, 32_000):
    seconds, share = seconds_for(clothes[:count], labels[:count])
    print(f"{count:6,} images: {seconds:5.1f} s, {1000 * seconds / count:.2f} ms each, {share:.1%} in sets", flush=True)

flowers = Path(sys.argv[1]) / "flowers17.parquet"
[sample] = draw_samples(Target(flowers, TargetSettings()), None, [0])
seconds, _ = seconds_for(list(map(decode, sample.files.values())), sample.labels.classes)
with TemporaryDirectory() as os.environ["KITERAY_HOME"]:
    whole = kiteray.rank(flowers, zoo="starter").work.seconds
print(f"the sample of a default rank: {seconds:.1f} s of {whole:.0f} s, or {seconds / whole:.1%}")
