"""A first ranking that needs no data: scikit-learn's digits, which Alpaydin and Kaynak collected."""

import numpy as np

from kiteray.progress import Observer
from kiteray.ranking import Ranking
from kiteray.verbs.rank import rank

MODELS = ("timm:resnet18.a1_in1k", "timm:resnet50.a1_in1k", "hf:facebook/dinov2-small")


def demo(observer: Observer) -> Ranking:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.rint(digits.images * 255 / 16).astype(np.uint8)
    return rank((images, digits.target), MODELS, observer=observer, probe_size=300, resolution=112)
