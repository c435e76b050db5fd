"""Scores on a whole sample and on its halves, in pieces that can run side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kiteray.errors import NotApplicable
from kiteray.scores.halves import HALVES, draw_halves
from kiteray.scores.inputs import ScoreInput
from kiteray.scores.regions import RegionInputs
from kiteray.scores.table import SCORES

PARTS = range(1 + HALVES)  # the whole sample, and then each half
LEAST_FOR_FLOAT32 = 2000  # images; the halves give only a spread, and on fewer the saving is not felt


@dataclass
class Measurement:
    """A score's value on a whole sample and on each of its halves."""

    value: float | None = None
    halves: list[float] = field(default_factory=list)
    reason: str | None = None
    """Why there is no value or, given one, why there are no halves."""


Piece = dict[str, list[float | str]]
"""By score, its values on some parts in turn. They end with a reason at the first part that has none."""


def measure(inputs: ScoreInput, names: Sequence[str]) -> dict[str, Measurement]:
    return joined([measure_parts(inputs, names, PARTS)])


def measure_parts(inputs: ScoreInput, names: Sequence[str], parts: Sequence[int]) -> Piece:
    """Measure some of `PARTS`, in order."""
    piece: Piece = {name: [] for name in names}
    applicable = list(names)
    try:
        for own in _inputs_of(inputs, parts):
            for name in list(applicable):
                try:
                    piece[name].append(SCORES[name](own))
                except NotApplicable as error:
                    piece[name].append(str(error))
                    applicable.remove(name)
    except NotApplicable as error:  # a part has no rows to score
        for name in applicable:
            piece[name].append(str(error))
    return piece


def _inputs_of(inputs: ScoreInput, parts: Sequence[int]) -> Iterator[ScoreInput]:
    regions = None if inputs.labels.regions is None else RegionInputs(inputs)
    if 0 in parts:
        yield regions.whole if regions else replace(inputs)  # a copy, so that what it keeps is freed with the part
    precision = np.float32 if regions or len(inputs.labels) >= LEAST_FOR_FLOAT32 else np.float64
    for rows in draw_halves(inputs.labels, inputs.options.seed, [part - 1 for part in parts if part]):
        yield replace((regions or inputs).take(rows), precision=precision)


def joined(pieces: Sequence[Piece]) -> dict[str, Measurement]:
    """Put together the pieces that cover `PARTS`, in order."""
    return {name: _measurement(*(value for piece in pieces for value in piece[name])) for name in pieces[0]}


def _measurement(whole: float | str, *halves: float | str) -> Measurement:
    if isinstance(whole, str):
        return Measurement(reason=whole)
    if reason := next((half for half in halves if isinstance(half, str)), None):
        return Measurement(whole, reason=f"no interval: on half of the sample, {reason}")
    return Measurement(whole, list(map(float, halves)))
