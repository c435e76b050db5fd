"""A ranking as one self-contained page."""

from collections.abc import Iterator
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from kiteray.report import ranking_text
from kiteray.report.leader_plots import diagnostics_plot, layer_plot
from kiteray.report.ranking_plots import alignment_plot, cost_plot
from kiteray.report.snippets import loading_code, repeating_code, verify_call
from kiteray.results.diagnostics import Diagnostics, RunDiagnostics
from kiteray.results.ranking import RankingData, Row
from kiteray.scores.table import SCORES
from kiteray.text import chance, escape_controls


class Leader(NamedTuple):
    """One of the best rows, with its diagnostics and their plots."""

    row: Row
    diagnostics: Diagnostics
    plot: str
    by_layer: str | None


def ranking_page(ranking: RankingData, stored: RunDiagnostics | None, thumbnails: bool) -> str:
    """Render the report. Without the run's `stored` diagnostics, it has no plots of the leaders."""
    finalists, sort_by = ranking.finalists, ranking.sort_by
    ranked = [row for row in finalists if row.rank]
    names = ranking_text.measured_scores(ranking)
    dropped = groupby(ranking.ranking[len(finalists) :], lambda row: row.probe_size)
    return _template().render(
        run=ranking,
        verify_call=verify_call(ranking.run_id, ranking.target),
        names=names,
        dropped=[(size, list(rows)) for size, rows in dropped],
        span=_span(ranked, sort_by),
        cost_plot=ranked and cost_plot(ranked, sort_by),
        alignment_plot=alignment_plot(ranked),
        leaders=list(_leaders(ranking, stored)) if stored else [],
        classes=stored.names if stored else [],
        thumbnails=stored.thumbnails if stored and thumbnails else {},
        loading_code=ranked and loading_code(ranking),
        repeating_code=repeating_code(ranking),
    )


def _leaders(ranking: RankingData, stored: RunDiagnostics) -> Iterator[Leader]:
    for row in ranking.ranking:
        if diagnostics := stored.leaders.get(row.name):
            cuts = [each for each in ranking.ranking if each.model == row.model]
            yield Leader(row, diagnostics, diagnostics_plot(diagnostics, stored.names), layer_plot(cuts))


def _span(rows: list[Row], name: str) -> tuple[float, float]:
    """Return the start and the length of the axis on which the intervals are drawn."""
    scores = (row.scores[name] for row in rows)
    ends = [end for score in scores for end in (score.low, score.value, score.high) if end is not None] or [0]
    return min(ends), max(ends) - min(ends) or 1


@cache
def _template() -> Template:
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
    environment.filters |= {"chance": chance, "count": "{:,}".format}
    return environment.get_template("report.html", globals={"SCORES": SCORES, "text": ranking_text})
