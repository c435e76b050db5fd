"""From measurements to ordered rows with intervals, ties and chances."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kiteray.models.card import CUT, FEATURES, ModelCard
from kiteray.models.names import ModelSource
from kiteray.ranking import Row, ScoreValue
from kiteray.scores.halves import why_no_halves
from kiteray.scores.measure import Measurement
from kiteray.scores.table import SCORES
from kiteray.scores.uncertainty import Estimate, chances_of_best, overlap_of, tiers
from kiteray.settings import RankSettings
from kiteray.targets.probe import Probe
from kiteray.verbs.scoring import Measured


@dataclass
class Candidate:
    row: Row
    estimates: dict[str, Estimate]
    """Of the scores that apply."""


def candidates(
    measured: Mapping[ModelSource, Measured],
    cards: Mapping[ModelSource, ModelCard],
    probes: Sequence[Probe],
    settings: RankSettings,
) -> list[Candidate]:
    overlap = overlap_of([probe.digests for probe in probes])
    no_halves = why_no_intervals(probes)
    found = []
    for source, by_output in measured.items():
        card = cards[source]
        for output, by_probe in by_output.items():
            by_score = {name: [each[name] for each in by_probe] for name in settings.scores}
            estimates = {
                name: Estimate.over_seeds(seeds, overlap)
                for name, seeds in by_score.items()
                if all(seed.value is not None for seed in seeds)
            }
            row = Row(
                rank=None,
                tier=None,
                model=source.name,
                layer=None if output == FEATURES else output.removeprefix(CUT),
                p_best=None,
                parameters=card.extents[output].parameters,
                width=card.extents[output].width,
                gflops=round(card.gflops, 4) if output == FEATURES else None,
                resolution=card.preprocessing.geometry.size,
                twin_resolution=card.twin_preprocessing.geometry.size if settings.runs_twins else None,
                precision=card.precision,
                scores={name: _value(name, estimates.get(name), seeds, no_halves) for name, seeds in by_score.items()},
            )
            found.append(Candidate(row, estimates))
    return found


def why_no_intervals(probes: Sequence[Probe]) -> str | None:
    return next((reason for probe in probes if (reason := why_no_halves(probe.labels))), None)


def ordered_rows(found: Sequence[Candidate], sort_by: str) -> list[Row]:
    ranked = _best_first(found, sort_by)
    estimates = [candidate.estimates[sort_by] for candidate in ranked]
    chances = chances_of_best(estimates, SCORES[sort_by].sign)
    for index, (candidate, tier) in enumerate(zip(ranked, tiers(estimates), strict=True)):
        candidate.row.rank, candidate.row.tier = index + 1, tier
        candidate.row.p_best = None if chances is None else chances[index]
    unranked = [candidate.row for candidate in found if sort_by not in candidate.estimates]
    return [candidate.row for candidate in ranked] + sorted(unranked, key=lambda row: row.name)


def leaders(found: Sequence[Candidate], name: str) -> list[Row]:
    """The top tier by a score."""
    ranked = _best_first(found, name)
    numbers = tiers([candidate.estimates[name] for candidate in ranked])
    return [candidate.row for candidate, tier in zip(ranked, numbers, strict=True) if tier == 1]


def _best_first(found: Sequence[Candidate], name: str) -> list[Candidate]:
    def order(candidate: Candidate) -> tuple[float, int, str]:
        return (-SCORES[name].sign * candidate.estimates[name].value, candidate.row.parameters, candidate.row.name)

    return sorted((candidate for candidate in found if name in candidate.estimates), key=order)


def _value(name: str, estimate: Estimate | None, seeds: Sequence[Measurement], no_halves: str | None) -> ScoreValue:
    if estimate is None:
        return ScoreValue(value=None, reason=next(seed.reason for seed in seeds if seed.value is None))
    if estimate.margin is None:
        return ScoreValue(value=estimate.value, reason=next((seed.reason for seed in seeds if seed.reason), no_halves))
    lowest, highest = SCORES[name].bounds
    value = min(max(estimate.value, lowest), highest)  # rounding can carry a perfect score past its bound
    return ScoreValue(value=value, low=max(lowest, value - estimate.margin), high=min(highest, value + estimate.margin))
