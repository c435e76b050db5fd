"""A score on a whole sample and on its halves: the work of one scoring task."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kiteray.errors import NotApplicable
from kiteray.scores.halves import draw_halves
from kiteray.scores.inputs import ScoreInput
from kiteray.scores.table import SCORES


@dataclass
class Measurement:
    """A score's value on a whole sample and on each of its halves."""

    value: float | None = None
    halves: list[float] = field(default_factory=list)
    reason: str | None = None
    """Why there is no value or, given one, why there are no halves."""


def measure(inputs: ScoreInput, names: Sequence[str]) -> dict[str, Measurement]:
    measured = {}
    for name in names:
        try:
            measured[name] = Measurement(SCORES[name](inputs))
        except NotApplicable as error:
            measured[name] = Measurement(reason=str(error))
    for rows in draw_halves(inputs.labels, inputs.options.seed):
        half = inputs.take(rows)
        for name, result in measured.items():
            if result.reason is None:
                try:
                    result.halves.append(SCORES[name](half))
                except NotApplicable as error:
                    result.halves, result.reason = [], f"no interval: on half of the sample, {error}"
    return measured
