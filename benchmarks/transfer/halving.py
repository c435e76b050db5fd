"""Rules for dropping trials, applied to learning curves that were recorded whole."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

from kiteray.search.finetuning import survivors


class Checkpoint(NamedTuple):
    """A trial at the end of a round."""

    validation: tuple[float, ...]
    cost: float
    """From the trial's start."""
    accuracy: float | None = None
    """Known only at the end."""


@dataclass(frozen=True, eq=False)
class Curve:
    """A recorded trial, with the fields that kiteray's own rule reads."""

    candidate: str
    kind: Hashable
    rounds: Sequence[Checkpoint]

    @property
    def schedule(self) -> SimpleNamespace:
        return SimpleNamespace(recipe=self)


Rule = Callable[[list[Curve]], list[Curve]]
"""Chooses who goes on, from the trials of a round with the best first."""


def as_select(best_first: list[Curve]) -> list[Curve]:
    return survivors(best_first, None)


def better_half(best_first: list[Curve]) -> list[Curve]:
    return best_first[: math.ceil(len(best_first) / 2)]


def keep_all(best_first: list[Curve]) -> list[Curve]:
    return best_first


def replay(curves: Iterable[Curve], rule: Rule) -> tuple[list[Checkpoint], float]:
    """The last checkpoints of the trials that stayed to the end, and the cost of all rounds."""
    running, costs = list(curves), {}
    for number in range(len(running[0].rounds) if running else 0):
        if number:
            running = rule(sorted(running, key=lambda curve: curve.rounds[number - 1].validation, reverse=True))
        costs |= {curve: curve.rounds[number].cost for curve in running}
    return [curve.rounds[-1] for curve in running], sum(costs.values())
