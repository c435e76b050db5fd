"""The one flow from a request to its stored run: the ranking and then any search, under one deadline."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from threadpoolctl import threadpool_limits

from kiteray.errors import abbreviate
from kiteray.execution.engine import Engine
from kiteray.execution.session import run_in_session
from kiteray.execution.stages import Deadline, StageLoop
from kiteray.models.catalogue.entries import CatalogueEntry, catalogue
from kiteray.models.catalogue.licences import why_not_commercial
from kiteray.models.catalogue.names import ModelSource, parse_name
from kiteray.models.catalogue.zoos import LARGER_DEFAULTS, ZOOS, choose_models
from kiteray.pipeline.image_readers import worker_reader
from kiteray.pipeline.ranking import rank_models, work_of
from kiteray.pipeline.request import Request, draw_request, open_inputs
from kiteray.pipeline.run import InProcess, Ranking
from kiteray.pipeline.teaching import Teaching, with_teacher
from kiteray.pipeline.training import TrainRequest, train_shortlist
from kiteray.progress import Observer
from kiteray.ranking.ordering import ScoredRow
from kiteray.search.candidates import Shortlisted
from kiteray.search.shortlist import choose_shortlist, shortlisted
from kiteray.settings import CATALOGUE, RankSettings, VerifySettings
from kiteray.store.outputs import check_output
from kiteray.store.runs import Records
from kiteray.tasks import TASKS

CORE_SECONDS_FOR_LARGER_MODELS, CORE_SECONDS_FOR_ONE = 2 * 3600, 600


def run_on_target(
    target: Any,
    models: Any,
    settings: RankSettings,
    observer: Observer,
    save: str | os.PathLike[str] | None = None,
    teacher: Any = None,
    unlabelled: Any = None,
) -> Ranking:
    """Make a request and execute it, with its images on disk meanwhile."""
    inputs = open_inputs(target, models, settings)
    inputs = replace(inputs, teaching=Teaching.of(teacher, unlabelled, settings, inputs.target.task))
    if save:
        check_output(save, [".safetensors"], [source.path for source in with_teacher(inputs.sources, inputs.teaching)])
    with worker_reader(settings, observer) as reader:
        if settings.training:  # a ranking may be answered from the cache, with no worker
            reader.start_workers()
        # Starting Ray forks, which ends OpenBLAS's threads, and a call that is waiting for them then never returns.
        with threadpool_limits(1 if settings.training else None, "blas"):
            request = draw_request(inputs, observer, reader)
        run = execute(replace(request, save=save), observer)
    if run and run.verification:
        code = {each.name: each.name if each.module is None else each.module for each in inputs.sources if each.is_code}
        run._in_process = InProcess(code.get(run.best), target if run.target.in_memory else None)
    return run


def execute(request: Request, observer: Observer) -> Ranking:
    """Score the models, train and test the best if the request has a holdout, and store and return the run."""
    loop = StageLoop(Deadline(request.settings.budget, request.started), observer)
    return run_in_session(lambda session: _run(Engine(session, request.settings, observer), request, loop))


async def _run(engine: Engine, request: Request, loop: StageLoop) -> Ranking:
    holdout, settings, observer = request.holdout, request.settings.training, loop.observer
    if not (holdout and settings):
        return (await rank_models(engine, request, loop))[0]
    ranking, rows = await rank_models(engine, _with_larger_models(engine, request, settings, observer), loop)
    observer.plan("Leader", f"{ranking.ranking[0].name} by {ranking.sort_by}, before any training")
    shortlist = _shortlist(ranking, rows, settings.top)
    observer.plan("Shortlist", abbreviate((each.name for each in shortlist), 8))
    ranked = [shortlisted(each.row, each.source, ranking) for each in rows]
    training = TrainRequest(ranking, shortlist, ranked, holdout, settings, request.save)
    if teaching := request.teaching:
        teacher = teaching.teacher or _best_teacher(ranking, request.settings)
        training = replace(training, teaching=replace(teaching, teacher=teacher))
    loop = StageLoop(loop.deadline, observer)  # failures in scoring are the ranking's
    ranking.verification = await train_shortlist(engine, training, loop)
    ranking.recommendation, ranking.work = ranking.verification.verdict, work_of(engine, loop)
    Records().save(ranking.model_dump(mode="json"))
    return ranking


def _with_larger_models(engine: Engine, request: Request, settings: VerifySettings, observer: Observer) -> Request:
    """Add to the default models the larger ones if there is a GPU or time to train them, or else one of them."""
    layout = engine.executor.layout
    core_seconds = math.inf if layout.gpus else settings.budget * layout.actors * layout.cores
    names: Sequence[str] = ()
    if core_seconds >= CORE_SECONDS_FOR_LARGER_MODELS:
        names = LARGER_DEFAULTS
    elif core_seconds >= CORE_SECONDS_FOR_ONE and not request.settings.limits_cost:
        names = LARGER_DEFAULTS[:1] if TASKS[request.summary.task].has_linear_head else ()
    if not (request.has_default_models and names):
        return request
    larger = choose_models(names)
    observer.plan("Models", f"also {abbreviate(each.name for each in larger)}, since there is the time or a GPU")
    return replace(request, sources=[*request.sources, *larger])


def _shortlist(ranking: Ranking, rows: Sequence[ScoredRow], top: int) -> list[Shortlisted]:
    best_cuts: dict[str, ScoredRow] = {}
    for each in rows:
        if each.row.rank:
            best_cuts.setdefault(each.row.model, each)
    best = list(best_cuts.values())
    places = choose_shortlist([each.info for each in best], top)
    return [shortlisted(best[place].row, best[place].source, ranking) for place in places]


def _best_teacher(ranking: Ranking, settings: RankSettings) -> ModelSource:
    """Choose the most promising model that a limit has left out, or else that of the default zoo."""

    def is_allowed(entry: CatalogueEntry) -> bool:
        return settings.licence == "any" or not why_not_commercial(entry.licence)

    left_out = [each.model for each in ranking.excluded if CATALOGUE not in settings.zoo]
    for names in (left_out, ZOOS["default"]):
        if entries := [entry for name in names if (entry := catalogue().get(name)) and is_allowed(entry)]:
            return parse_name(max(entries, key=lambda entry: entry.promise).model)
    return parse_name(ZOOS["default"][0])
