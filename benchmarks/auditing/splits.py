"""The accuracy that `select` claims on images that it sets aside, against what it gets on the authors' test split.

    python splits.py FOLDER_OF_PARQUET

`select` gets only training images, without their names unless a row says so, and fits a head to MobileNetV3-Small. The
plain script sets a random fifth aside. `views` are eight random crops of each of 125 pictures, tested on others.
"""

import io
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from targets import for_each_target, training_rows

import kiteray

MODEL, RESOLUTION, SEEDS = "timm:mobilenetv3_small_100.lamb_in1k", 128, 3
WITH_VIEWS, WITH_NAMES = ("clothing", "flowers17"), ("gtsrb",)


def view(data: bytes, generator: np.random.Generator) -> bytes:
    image, side = Image.open(io.BytesIO(data)).convert("RGB").resize((192, 192)), generator.uniform(96, 154)
    left, top = generator.uniform(0, 192 - side, 2)
    turned, file = image.rotate(generator.uniform(-20, 20), Image.Resampling.BICUBIC), io.BytesIO()
    turned.resize((128, 128), box=(left, top, left + side, top + side)).save(file, "JPEG", quality=85)
    return file.getvalue()


@torch.no_grad()
def features(images: pd.Series) -> np.ndarray:
    model = kiteray.load_model(MODEL, 2, resolution=RESOLUTION)
    batches = (list(images[start : start + 64]) for start in range(0, len(images), 64))
    return np.concatenate([model.features(model.preprocess(batch)) for batch in batches])


def compare(case: str, rows: pd.DataFrame, test: pd.DataFrame, target: object) -> Iterator[dict]:
    known, unseen = features(rows.data), features(test.data)
    for seed in range(SEEDS):
        fitted, aside = train_test_split(np.arange(len(rows)), test_size=0.2, random_state=seed)
        plain = make_pipeline(StandardScaler(), LogisticRegression(C=0.03, max_iter=300))
        plain.fit(known[fitted], rows.label[fitted])
        options = {"resolution": RESOLUTION, "method": "linear", "seed": seed, "address": "in-process"}
        result = kiteray.select(target, MODEL, observer=kiteray.Observer(), **options).verification
        predicted = kiteray.load_classifier(result.saved).predict(list(test.data))
        yield {
            "case": case,
            "seed": seed,
            "plain_claims": plain.score(known[aside], rows.label[aside]),
            "plain_gets": plain.score(unseen, test.label),
            "select_claims": result.results[0].test_accuracy.value,
            "select_gets": np.mean(test.label == predicted),
            "by_clusters": any("in whole clusters" in note for note in result.notes),
        }


def measure(file: Path) -> Iterator[dict]:
    rows, test = training_rows(file), pd.read_parquet(file).query("split == 'test'")
    test = test.assign(data=[cell["bytes"] for cell in test.image])
    yield from compare("as it is", rows, test, (list(rows.data), list(rows.label)))
    if file.stem in WITH_NAMES:
        with TemporaryDirectory() as folder:
            rows[["image", "label"]].to_parquet(named := f"{folder}/named.parquet")
            yield from compare("with names", rows, test, named)
    if file.stem in WITH_VIEWS:
        generator, rows = np.random.default_rng(0), rows.loc[np.arange(125).repeat(8)].reset_index(drop=True)
        rows, test = (each.assign(data=[view(data, generator) for data in each.data]) for each in (rows, test))
        yield from compare("views", rows, test, (list(rows.data), list(rows.label)))


if __name__ == "__main__":
    results = for_each_target("splits.csv", measure).drop(columns="seed")
    print(results.groupby(["case", "target"]).mean().round(3).to_string())
