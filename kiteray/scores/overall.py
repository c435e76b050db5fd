"""`overall`, the default order: the probe and LogME, to which a ranking adds each checkpoint's prior.

benchmarks/transfer/choice.py fits the weights.
"""

import math

from kiteray.scores.inputs import ScoreInput
from kiteray.scores.ridge import probe
from kiteray.scores.separation import log_evidence

LEAST_ERROR = 0.02  # so that the last hundredth of a probe is not worth as much as all before it
EVIDENCE_WEIGHT, PRIOR_WEIGHT = 4, 0.3
MOST_COMPONENTS, IMAGES_A_COMPONENT = 32, 4


def overall(inputs: ScoreInput) -> float:
    value, targets = probe(inputs), inputs.labels.matrix
    components = inputs.pca[:, : max(1, min(MOST_COMPONENTS, len(targets) // IMAGES_A_COMPONENT))]
    return -log_error(value) + EVIDENCE_WEIGHT * log_evidence(components, targets[:, targets.any(axis=0)], LEAST_ERROR)


def log_error(probe_value: float) -> float:
    return math.log(1 + LEAST_ERROR - probe_value)
