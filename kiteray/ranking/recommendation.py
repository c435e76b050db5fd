"""A ranking's advice: what to take, how sure that is, the cheaper alternative, and the next command."""

from collections.abc import Sequence

from kiteray.errors import abbreviate
from kiteray.ranking.trade_off import in_words
from kiteray.report.snippets import verify_call
from kiteray.results.ranking import Row
from kiteray.results.target import TargetSummary
from kiteray.tasks import TASKS
from kiteray.text import chance


def recommend(
    rows: Sequence[Row],
    sort_by: str,
    alternative: str,
    run_id: str,
    target: TargetSummary,
    guessing: float,
    unreached: Sequence[str] = (),
) -> str:
    """Write the advice. `guessing` is the `probe` of useless features, and `unreached` names what a budget cut off."""
    ranked = [row for row in rows if row.rank]
    first = ranked[0]
    caveat = f"This leaves out {abbreviate(unreached, 3)}, which the time did not reach." if unreached else ""
    best = first.scores[sort_by]
    if sort_by == "probe" and ((best.value or 0) if best.low is None else best.low) <= guessing:
        sentences = [
            f"No model's probe does better than guessing by a clear margin, so {in_words(first)} may lead by chance.",
            "Check the labels, or try a larger --probe-size or --resolution.",
            caveat,
        ]
    else:
        call = verify_call(run_id, target)
        step = f"Scores only estimate fine-tuning; to train and save the best model, run `{call}`."
        sentences = [_choice(ranked, sort_by), alternative, caveat, TASKS[target.task].score_caveat, step]
    return " ".join(filter(None, sentences))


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
