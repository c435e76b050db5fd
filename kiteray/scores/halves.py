"""Stratified half-samples, drawn without replacement and the same for every model."""

import numpy as np

from kiteray.scores.labels import Labels

HALVES = 32
LEAST_PER_CLASS = 4
LEAST_UNITS = 8


def why_no_halves(labels: Labels) -> str | None:
    if labels.has_classes and labels.counts.min() < LEAST_PER_CLASS:
        return f"intervals need {LEAST_PER_CLASS} sampled images in every class"
    if labels.groups is not None and labels.groups.max() + 1 < LEAST_UNITS:
        return f"intervals need {LEAST_UNITS} groups in the sample"
    if len(labels) < LEAST_UNITS:
        return f"intervals need {LEAST_UNITS} sampled images"
    return None


def draw_halves(labels: Labels, seed: int) -> list[np.ndarray]:
    generator = np.random.default_rng(seed)
    return [] if why_no_halves(labels) else [draw_half(labels, generator) for _ in range(HALVES)]


def draw_half(labels: Labels, generator: np.random.Generator) -> np.ndarray:
    """The rows of every second image of each class or, where there are groups, of every second group."""
    groups = labels.units
    first_rows = np.unique(groups, return_index=True)[1]
    strata = labels.values[first_rows] if labels.has_classes else np.zeros(len(first_rows), dtype=int)
    shuffled_strata = generator.permutation(strata.max() + 1)[strata]
    order = np.lexsort((generator.random(len(strata)), shuffled_strata))
    return np.flatnonzero(np.isin(groups, order[generator.integers(2) :: 2]))
