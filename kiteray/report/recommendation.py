"""The sentence that says which model to take, and how sure that is."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kiteray.errors import some
from kiteray.report.text import chance

if TYPE_CHECKING:
    from kiteray.ranking import Row


def recommend(rows: Sequence["Row"], sort_by: str, probe_leaders: Sequence["Row"]) -> str:
    """`probe_leaders` is the top tier of the held-out probe, if that was computed."""
    ranked = [row for row in rows if row.rank]
    if not ranked:
        return "No model could be ranked."
    first = ranked[0]
    if len(ranked) == 1:
        return f"Only {_name(first)} was ranked, so there is nothing to compare it with."
    tied = [row for row in ranked if row.tier == 1]
    if first.p_best is None:
        sentence = f"Take {_name(first)}: it has the best {sort_by}, but without intervals its lead may be chance."
    elif len(tied) == 1:
        sentence = f"Take {_name(first)}: it is ahead on {sort_by}, with a {chance(first.p_best)} chance of being best."
    else:
        sentence = (
            f"Take {_name(first)}, though it has only a {chance(first.p_best)} chance of being the best on "
            f"{sort_by}: these images cannot tell it from {some(map(_name, tied[1:]), 3)}."
        )
        if (smallest := min(tied, key=lambda row: row.parameters)) is not first:
            sentence += f" The smallest of them is {_name(smallest)}."
    if probe_leaders and first not in probe_leaders:
        sentence += (
            f" The held-out probe disagrees and prefers {_name(probe_leaders[0])}, so settle it with `kiteray verify`."
        )
    return sentence


def _name(row: "Row") -> str:
    return f"{row.model} cut after {row.layer}" if row.layer else row.model
