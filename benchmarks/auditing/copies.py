"""Planted copies: how many kiteray and CleanVision find, what else they put in sets, and their CPU time.

    pip install cleanvision
    python copies.py FOLDER_OF_PARQUET

Each target gets copies of 240 of its images, 60 of each kind. A copy is found if it is in its original's set.
"""

import contextlib
import io
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from cleanvision import Imagelab
from PIL import Image, ImageOps
from targets import for_each_target, training_rows

from kiteray.data.splits.image_groups import Content, find_copies
from kiteray.data.target import Target
from kiteray.settings import TargetSettings

EACH = 60
KINDS = ("resaved", "resized", "cropped", "mirrored")


def copy_of(image: Image.Image, kind: str, generator: np.random.Generator) -> Image.Image:
    if kind == "resized":
        factor = generator.uniform(0.5, 1.5) if min(image.size) > 64 else generator.uniform(0.8, 2)
        return image.resize((round(image.width * factor), round(image.height * factor)))
    if kind == "cropped":
        left, top, right, bottom = generator.uniform(0, 0.1, 4) * (image.size * 2)
        return image.crop((round(left), round(top), round(image.width - right), round(image.height - bottom)))
    return ImageOps.mirror(image) if kind == "mirrored" else image


def by_kiteray(folder: str) -> dict[str, object]:
    target = Target(folder, TargetSettings())
    contents = {entry: Content(image.digest, image.fingerprint) for entry, image in target.read(target.listing.entries)}
    return {Path(entry.path).stem: own for entry, own in zip(contents, find_copies(target, contents).sets, strict=True)}


def by_cleanvision(folder: str) -> dict[str, object]:
    with contextlib.redirect_stdout(io.StringIO()):
        lab = Imagelab(data_path=folder, verbose=False)
        lab.find_issues({"near_duplicates": {}, "exact_duplicates": {}}, n_jobs=1, verbose=False)
    sets = [*lab.info["exact_duplicates"]["sets"], *lab.info["near_duplicates"]["sets"]]
    return {Path(path).stem: number for number, paths in enumerate(sets) for path in paths}


def measure(file: Path) -> Iterator[dict]:
    rows, generator = training_rows(file), np.random.default_rng(0)
    copied = dict(zip(KINDS, generator.choice(len(rows), (len(KINDS), EACH), replace=False), strict=True))
    with TemporaryDirectory() as folder:
        places = [Path(folder, f"class {label}") for label in rows.label]
        for row, (place, data) in enumerate(zip(places, rows.data, strict=True)):
            place.mkdir(exist_ok=True)
            (place / f"{row}.{Image.open(io.BytesIO(data)).format.lower()}").write_bytes(data)
        for kind in KINDS:
            for row in copied[kind]:
                copy = copy_of(Image.open(io.BytesIO(rows.data[row])).convert("RGB"), kind, generator)
                copy.save(places[row] / f"{kind}{row}.jpg", quality=int(generator.integers(60, 96)))
        for tool, find in (("kiteray", by_kiteray), ("cleanvision", by_cleanvision)):
            started = time.process_time()
            sets = find(folder)
            seconds = time.process_time() - started
            originals = [sets.get(str(row), f"alone {row}") for row in range(len(rows))]
            sizes = np.unique(list(map(str, originals)), return_counts=True)[1]
            found = {kind: [sets.get(f"{kind}{row}") == originals[row] for row in copied[kind]] for kind in KINDS}
            yield {kind: np.mean(each) for kind, each in found.items()} | {
                "tool": tool,
                "originals_in_sets": sizes[sizes > 1].sum() / len(rows),
                "largest_set": sizes.max(),
                "seconds": seconds,
            }


if __name__ == "__main__":
    results = for_each_target("copies.csv", measure)
    print(results.round(3).to_string(index=False), results.drop(columns="target").groupby("tool").mean(), sep="\n")
