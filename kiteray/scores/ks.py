"""Model scores from the signed KS distances."""

import numpy as np

from kiteray.scores.inputs import Sample, shared
from kiteray.scores.linalg import varying_columns
from kiteray.scores.signed_ks import signed_ks
from kiteray.scores.thresholds import find_thresholds

TOP_FEATURES = 32


def ks(sample: Sample) -> float:
    return strongest(_distance(sample))


def ks_mean(sample: Sample) -> float:
    return float(np.abs(_distance(sample)).mean())


def ks_share(sample: Sample) -> float:
    distance, options = _distance(sample), sample.options
    found = find_thresholds(options.thresholds, distance, sample.features, sample.labels.classes, seed=options.seed)
    return float(found.passed_by(distance).mean())


def strongest(distance: np.ndarray) -> float:
    """The mean, over classes, of a class's largest |D|."""
    live = np.abs(distance[:, distance.any(axis=0)])
    return float(np.sort(live, axis=1)[:, -TOP_FEATURES:].mean()) if live.size else 0.0


@shared
def _distance(sample: Sample) -> np.ndarray:
    classes = sample.labels.classes
    varying_columns(sample.features)
    return signed_ks(sample.features, classes)
