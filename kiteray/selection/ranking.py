"""A ranking from its request to its stored result."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kiteray.data.sampling import Sample, draw_samples
from kiteray.errors import ModelError, abbreviate, unknown
from kiteray.execution.engine import Engine
from kiteray.execution.session import Session, run_in_session
from kiteray.models.names import ModelSource, parse_name
from kiteray.models.zoos import choose_models, choose_one
from kiteray.progress import Observer
from kiteray.report.ranking import NothingRanked, Ranking
from kiteray.results.ranking import LeftOut, Row, Work
from kiteray.results.target import TargetSummary
from kiteray.scores.ridge import probe_of_guessing
from kiteray.selection import ordering
from kiteray.selection.diagnostics import diagnose_leaders
from kiteray.selection.opening import announce_target, open_target
from kiteray.selection.recommendation import recommend
from kiteray.selection.scoring import Scoring
from kiteray.selection.stages import Deadline, StageLoop
from kiteray.settings import RankSettings
from kiteray.store.runs import Records, new_run_id, now
from kiteray.versions import versions


@dataclass(frozen=True)
class RankRequest:
    """A checked request with its samples drawn: all that is needed to rank, here or on another machine."""

    run_id: str
    settings: RankSettings
    sources: list[ModelSource]
    reference: ModelSource | None
    summary: TargetSummary
    samples: list[Sample]
    started: float = dataclasses.field(default_factory=lambda: Deadline.clock())
    as_submitted: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The submitter's values of the settings that a cluster replaces, for the record."""


def prepare(
    target: Any, models: Any, observer: Observer, settings: dict[str, Any], run_id: str | None = None
) -> RankRequest:
    """Check the settings, read the target and draw the samples."""
    started, chosen = Deadline.clock(), RankSettings.of(settings)
    sources = choose_models(models, chosen.zoo)
    chosen = _with_full_names(chosen, sources)
    reference = choose_one(chosen.reference_model) if chosen.reference_model else None
    opened = open_target(target, chosen)
    samples = draw_samples(opened, chosen.probe_size, range(chosen.seed, chosen.seed + chosen.seeds))
    summary = announce_target(opened, samples, observer)
    observer.plan("Models", abbreviate((source.name for source in sources), 8))
    return RankRequest(run_id or new_run_id(), chosen, sources, reference, summary, samples, started)


def execute(request: RankRequest, observer: Observer) -> Ranking:
    """Score the request's models, and store and return their ranking."""
    chosen, samples = request.settings, request.samples
    loop = StageLoop(Deadline(chosen.budget, request.started), observer)

    async def work(session: Session) -> tuple[Engine, Scoring, list[Row], dict[str, list[str]]]:
        engine = Engine(session, chosen, observer)
        scoring = Scoring(engine, loop, chosen, samples, request.summary.images)
        await scoring.run(request.sources, request.reference)
        results = scoring.results()
        ordered = ordering.in_order(results, chosen)
        (await diagnose_leaders(engine, request.run_id, ordered, samples[0], chosen)).save()
        leaders = {name: ordering.leaders(last, name) for last in results[:1] for name in chosen.scores}
        return engine, scoring, [each.row for each in ordered], leaders

    engine, scoring, rows, leaders = run_in_session(work)
    if not any(row.rank for row in rows):
        loop.errors |= {
            row.name: ModelError(f"no {chosen.sort_by}: {row.scores[chosen.sort_by].reason}") for row in rows
        }
        rows = []
    guessing = probe_of_guessing(samples[0].labels)
    ranking = Ranking(
        run_id=request.run_id,
        created=now(),
        sort_by=chosen.sort_by,
        recommendation=recommend(
            rows, chosen.sort_by, leaders, request.run_id, request.summary, guessing, scoring.unreached
        ),
        settings={
            "models": [source.name for source in request.sources],
            **chosen.model_dump(mode="json"),
            **request.as_submitted,
        },
        versions=versions(),
        target=request.summary,
        ranking=rows,
        leaders=leaders,
        failed=loop.failed,
        excluded=[LeftOut(model=name, reason=reason) for name, reason in scoring.excluded.items()],
        notes=[*scoring.notes, *_notes(rows, samples)],
        work=Work(
            images_forwarded=engine.images_forwarded,
            networks_loaded=engine.networks_loaded,
            seconds=round(loop.deadline.elapsed, 2),
        ),
    )
    Records().save(ranking.model_dump(mode="json"))
    if not rows:
        raise NothingRanked(ranking) from next(iter(loop.errors.values()), None)
    return ranking


def _with_full_names(settings: RankSettings, sources: Sequence[ModelSource]) -> RankSettings:
    names, sizes = [source.name for source in sources], {}
    for given, size in settings.source_images.items():
        name = given if given in names else parse_name(given).name
        if name not in names:
            raise unknown("model in source-images", name, names)
        sizes[name] = size
    return settings.model_copy(update={"source_images": sizes})


def _notes(rows: Sequence[Row], samples: Sequence[Sample]) -> Iterator[str]:
    if reason := ordering.why_no_intervals(samples):
        yield f"{reason.capitalize()}, so there are none."
    if small := sorted({size for row in rows if (size := row.twin_resolution) and size < row.resolution}):
        yield (
            f"Twins saw the images at {' or '.join(map(str, small))} px, which approximates ra; "
            "--twin-resolution full is the paper's."
        )
