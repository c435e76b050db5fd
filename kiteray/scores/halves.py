"""Stratified half-samples, drawn without replacement and the same for every model."""

from collections.abc import Collection, Iterator

import numpy as np

from kiteray.scores.labels import Labels

HALVES = 32
LEAST_PER_CLASS = 4  # a class with fewer is rare
LEAST_UNITS = 8


def why_no_halves(labels: Labels) -> str | None:
    if labels.has_classes and np.sum(labels.counts >= LEAST_PER_CLASS) < 2:
        return f"intervals need {LEAST_PER_CLASS} sampled images in each of two classes"
    if labels.groups is not None and labels.groups.max() + 1 < LEAST_UNITS:
        return f"intervals need {LEAST_UNITS} groups in the sample"
    if len(labels) < LEAST_UNITS:
        return f"intervals need {LEAST_UNITS} sampled images"
    return None


def has_rare_classes(labels: Labels) -> bool:
    return labels.has_classes and bool(labels.counts.min() < LEAST_PER_CLASS)


def draw_halves(labels: Labels, seed: int, wanted: Collection[int] = range(HALVES)) -> list[np.ndarray]:
    """The halves that give intervals. Each takes every second rare class whole, unless groups divide the images.

    Half of a rare class would be one image with nothing to learn it from, which scores the same in every draw.
    """
    if why_no_halves(labels):
        return []
    units, strata, generator = labels.units, _strata(labels), np.random.default_rng(seed)
    if has_rare_classes(labels):
        is_rare = labels.counts[labels.values] < LEAST_PER_CLASS
        strata = np.where(is_rare, len(labels.counts), strata)
        if labels.groups is None:
            units = np.unique(np.where(is_rare, len(labels) + labels.values, units), return_inverse=True)[1]
    return list(_every_second(units, strata, generator, wanted))


def draw_half(labels: Labels, generator: np.random.Generator) -> np.ndarray:
    """The rows of every second image of each class or, where there are groups, of every second group."""
    return next(_every_second(labels.units, _strata(labels), generator, [0]))


def _strata(labels: Labels) -> np.ndarray:
    return labels.values if labels.has_classes else np.zeros(len(labels), dtype=int)


def _every_second(
    units: np.ndarray, row_strata: np.ndarray, generator: np.random.Generator, wanted: Collection[int]
) -> Iterator[np.ndarray]:
    """Draw halves in turn, and give the rows of those whose numbers are `wanted`."""
    strata = row_strata[np.unique(units, return_index=True)[1]]
    for number in range(max(wanted, default=-1) + 1):
        turns, keys, first = (
            generator.permutation(strata.max() + 1),
            generator.random(len(strata)),
            generator.integers(2),
        )
        if number in wanted:
            is_taken = np.zeros(len(strata), dtype=bool)
            is_taken[np.lexsort((keys, turns[strata]))[first::2]] = True
            yield np.flatnonzero(is_taken[units])
