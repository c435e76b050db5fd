"""A run as one self-contained page."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import PurePath
from typing import NamedTuple

from kiteray.report import leader_plots, mistakes, ranking_plots, ranking_text, snippets, training_plots
from kiteray.report.audit_text import in_a_list
from kiteray.report.next_steps import after_run, with_a_copy
from kiteray.report.reliability_text import shown_acceptance
from kiteray.report.search_text import layers_in_words
from kiteray.report.templates import template
from kiteray.report.trained_models import trained_rows
from kiteray.results.diagnostics import Diagnostics, RunDiagnostics
from kiteray.results.ranking import RankingData, Row
from kiteray.results.target import Skipped
from kiteray.scores.table import SCORES
from kiteray.tasks import METRICS, TASKS


class Leader(NamedTuple):
    """One of the best rows, with its diagnostics."""

    row: Row
    diagnostics: Diagnostics
    ks_by_layer: list[tuple[str, float]]
    """Empty for all but a model's best row."""


def ranking_page(ranking: RankingData, stored: RunDiagnostics | None, thumbnails: bool) -> str:
    """Render the report. Without the run's `stored` diagnostics, it has no plots of the leaders."""
    trained, rows = ranking.verification, ranking_plots.with_speeds(ranking.ranking)
    finalists = rows[: len(ranking.finalists)]
    dropped = groupby(rows[len(finalists) :], lambda row: row.probe_size)
    return template("report.html").render(
        run=ranking,
        trained=trained,
        steps=after_run(ranking),
        trained_rows=trained_rows(ranking, rows),
        colleagues_steps=with_a_copy(trained, bool(ranking.settings.get("max_size"))) if trained else [],
        shown=stored.shown if stored and thumbnails and trained and stored.shown_for == trained.key else [],
        acceptance=shown_acceptance(trained.reliability) if trained else [],
        file_name=lambda path: PurePath(path).name,
        failed=ranking.failed + (trained.failed if trained else []),
        skipped=_skipped(ranking),
        rows=rows,
        finalists=finalists,
        dropped=[(size, list(own)) for size, own in dropped],
        names=ranking_text.shown_scores(ranking),
        leaders=list(_leaders(ranking, stored)) if stored else [],
        classes=stored.names if stored else [],
        drawn_labels=stored.labels if stored and thumbnails else [],
        scored=TASKS[ranking.target.task].region_noun,
        paths=stored.paths if stored else {},
        thumbnails=stored.thumbnails if stored and thumbnails else {},
        layers_in_words=layers_in_words,
        METRICS=METRICS,
        in_a_list=in_a_list,
        SCORES=SCORES,
        leader_plots=leader_plots,
        mistakes=mistakes,
        ranking_plots=ranking_plots,
        snippets=snippets,
        text=ranking_text,
        training_plots=training_plots,
        zip=zip,
    )


def _skipped(ranking: RankingData) -> list[Skipped]:
    """List the files that scoring or training skipped. Training opens more of them."""
    later = ranking.verification and ranking.verification.target
    both = ranking.target.skipped + (later.skipped if later else [])
    return list({(each.path, each.reason): each for each in both}.values())


def _leaders(ranking: RankingData, stored: RunDiagnostics) -> Iterator[Leader]:
    shown: set[str] = set()
    for row in ranking.ranking:
        if diagnostics := stored.leaders.get(row.name):
            cuts = [each for each in ranking.ranking if (each.model, each.probe_size) == (row.model, row.probe_size)]
            yield Leader(row, diagnostics, [] if row.model in shown else _ks_by_layer(cuts))
            shown.add(row.model)


def _ks_by_layer(cuts: Sequence[Row]) -> list[tuple[str, float]]:
    """List the KS of one model's cuts from input to output, or nothing if fewer than two have it."""
    in_order = sorted(cuts, key=lambda row: (row.parameters, row.layer is None))
    scores = ((row.layer or "whole network", row.scores.get("ks")) for row in in_order)
    found = [(layer, score.value) for layer, score in scores if score and score.value is not None]
    return found if len(found) > 1 else []
