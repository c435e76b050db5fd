"""A ranking from its request to its stored result."""

import dataclasses
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from kiteray.data.listing import Entry
from kiteray.data.sampling import DEFAULT_SIZE, Sample, draw_samples
from kiteray.data.sources.readable import Keep
from kiteray.data.target import Target
from kiteray.errors import ModelError, abbreviate, unknown
from kiteray.execution.engine import Engine
from kiteray.execution.session import run_in_session
from kiteray.execution.stages import Deadline, StageLoop
from kiteray.keys import key_of
from kiteray.models.catalogue.names import ModelSource, parse_name
from kiteray.models.catalogue.zoos import choose_models, choose_one
from kiteray.pipeline.image_readers import Drawer, worker_drawer
from kiteray.pipeline.opening import announce_samples, open_target
from kiteray.progress import Observer
from kiteray.ranking import ordering
from kiteray.ranking.diagnostics import diagnose_leaders, draw_labels
from kiteray.ranking.ordering import ScoredRow
from kiteray.ranking.recommendation import recommend
from kiteray.ranking.scorer import options_for
from kiteray.ranking.scoring import Scoring
from kiteray.ranking.trade_off import trade_off
from kiteray.report.ranking import NothingRanked, Ranking
from kiteray.results.diagnostics import DrawnLabel
from kiteray.results.ranking import Row, Work
from kiteray.results.target import TargetSummary
from kiteray.results.values import LeftOut
from kiteray.scores.ridge import probe_of_guessing
from kiteray.settings import RankSettings, SelectSettings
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
    paths: dict[str, str] = dataclasses.field(default_factory=dict)
    drawn_labels: list[DrawnLabel] = dataclasses.field(default_factory=list)
    has_default_models: bool = False


@dataclass(frozen=True)
class Inputs:
    """A request's checked settings, its models and its opened target."""

    started: float
    settings: RankSettings
    sources: list[ModelSource]
    reference: ModelSource | None
    target: Target
    paths: dict[str, str]
    has_default_models: bool


def prepare(
    target: Any, models: Any, observer: Observer, settings: dict[str, Any], drawer: Drawer | None = None
) -> RankRequest:
    """Check the settings, read the target and draw the samples."""
    return draw_request(open_inputs(target, models, RankSettings.of(settings)), observer, drawer or Drawer())


def open_inputs(target: Any, models: Any, settings: RankSettings) -> Inputs:
    started, sources = Deadline.clock(), choose_models(models, settings.zoo)
    settings = _with_full_names(settings, sources)
    reference = choose_one(settings.reference_model) if settings.reference_model else None
    opened = open_target(target, settings)
    opened.task.find_metric(settings.metric)
    settings = settings.for_task(opened.task)
    named = (each for each in (target, settings.labels, settings.image_root) if isinstance(each, str | Path))
    paths = {
        str(name): str(Path(name).resolve()) for name in named if not Path(name).is_absolute() and Path(name).exists()
    }
    paths |= {source.name: source.path for source in sources if source.path and not source.is_code}
    return Inputs(started, settings, sources, reference, opened, paths, models is None and not settings.zoo)


def draw_request(inputs: Inputs, observer: Observer, drawer: Drawer, run_id: str | None = None) -> RankRequest:
    """Draw the samples, and announce the target and the models."""
    settings, target = inputs.settings, inputs.target
    entries, draw = target.listing.entries, partial(draw_for_ranking, settings)
    known = len(entries), [entry.draw_key for entry in entries[:1]], target.split, settings.probe_size
    keys = [key_of("drawn", *known, seed) for seed in settings.sample_seeds]
    return announce_request(inputs, *drawer.draw(draw, target, images_in_samples(settings), keys), observer, run_id)


def draw_for_ranking(
    settings: RankSettings, target: Target, keep: Keep, avoided: Collection[Entry] = ()
) -> tuple[list[Sample], TargetSummary]:
    """Draw a sample for each seed, with none of the `avoided` images, and sum up the target as reading has shown it."""
    samples = draw_samples(target, settings.probe_size, settings.sample_seeds, avoided, keep)
    return samples, target.summary(len(samples[0]))


def images_in_samples(settings: RankSettings) -> int:
    return sys.maxsize if settings.probe_size == "all" else (settings.probe_size or DEFAULT_SIZE) * settings.seeds


def announce_request(
    inputs: Inputs, samples: list[Sample], summary: TargetSummary, observer: Observer, run_id: str | None
) -> RankRequest:
    settings, sources = inputs.settings.rendered(summary.rendering), inputs.sources
    announce_samples(summary, samples, observer)
    observer.plan("Models", abbreviate((source.name for source in sources), 8))
    run_id = run_id or new_run_id()
    return RankRequest(
        run_id,
        settings,
        sources,
        inputs.reference,
        summary,
        samples,
        inputs.started,
        paths=inputs.paths,
        drawn_labels=draw_labels(samples[0], settings),
        has_default_models=inputs.has_default_models,
    )


def rank_target(target: Any, models: Any, observer: Observer, settings: dict[str, Any]) -> Ranking:
    """Prepare a request and execute it, with the sample's images on disk meanwhile."""
    inputs = open_inputs(target, models, RankSettings.of(settings))
    with worker_drawer(inputs.settings, observer) as drawer:
        return execute(draw_request(inputs, observer, drawer), observer)


def execute(request: RankRequest, observer: Observer) -> Ranking:
    """Score the request's models, and store and return their ranking."""
    loop = StageLoop(Deadline(request.settings.budget, request.started), observer)
    return run_in_session(lambda current: rank_models(Engine(current, request.settings, observer), request, loop))[0]


async def rank_models(engine: Engine, request: RankRequest, loop: StageLoop) -> tuple[Ranking, list[ScoredRow]]:
    """Score the models and store the run. Return it, and its rows with their models."""
    chosen, samples, is_select = request.settings, request.samples, isinstance(request.settings, SelectSettings)
    scoring = Scoring(engine, loop, chosen, samples, request.summary, before_training=is_select)
    await scoring.run(request.sources, request.reference)
    results = scoring.results()
    ordered = ordering.in_order(results, chosen)
    diagnostics = await diagnose_leaders(engine, request.run_id, ordered, samples[0], chosen)
    diagnostics.model_copy(update={"labels": request.drawn_labels}).save()
    rows = [each.row for each in ordered]
    for row in rows:
        row.latency_ms = scoring.limits.latencies.get(row.model)
        if row.probe_size < rows[0].probe_size:
            row.leader_score = scoring.earlier_score(ordered[0], row.probe_size)
    if not any(row.rank for row in rows):
        loop.errors |= {
            row.name: ModelError(f"no {chosen.sort_by}: {row.scores[chosen.sort_by].reason}") for row in rows
        }
        rows = []
    alternatives, alternative = trade_off([row for row in rows if row.tier == 1], rows) if rows else (None, "")
    ranking = Ranking(
        run_id=request.run_id,
        created=now(),
        command="select" if is_select else "rank",
        sort_by=chosen.sort_by,
        recommendation=_advice(request, scoring, rows, alternative),
        settings={
            "models": [source.name for source in request.sources],
            **chosen.model_dump(mode="json"),
            **request.as_submitted,
        },
        versions=versions(),
        target=request.summary,
        ranking=rows,
        leaders={name: ordering.leaders(last, name) for last in results[:1] for name in chosen.scores},
        trade_off=alternatives,
        failed=loop.failed,
        excluded=[
            LeftOut(model=name, reason=why) for name, why in (scoring.limits.reasons | scoring.unreached).items()
        ],
        notes=[*scoring.notes, *_notes(rows, samples)],
        work=work_of(engine, loop),
        paths=request.paths,
    )
    Records().save(ranking.model_dump(mode="json"))
    if not rows:
        raise NothingRanked(ranking) from next(iter(loop.errors.values()), None)
    return ranking, ordered


def work_of(engine: Engine, loop: StageLoop) -> Work:
    seconds = round(loop.deadline.elapsed, 2)
    return Work(images_forwarded=engine.images_forwarded, networks_loaded=engine.networks_loaded, seconds=seconds)


def _advice(request: RankRequest, scoring: Scoring, rows: Sequence[Row], alternative: str) -> str:
    if not rows:
        if scoring.unreached:
            return "The time ran out before any model was scored; give a larger --budget."
        return scoring.limits.closest() if scoring.limits.reasons else "No model could be ranked."
    if isinstance(request.settings, SelectSettings):  # the verdict replaces this
        return "This selection has not finished. If it is no longer running, repeat its command to resume it."
    settings, sample, target = request.settings, request.samples[0], request.summary
    guessing = probe_of_guessing(sample.labels, options_for(sample, settings, target.classes))
    return recommend(rows, settings.sort_by, alternative, request.run_id, target, guessing, list(scoring.unreached))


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
