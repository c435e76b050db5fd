"""A first run that needs no data: scikit-learn's digits, which Alpaydin and Kaynak collected."""

from pathlib import Path

import numpy as np

from kiteray.api.select import select
from kiteray.data.formats.in_memory import encode
from kiteray.pipeline.run import Ranking
from kiteray.progress import Observer
from kiteray.store.home import scratch_folder
from kiteray.store.location import Location

MODELS = ("timm:resnet18.a1_in1k", "timm:resnet50.a1_in1k", "hf:facebook/dinov2-small")


def demo(observer: Observer) -> Ranking:
    """Choose among three real models on the digits, and train the best."""
    return select(write_digits(), MODELS, observer=observer, budget="3m", probe_size=300, resolution=56)


def write_digits() -> Path:
    """Write the digits to a Parquet file, so that `verify` and the other commands can be tried on them."""
    import pandas as pd
    from sklearn.datasets import load_digits

    digits, path = load_digits(), scratch_folder() / "datasets/digits.parquet"
    images = [encode(image, None) for image in np.rint(digits.images * 255 / 16).astype(np.uint8)]
    Location.of(path).write(pd.DataFrame({"image": images, "label": digits.target}).to_parquet())
    return path
