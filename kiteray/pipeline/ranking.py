"""The first half of the flow: from a request to its stored ranking."""

from collections.abc import Sequence

from kiteray.errors import ModelError
from kiteray.execution.engine import Engine
from kiteray.execution.stages import StageLoop
from kiteray.pipeline.request import Request
from kiteray.pipeline.run import NothingRanked, Ranking
from kiteray.ranking import ordering
from kiteray.ranking.diagnostics import diagnose_leaders
from kiteray.ranking.ordering import ScoredRow
from kiteray.ranking.scorer import options_for
from kiteray.ranking.scoring import Scoring
from kiteray.ranking.trade_off import trade_off
from kiteray.report.recommendation import OUT_OF_TIME, UNFINISHED, ranking_notes, recommend
from kiteray.results.ranking import Alternatives, Row, WorkDone
from kiteray.results.values import LeftOut
from kiteray.scores.ridge import probe_of_guessing
from kiteray.settings import CATALOGUE
from kiteray.store.runs import Records, now
from kiteray.versions import versions


async def rank_models(engine: Engine, request: Request, loop: StageLoop) -> tuple[Ranking, list[ScoredRow]]:
    """Score the models and store the run. Return it, and its rows with their models."""
    chosen, samples = request.settings, request.samples
    scoring = Scoring(engine, loop, chosen, samples, request.summary, before_training=bool(request.holdout))
    await scoring.run(request.sources, request.reference)
    results = scoring.results()
    ordered = ordering.in_order(results, chosen)
    diagnostics = await diagnose_leaders(engine, request.run_id, ordered, samples[0], chosen)
    diagnostics.model_copy(update={"labels": request.drawn_labels}).save()
    rows = [each.row for each in ordered]
    for row in rows:
        row.latency_ms = scoring.limits.latencies.get(row.model)
        if row.probe_size < rows[0].probe_size:
            row.leader_score = scoring.earlier_score(ordered[0], row.probe_size, chosen.sort_by)
            row.leader_probe = scoring.earlier_score(ordered[0], row.probe_size, "probe")
    if not any(row.rank for row in rows):
        loop.errors |= {
            row.name: ModelError(f"no {chosen.sort_by}: {row.scores[chosen.sort_by].reason}") for row in rows
        }
        rows = []
    alternatives = trade_off([row for row in rows if row.tier == 1], rows) if rows else None
    ranking = Ranking(
        run_id=request.run_id,
        created=now(),
        command=chosen.command,
        sort_by=chosen.sort_by,
        recommendation=_advice(request, scoring, rows, alternatives),
        settings={
            "models": [source.name for source in scoring.sources],
            **chosen.model_dump(mode="json"),
            **request.as_submitted,
        },
        versions=versions(),
        target=request.summary,
        ranking=rows,
        leaders={name: ordering.leaders(last, name) for last in results[:1] for name in chosen.scores},
        trade_off=alternatives.names if alternatives else None,
        failed=loop.failed,
        excluded=[
            LeftOut(model=name, reason=why)
            for name, why in (scoring.limits.reasons | scoring.unreached | scoring.unavailable).items()
        ],
        notes=[*scoring.notes, *ranking_notes(rows, ordering.why_no_intervals(samples))],
        work=work_of(engine, loop),
        paths=request.paths,
    )
    Records().save(ranking.model_dump(mode="json"))
    if not rows:
        raise NothingRanked(ranking) from next(iter(loop.errors.values()), None)
    return ranking, ordered


def work_of(engine: Engine, loop: StageLoop) -> WorkDone:
    seconds = round(loop.deadline.elapsed, 2)
    return WorkDone(images_forwarded=engine.images_forwarded, networks_loaded=engine.networks_loaded, seconds=seconds)


def _advice(request: Request, scoring: Scoring, rows: Sequence[Row], alternatives: Alternatives | None) -> str:
    if not alternatives:
        if scoring.unreached:
            return OUT_OF_TIME
        if CATALOGUE in request.settings.zoo and not scoring.sources:
            return "No checkpoint of the catalogue " + (
                "can be had." if scoring.unavailable else "is within the limits."
            )
        return scoring.limits.closest() if scoring.limits.reasons else "No model could be ranked."
    if request.holdout:  # the verdict replaces this
        return UNFINISHED
    settings, sample, target = request.settings, request.samples[0], request.summary
    guessing = probe_of_guessing(sample.labels, options_for(sample, settings, target.classes))
    return recommend(rows, settings.sort_by, alternatives, target, guessing, list(scoring.unreached))
