"""A ranking's advice: what to take, how sure that is, and the cheaper alternative."""

from collections.abc import Iterator, Sequence

from kiteray.errors import abbreviate
from kiteray.results.ranking import Alternatives, Row
from kiteray.results.target import TargetSummary
from kiteray.results.verification import FinetuneResult
from kiteray.tasks import TASKS
from kiteray.text import chance, millions

UNFINISHED = "This selection has not finished. If it is no longer running, repeat its command to resume it."
OUT_OF_TIME = "The time ran out before any model was scored; give a larger --budget."


def recommend(
    rows: Sequence[Row],
    sort_by: str,
    alternatives: Alternatives,
    target: TargetSummary,
    guessing: float,
    unreached: Sequence[str] = (),
) -> str:
    """Write the advice. `guessing` is the `probe` of useless features, and `unreached` names what a budget cut off."""
    ranked = [row for row in rows if row.rank]
    first = ranked[0]
    caveat = f"This leaves out {abbreviate(unreached, 3)}, which the time did not reach." if unreached else ""
    probes = [probe for row in ranked if (probe := row.scores.get("probe")) and probe.value is not None]
    least = max(((probe.value or 0) if probe.low is None else probe.low for probe in probes), default=None)
    if sort_by in ("probe", "overall") and least is not None and least <= guessing:
        sentences = [
            f"No model's probe does better than guessing by a clear margin, so {in_words(first)} may lead by chance.",
            "Check the labels, or try a larger --probe-size or --resolution.",
            caveat,
        ]
    else:
        doubts = TASKS[target.task].score_caveat, "Scores only estimate fine-tuning."
        sentences = [_choice(ranked, sort_by), alternatives_in_words(alternatives), caveat, *doubts]
    return " ".join(filter(None, sentences))


def ranking_notes(rows: Sequence[Row], why_no_intervals: str | None) -> Iterator[str]:
    if why_no_intervals:
        yield f"{why_no_intervals.capitalize()}, so there are none."
    if small := sorted({size for row in rows if (size := row.twin_resolution) and size < row.resolution}):
        yield (
            f"Twins saw the images at {' or '.join(map(str, small))} px, which approximates ra; "
            "--twin-resolution full is the paper's."
        )


def in_words(row: Row | FinetuneResult) -> str:
    return f"{row.model} cut after {row.layer}" if row.layer else row.model


def alternatives_in_words(alternatives: Alternatives) -> str:
    (best, *others), smallest, fastest, speed_up = alternatives
    gains: dict[str, list[str]] = {}
    if smallest is not best:
        sizes = f"{millions(smallest.parameters)} parameters against {millions(best.parameters)}"
        gains[in_words(smallest)] = [f"the smallest ({sizes})"]
    if fastest is not best:
        gains.setdefault(in_words(fastest), []).append(f"the fastest ({speed_up:.1f} times as fast)")
    if clauses := ", and ".join(f"{name} is {' and '.join(own)}" for name, own in gains.items()):
        return f"Of these, {clauses}."
    return "None of these is smaller or faster." if others else ""


def _choice(ranked: Sequence[Row], sort_by: str) -> str:
    first, *others = ranked
    if not others:
        return f"Only {in_words(first)} was ranked, so there is nothing to compare it with."
    take = f"Take {in_words(first)}"
    if others[0].probe_size < first.probe_size:
        return f"{take}: every other model clearly lost the race on {sort_by}."
    if first.p_best is None:
        return f"{take}: it has the best {sort_by}, but without intervals its lead may be chance."
    sure = f"its chance of still leading on {sort_by} with more images is {chance(first.p_best)}"
    if tied := [in_words(row) for row in others if row.tier == 1]:
        return f"{take}: it scores best, and {sure}. These images cannot tell it from {abbreviate(tied, 3)}."
    return f"{take}: it clearly scores best, and {sure}."
