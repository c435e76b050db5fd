"""Successive halving over the sample: which prefixes to score, and who has clearly lost on one."""

from collections.abc import Mapping
from typing import TypeVar

from kiteray.scores.halves import LEAST_PER_CLASS
from kiteray.scores.labels import Labels
from kiteray.scores.uncertainty import Estimate

LEAST_IMAGES = 60
LARGEST_SHARE = 0.7  # a longer prefix saves too little to pay for loading the models again

Model = TypeVar("Model")


def stage_sizes(labels: Labels) -> list[int]:
    """The prefixes before the whole sample. Each doubles the last, and the first is long enough for intervals."""
    size = max(LEAST_IMAGES, LEAST_PER_CLASS * len(labels.counts) if labels.has_classes else 0)
    sizes = []
    while size <= LARGEST_SHARE * len(labels):
        sizes.append(size)
        size *= 2
    return sizes


def contenders(estimates: Mapping[Model, Estimate], sign: int) -> list[Model]:
    """List the models whose paired difference from the leader may be chance; without intervals, all of them."""
    leader = max(estimates.values(), key=lambda estimate: sign * estimate.value, default=None)
    return [
        model
        for model, estimate in estimates.items()
        if leader is None or leader.errors is None or estimate.errors is None or not estimate.differs_from(leader)
    ]
