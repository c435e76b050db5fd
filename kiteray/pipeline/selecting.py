"""A selection from its request to its stored run: the ranking and then the search, under one deadline."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kiteray.data.holdout import Holdout
from kiteray.data.sampling import Sample
from kiteray.data.sources.readable import Keep
from kiteray.data.target import Target
from kiteray.errors import abbreviate
from kiteray.execution.engine import Engine
from kiteray.execution.session import run_in_session
from kiteray.execution.stages import Deadline, StageLoop
from kiteray.models.catalogue.zoos import LARGER_DEFAULTS, choose_models
from kiteray.pipeline.budgeted_holdout import draw_within_budget, most_read
from kiteray.pipeline.image_readers import Drawer, worker_drawer
from kiteray.pipeline.ranking import (
    Inputs,
    RankRequest,
    announce_request,
    draw_for_ranking,
    images_in_samples,
    open_inputs,
    rank_models,
    work_of,
)
from kiteray.pipeline.training import TrainRequest, train_shortlist
from kiteray.progress import Observer
from kiteray.ranking.ordering import ScoredRow
from kiteray.report.ranking import Ranking
from kiteray.results.target import TargetSummary
from kiteray.search.shortlist import choose_shortlist, shortlisted
from kiteray.settings import SelectSettings
from kiteray.store.outputs import check_output
from kiteray.store.runs import Records
from kiteray.text import duration

CORE_SECONDS_FOR_LARGER_MODELS = 2 * 3600


@dataclass(frozen=True)
class SelectRequest:
    """A checked request with its samples and its holdout drawn."""

    ranking: RankRequest
    settings: SelectSettings
    holdout: Holdout
    save: str | os.PathLike[str] | None = None


def prepare_selection(
    target: Any, models: Any, observer: Observer, settings: dict[str, Any], drawer: Drawer | None = None
) -> SelectRequest:
    """Check the settings, open the target, and draw its holdout and its samples."""
    chosen = SelectSettings.of(settings)
    return draw_selection(open_inputs(target, models, chosen), chosen, observer, drawer or Drawer())


def select_for_target(
    target: Any, models: Any, observer: Observer, settings: dict[str, Any], save: str | os.PathLike[str] | None
) -> Ranking:
    """Prepare a selection and execute it, with its images on disk meanwhile."""
    chosen = SelectSettings.of(settings)
    inputs = open_inputs(target, models, chosen)
    if save:
        check_output(save, [".safetensors"], [source.path for source in inputs.sources])
    with worker_drawer(chosen, observer) as drawer:
        return execute_selection(replace(draw_selection(inputs, chosen, observer, drawer), save=save), observer)


def draw_selection(
    inputs: Inputs, chosen: SelectSettings, observer: Observer, drawer: Drawer, run_id: str | None = None
) -> SelectRequest:
    """Split the target, draw the samples from outside its test split, and announce the plan."""
    chosen = chosen.for_task(inputs.target.task)
    images = most_read(chosen) + images_in_samples(chosen)
    holdout, samples, summary = drawer.draw(partial(_draw, chosen), inputs.target, images)
    request = announce_request(inputs, samples, summary, observer, run_id)
    holdout.summary = summary
    observer.plan("Images", str(holdout))
    observer.plan("Plan", _stages_in_words(chosen, len(inputs.sources)))
    return SelectRequest(request, chosen.rendered(summary.rendering), holdout)


def execute_selection(request: SelectRequest, observer: Observer) -> Ranking:
    """Score, train and test within the budget, save the winner, and store and return the run."""
    loop = StageLoop(Deadline(request.settings.budget, request.ranking.started), observer)
    return run_in_session(lambda session: _select(Engine(session, request.settings, observer), request, loop))


async def _select(engine: Engine, request: SelectRequest, loop: StageLoop) -> Ranking:
    ranking, rows = await rank_models(engine, _with_larger_models(engine, request, loop.observer), loop)
    loop.observer.plan("Leader", f"{ranking.ranking[0].name} by {ranking.sort_by}, before any training")
    training = _train_request(request, ranking, rows)
    loop.observer.plan("Shortlist", abbreviate((each.name for each in training.shortlist), 8))
    loop = StageLoop(loop.deadline, loop.observer)  # failures in scoring are the ranking's
    ranking.verification = await train_shortlist(engine, training, loop)
    ranking.recommendation, ranking.work = ranking.verification.verdict, work_of(engine, loop)
    Records().save(ranking.model_dump(mode="json"))
    return ranking


def _with_larger_models(engine: Engine, request: SelectRequest, observer: Observer) -> RankRequest:
    """Add to the default models the larger ones, if there is a GPU or time to train them."""
    ranking = request.ranking
    if not ranking.has_default_models:
        return ranking
    layout = engine.executor.layout
    if not layout.gpus and request.settings.budget * layout.actors * layout.cores < CORE_SECONDS_FOR_LARGER_MODELS:
        return ranking
    larger = choose_models(LARGER_DEFAULTS)
    observer.plan("Models", f"also {abbreviate(each.name for each in larger)}, since there is the time or a GPU")
    return replace(ranking, sources=[*ranking.sources, *larger])


def _draw(settings: SelectSettings, target: Target, keep: Keep) -> tuple[Holdout, list[Sample], TargetSummary]:
    holdout = draw_within_budget(target, (), settings, keep)
    return holdout, *draw_for_ranking(settings, target, keep, holdout.test_split)


def _stages_in_words(settings: SelectSettings, models: int) -> str:
    search = "fit heads to" if settings.method == "linear" else "search for the best way to train"
    return (
        f"Score {models:,} model{'s' * (models > 1)}, {search} the most promising, then save and test the winner; "
        f"{duration(settings.budget)} at most, downloads aside."
    )


def _train_request(request: SelectRequest, ranking: Ranking, rows: Sequence[ScoredRow]) -> TrainRequest:
    best_cuts: dict[str, ScoredRow] = {}
    for each in rows:
        if each.row.rank:
            best_cuts.setdefault(each.row.model, each)
    best = list(best_cuts.values())
    places = choose_shortlist([each.info for each in best], request.settings.top)
    shortlist = [shortlisted(best[place].row, best[place].source, ranking) for place in places]
    ranked = [shortlisted(each.row, each.source, ranking) for each in rows]
    return TrainRequest(ranking, shortlist, ranked, request.holdout, request.settings, request.save)
