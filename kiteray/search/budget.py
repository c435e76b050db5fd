"""Fitting the steps of fine-tuning to a budget, from a timed step of each network."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from statistics import fmean
from typing import NamedTuple

from kiteray.tasks.base import USEFUL_STEPS
from kiteray.training.recipes import BATCH, Profile

ROUNDS = 3  # of equal length
LEAST_STEPS = 8
PREDICTIONS_PER_STEP = 3 * BATCH
SAFETY = 1.2


class Workload(NamedTuple):
    """What one candidate will cost."""

    profile: Profile
    recipes: Sequence[Hashable]
    """The kind of each trial's recipe."""
    uncached_images: int


class Plan(NamedTuple):
    """How much training fits."""

    steps: int
    """The steps of a trial that stays to the end; 0 if only heads fit."""
    reserve: float
    """The seconds to keep for testing and saving."""
    warning: str | None


def plan_steps(
    workloads: Sequence[Workload], wanted: int, images: Sequence[int], actors: int, remaining: float, elapsed: float
) -> Plan:
    """Plan up to `wanted` steps. `images` counts the training, validation and test images."""

    def seconds(calls: int, steps: float, predictions: Sequence[float]) -> float:
        each = [
            own.profile.load_seconds + own.profile.seconds(steps, count)
            for own, count in zip(workloads, predictions, strict=True)
        ]
        return SAFETY * max(max(each), fmean(each) * calls / actors)

    def training(steps: int) -> float:
        by_recipe = Counter(kind for own in workloads for kind in own.recipes).values()
        extra = int(len(workloads) > 1)  # the first pick stays in besides the better half
        trials = (sum(min(each, math.ceil(each / 2**number) + extra) for each in by_recipe) for number in range(ROUNDS))
        return sum(seconds(count, steps / ROUNDS, [images[1]] * len(workloads)) for count in trials)

    heads = seconds(len(workloads), 0, [own.uncached_images for own in workloads])
    reserve = seconds(len(workloads), 0, [images[2]] * len(workloads)) + seconds(1, 0, [0] * len(workloads))
    spare = remaining - heads - reserve - training(0)
    steps = min(wanted, int(wanted * spare / (training(wanted) - training(0))))
    if steps == wanted:
        return Plan(steps, reserve, None)
    needed = math.ceil((elapsed + heads + training(wanted) + reserve) / 60)
    advice = f"the full training needs about --budget {needed}m."
    if steps < LEAST_STEPS:
        return Plan(0, reserve, f"Only heads are trained within this budget; {advice}")
    verdict = ", which is too few to show what fine-tuning gains" if steps < USEFUL_STEPS else ""
    return Plan(steps, reserve, f"The budget allows {steps:,} of {wanted:,} steps{verdict}; {advice}")
