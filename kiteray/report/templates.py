"""The pages' templates, in which users' text stays text."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from kiteray.results.values import ScoreValue
from kiteray.text import chance, duration, escape_controls, millions

LONGEST_WORD = 16


@cache
def template(name: str) -> Template:
    def shown(value: Any) -> Any:
        return escape_controls(value) if isinstance(value, str) and not isinstance(value, Markup) else value

    environment = Environment(
        loader=PackageLoader("kiteray.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "breakable": _breakable,
        "chance": chance,
        "count": "{:,}".format,
        "duration": duration,
        "millions": millions,
        "number": lambda value: "n/a" if value is None else f"{float(f'{value:.3g}'):,g}",
        "share": lambda value: "n/a" if value is None else f"{value:.1%}",
        "span": _span,
    }
    return environment.get_template(name)


def _breakable(name: Any) -> Markup:
    """Let a name wrap after its punctuation. A word is broken only if it is too long for any cell."""
    text = re.sub(rf"[._/:@#]+(?!(?<=\d\.)\d)|[^\s._/:@#]{{{LONGEST_WORD}}}", "\\g<0>\0", escape_controls(str(name)))
    parts = re.sub(r"\0(?=\s|$)", "", text).split("\0")
    return Markup("<wbr>").join(filter(None, parts))


def _span(scores: Iterable[ScoreValue]) -> tuple[float, float]:
    """Return the start and the length of the axis on which intervals are drawn."""
    ends = [end for score in scores for end in (score.low, score.value, score.high) if end is not None] or [0]
    return min(ends), max(ends) - min(ends) or 1
