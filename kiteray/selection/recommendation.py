"""The sentence that says which model to take, and how sure that is."""

from collections.abc import Mapping, Sequence

from kiteray.errors import abbreviate
from kiteray.report.snippets import verify_call
from kiteray.results.ranking import Row
from kiteray.results.target import TargetSummary
from kiteray.settings import VerifySettings
from kiteray.text import chance

SECOND_OPINIONS = ("probe", "kite", "ks")
MOST_WORTH_VERIFYING = 8


def recommend(
    rows: Sequence[Row],
    sort_by: str,
    leaders: Mapping[str, Sequence[str]],
    run_id: str,
    target: TargetSummary,
    guessing: float,
    unreached: Sequence[str] = (),
) -> str:
    """Write the advice. `guessing` is the `probe` of useless features, and `unreached` names what a budget cut off."""
    ranked = [row for row in rows if row.rank]
    if not ranked:
        return "No model could be ranked."
    caveat = f" This leaves out {abbreviate(unreached, 3)}, which the time did not reach." if unreached else ""
    return _choice(ranked, sort_by, guessing, _dissent(ranked, leaders, run_id, target)) + caveat


def _choice(ranked: Sequence[Row], sort_by: str, guessing: float, dissent: str) -> str:
    first = ranked[0]
    if len(ranked) == 1:
        return f"Only {_name(first)} was ranked, so there is nothing to compare it with."
    if sort_by == "probe" and (first.scores[sort_by].value or 0) <= guessing:
        return (
            f"No model's probe does better than guessing, so {_name(first)} may come first by chance. "
            "Check the labels, or try a larger --probe-size or --resolution."
        )
    tied = [row for row in ranked if row.tier == 1]
    if ranked[1].probe_size < first.probe_size:
        sentence = f"Take {_name(first)}: every other model clearly lost the race on {sort_by}."
    elif first.p_best is None:
        sentence = f"Take {_name(first)}: it has the best {sort_by}, but without intervals its lead may be chance."
    elif len(tied) == 1:
        sentence = (
            f"Take {_name(first)}: it leads on {sort_by}, and its chance of being best is {chance(first.p_best)}."
        )
    else:
        sentence = (
            f"Take {_name(first)}, though its chance of being best on {sort_by} is only "
            f"{chance(first.p_best)}: these images cannot tell it from {abbreviate(map(_name, tied[1:]), 3)}."
        )
        if (smallest := min(tied, key=lambda row: row.parameters)) is not first:
            sentence += f" Of these, {_name(smallest)} has the fewest parameters."
    return sentence + dissent


def _dissent(ranked: Sequence[Row], leaders: Mapping[str, Sequence[str]], run_id: str, target: TargetSummary) -> str:
    rivals = {
        name: row
        for name in SECOND_OPINIONS
        if (best := leaders.get(name)) and ranked[0].name not in best
        for row in ranked
        if row.name == best[0]
    }
    if not rivals:
        return ""
    backers = {_name(row): [name for name in rivals if rivals[name] is row] for row in rivals.values()}
    views = ", and ".join(
        f"{' and '.join(names)} {'prefer' if names[1:] else 'prefers'} {model}" for model, names in backers.items()
    )
    lowest = max(row.rank or 0 for row in rivals.values())
    call = verify_call(run_id, target, lowest if VerifySettings().top < lowest <= MOST_WORTH_VERIFYING else None)
    return f" The scores disagree: {views}. To settle it, run `{call}`."


def _name(row: Row) -> str:
    return f"{row.model} cut after {row.layer}" if row.layer else row.model
