"""From measurements to ordered rows with intervals, ties and chances."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kiteray.data.sampling import Sample
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.info import CUT, FEATURES, ModelInfo
from kiteray.ranking.scorer import Measured
from kiteray.results.ranking import Row
from kiteray.results.values import UNMEASURED, ScoreValue
from kiteray.scores.halves import why_no_halves
from kiteray.scores.measure import Measurement
from kiteray.scores.table import SCORES
from kiteray.scores.uncertainty import Estimate, chances_of_best, overlap_of, tiers
from kiteray.settings import RankSettings


@dataclass(eq=False)
class ScoredRow:
    """A row of the ranking, with the estimates that decide its place."""

    source: ModelSource
    info: ModelInfo
    output: str
    row: Row
    estimates: dict[str, Estimate]
    """By name, for the scores that apply."""


def scored_rows(
    source: ModelSource,
    info: ModelInfo,
    measured: Measured,
    samples: Sequence[Sample],
    settings: RankSettings,
    speed: float | None,
    prior: float,
    twin_size: int | None,
) -> Iterator[ScoredRow]:
    """Make a row for the whole network, and one for each cut that was measured."""
    overlap, no_halves = overlap_of([sample.digests for sample in samples]), why_no_intervals(samples)
    for output, by_sample in measured.items():
        by_score = {name: [each[name] for each in by_sample] for name in settings.scores}
        estimates = {
            name: Estimate.over_seeds(seeds, overlap, SCORES[name].widening)
            for name, seeds in by_score.items()
            if all(seed.value is not None for seed in seeds)
        }
        estimates = {
            name: replace(each, value=each.value + SCORES[name].prior_weight * prior)
            for name, each in estimates.items()
        }
        row = unscored_row(source, info, output)
        row.probe_size = len(samples[0])
        row.images_per_second = float(f"{speed:.3g}") if speed and output == FEATURES else None
        row.twin_resolution, row.prior = twin_size, round(prior, 3)
        row.scores = {name: _value(name, estimates.get(name), seeds, no_halves) for name, seeds in by_score.items()}
        yield ScoredRow(source, info, output, row, estimates)


def unscored_row(source: ModelSource, info: ModelInfo, output: str = FEATURES) -> Row:
    """Make the row of a model, or of one of its cuts, with all that its description tells."""
    return Row(
        rank=None,
        tier=None,
        model=source.name,
        layer=None if output == FEATURES else output.removeprefix(CUT),
        p_best=None,
        parameters=info.extents[output].parameters,
        probe_size=0,
        width=info.extents[output].width,
        gflops=float(f"{info.extents[output].gflops:.4g}"),
        images_per_second=None,
        licence=info.licence,
        resolution=info.preprocessing.geometry.size,
        twin_resolution=None,
        precision=info.precision,
        scores={},
    )


def why_no_intervals(samples: Sequence[Sample]) -> str | None:
    return next((reason for sample in samples if (reason := why_no_halves(sample.labels))), None)


def in_order(stages: Sequence[Sequence[ScoredRow]], settings: RankSettings) -> list[ScoredRow]:
    """Order the rows and fill in their places. A later stage's come first, and only the last's have a `p_best`."""
    sort_by, score, ordered = settings.sort_by, SCORES[settings.sort_by], list[ScoredRow]()
    for stage in stages:
        ranked, tiers_before = _best_first(stage, sort_by), max((each.row.tier or 0 for each in ordered), default=0)
        estimates = [candidate.estimates[sort_by] for candidate in ranked]
        has_chances = stage is stages[0] and (len(stages) == 1 or len(ranked) > 1)
        chances = _falling(chances_of_best(estimates, score.sign, score.separation)) if has_chances else None
        for index, (candidate, tier) in enumerate(zip(ranked, tiers(estimates), strict=True)):
            candidate.row.rank, candidate.row.tier = len(ordered) + 1, tiers_before + tier
            candidate.row.p_best = None if chances is None else chances[index]
            ordered.append(candidate)
    unranked = (candidate for stage in stages for candidate in stage if sort_by not in candidate.estimates)
    ordered += sorted(unranked, key=lambda candidate: candidate.row.name)
    unmeasured = ScoreValue(value=None, reason=UNMEASURED)
    for candidate in ordered:
        candidate.row.scores = {name: candidate.row.scores.get(name, unmeasured) for name in settings.scores}
    return ordered


def leaders(found: Sequence[ScoredRow], name: str) -> list[str]:
    """Name the rows that are best by a score, or tied with the best."""
    ranked = _best_first(found, name)
    numbers = tiers([candidate.estimates[name] for candidate in ranked])
    return [candidate.row.name for candidate, tier in zip(ranked, numbers, strict=True) if tier == 1]


def _falling(chances: list[float] | None) -> list[float] | None:
    """Pool the chances of rows where a lower one has more, which it gets only because its score is less certain."""
    if chances is None or chances == sorted(chances, reverse=True):
        return chances
    from scipy.optimize import isotonic_regression

    return isotonic_regression(chances, increasing=False).x.tolist()


def _best_first(found: Sequence[ScoredRow], name: str) -> list[ScoredRow]:
    def order(candidate: ScoredRow) -> tuple[float, int, str]:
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
