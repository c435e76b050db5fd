"""A selection from its request to its saved winner: scoring, heads, trials and the test, under one deadline."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kiteray.data.holding_out import draw_holdout
from kiteray.data.holdout import Holdout
from kiteray.data.parts import MOST_HELD_OUT
from kiteray.data.reading import Keep
from kiteray.data.sampling import Sample
from kiteray.data.target import Target
from kiteray.errors import abbreviate
from kiteray.execution.engine import Engine
from kiteray.execution.session import run_in_session
from kiteray.progress import Observer
from kiteray.report.files import check_output
from kiteray.report.ranking import Ranking
from kiteray.results.target import TargetSummary
from kiteray.search.budget import ROUNDS
from kiteray.pipeline.drawers import Drawer, worker_drawer
from kiteray.search.finetuning import FineTuning
from kiteray.ranking.ordering import ScoredRow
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
from kiteray.ranking.scoring import KEPT_FOR_TRAINING
from kiteray.search.select_plan import CLOSING_SECONDS, LEAST_HEAD_IMAGES, SelectPlan, decoding_seconds
from kiteray.search.shortlist import choose_shortlist
from kiteray.execution.stages import Deadline, Stage, StageLoop
from kiteray.search.trials import Candidate, Trial
from kiteray.pipeline.verification import conclude, nothing_trained, save_winner
from kiteray.settings import SelectSettings
from kiteray.store.location import Location
from kiteray.store.runs import Records
from kiteray.text import duration

READING_SHARE, MOST_JUDGING_SHARE = 0.1, 0.1  # of the budget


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
    images = chosen.max_images + 2 * MOST_HELD_OUT + images_in_samples(chosen)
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
    ranking, rows = await rank_models(engine, request.ranking, loop)
    loop.observer.plan("Leader", f"{ranking.ranking[0].name} by {ranking.sort_by}, before any training")
    deadline = loop.deadline.sooner(_judging_seconds(request, len(rows)))
    loop = StageLoop(deadline, loop.observer)  # failures in scoring are the ranking's
    tuning = await _plan(engine, request, loop, rows).train()
    tested, file = await _test_and_save(tuning, ranking.run_id, request.save)
    ranking.verification = await conclude(tuning, ranking, tested, file, judges_ranking=False)
    ranking.recommendation, ranking.work = ranking.verification.verdict, work_of(engine, loop)
    Records().save(ranking.model_dump(mode="json"))
    return ranking


def _judging_seconds(request: SelectRequest, models: int) -> float:
    """Estimate the time that the models' intervals will take after the last test."""
    holdout, budget = request.holdout, request.settings.budget
    judging = min(models, request.settings.top) * len(holdout.test) * holdout.task.judging_seconds
    return min(judging, MOST_JUDGING_SHARE * budget)


def _draw(settings: SelectSettings, target: Target, keep: Keep) -> tuple[Holdout, list[Sample], TargetSummary]:
    """Split the target, read no more of it than a small share of the budget allows, and draw the samples."""
    list(target.read(target.usable()[:: max(1, len(target.usable()) // 16)]))  # a few images tell their size
    affordable = int(READING_SHARE * settings.budget / decoding_seconds(target.summary(0)))
    training, held_out = (max(LEAST_HEAD_IMAGES, affordable * sixths // 6) for sixths in (4, 1))
    most_training, most_held_out = min(settings.max_images, training), min(MOST_HELD_OUT, held_out)
    holdout = draw_holdout(target, (), most_training, settings.seed, settings.metric, most_held_out, keep)
    return holdout, *draw_for_ranking(settings, target, keep, holdout.test_split)


def _stages_in_words(settings: SelectSettings, models: int) -> str:
    scoring, top = duration((1 - KEPT_FOR_TRAINING[-1]) * settings.budget), min(settings.top, models)
    rounds = "" if settings.method == "linear" else f"fine-tune in {ROUNDS} rounds, "
    return (
        f"Score {models:,} model{'s' * (models > 1)} for up to about {scoring}, fit heads to {top} of them, {rounds}"
        f"then test and save the winner; {duration(settings.budget)} at most, downloads aside."
    )


def _plan(engine: Engine, request: SelectRequest, loop: StageLoop, rows: Sequence[ScoredRow]) -> SelectPlan:
    best_cuts: dict[str, ScoredRow] = {}
    for each in rows:
        if each.row.rank:
            best_cuts.setdefault(each.row.model, each)
    ranked = list(best_cuts.values())
    places, cheap_cnn = choose_shortlist([each.info for each in ranked], request.settings.top)
    candidates = {place: Candidate(ranked[place].row, ranked[place].source) for place in places}
    loop.observer.plan("Shortlist", abbreviate((each.name for each in candidates.values()), 8))
    infos = {candidate: ranked[place].info for place, candidate in candidates.items()}
    cnn = None if cheap_cnn is None else candidates[cheap_cnn]
    return SelectPlan(engine, loop, request.settings, request.holdout, infos, cnn)


async def _test_and_save(
    tuning: FineTuning, run_id: str, save: str | os.PathLike[str] | None
) -> tuple[dict[Trial, np.ndarray], Location]:
    """Test and save the winner whatever the time, and then test the others for as long as the time allows."""
    loop, runner, losers = tuning.loop, tuning.runner, tuning.standings
    tested: dict[Trial, np.ndarray] = {}
    while not tested:
        if not losers:
            raise nothing_trained(loop)
        tested = await loop.complete(Stage("Testing", lambda trial, _: runner.test(trial)), [losers.pop(0)])
    file = await save_winner(next(iter(tested)), tuning, run_id, save)
    testing = Stage[Trial, np.ndarray]("Testing", lambda trial, _: runner.test(trial))
    await loop.run([testing], losers, CLOSING_SECONDS)
    losers = tuning.not_failed(losers)
    if untested := [trial for trial in losers if trial.ends and trial not in testing.results]:
        names = abbreviate(trial.name for trial in untested)
        tuning.notes.append(f"There was no time to test {names} after fine-tuning, so the head alone is shown.")
    for trial in losers:
        if trial in testing.results:
            tested[trial] = testing.results[trial]
        else:
            runner.discard(trial)
            tested[Trial(trial.candidate)] = await runner.test(Trial(trial.candidate))
    return tested, file
