"""Model scores from the signed KS distances."""

import numpy as np

from kiteray.scores.inputs import ScoreInput, shared
from kiteray.scores.linalg import varying_columns
from kiteray.scores.signed_ks import signed_ks
from kiteray.scores.thresholds import find_thresholds

TOP_FEATURES = 32


def ks(inputs: ScoreInput) -> float:
    if inputs.whole is None:
        return strongest(_distance(inputs))
    # A half gives only a spread, for which the features that are nearly the strongest in the whole sample serve.
    likely = np.unique(np.argsort(-np.abs(_distance(inputs.whole)), axis=1)[:, : 2 * TOP_FEATURES])
    return strongest(signed_ks(inputs.features[:, likely], inputs.labels.classes))


def ks_mean(inputs: ScoreInput) -> float:
    return float(np.abs(_distance(inputs)).mean())


def ks_share(inputs: ScoreInput) -> float:
    distance, options = _distance(inputs), inputs.options
    found = find_thresholds(options.thresholds, distance, inputs.features, inputs.labels.classes, seed=options.seed)
    return float(found.passed_by(distance).mean())


def strongest(distance: np.ndarray) -> float:
    """The mean over classes of the `TOP_FEATURES` largest absolute KS distances of each."""
    live = np.abs(distance[:, distance.any(axis=0)])
    return float(np.sort(live, axis=1)[:, -TOP_FEATURES:].mean()) if live.size else 0.0


@shared
def _distance(inputs: ScoreInput) -> np.ndarray:
    classes = inputs.labels.classes
    varying_columns(inputs.features)
    return signed_ks(inputs.features, classes)
