"""A verification from its shortlist to its saved winner."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from kiteray.data.holdout import Holdout
from kiteray.errors import ModelError
from kiteray.execution.engine import Engine
from kiteray.models.names import ModelSource
from kiteray.report.ranking import Ranking
from kiteray.report.snippets import export_call, verify_call
from kiteray.report.verification import Verification
from kiteray.results.ranking import RankingData
from kiteray.results.values import ScoreValue
from kiteray.results.verification import CLASSIFIER_FORMAT, FinetuneResult
from kiteray.pipeline import breakdown
from kiteray.pipeline.data_checks import without_easy_images
from kiteray.search.finetuning import FineTuning
from kiteray.search.map_trials import open_runner
from kiteray.execution.stages import Stage, StageLoop
from kiteray.ranking.trade_off import in_words, trade_off
from kiteray.search.trials import Candidate, Trial, TrialRunner
from kiteray.pipeline.verdict import compare_with_rivals, judge_ranking, name_the_winner, recall_better_winner
from kiteray.search.verify_plan import train_to_plan
from kiteray.settings import VerifySettings
from kiteray.store.home import data_folder
from kiteray.store.location import Location
from kiteray.store.runs import Records
from kiteray.tasks.base import Metrics
from kiteray.versions import versions


async def verify_shortlist(
    engine: Engine,
    ranking: RankingData,
    shortlist: Sequence[Candidate],
    holdout: Holdout,
    settings: VerifySettings,
    save: str | os.PathLike[str] | None,
    loop: StageLoop,
) -> Verification:
    """Fine-tune the shortlist, test each model once, and save the winner."""
    runner = open_runner(engine, holdout)
    loaded = list(await loop.complete(Stage("Loading", runner.load), shortlist))
    cheapest_first = sorted(loaded, key=lambda candidate: runner.infos[candidate].gflops)
    holdout = await without_easy_images(runner, cheapest_first, loop, settings.seed)
    tuning = FineTuning(open_runner(engine, holdout, infos=runner.infos), loop, settings)
    chosen = await train_to_plan(tuning, tuning.not_failed(loaded))
    # The test images are first looked at here, when every choice has been made.
    testing = Stage[Trial, np.ndarray]("Testing", lambda trial, _: tuning.runner.test(trial))
    tested = await loop.complete(testing, chosen)
    if not tested:
        raise nothing_trained(loop)
    file = await save_winner(next(iter(tested)), tuning, ranking.run_id, save)
    return await conclude(tuning, ranking, tested, file, judges_ranking=True)


def nothing_trained(loop: StageLoop) -> ModelError:
    error = ModelError(
        "no model could be trained" + "".join(f"\n  {each.model}: {each.reason}" for each in loop.failed)
    )
    error.__cause__ = next(iter(loop.errors.values()), None)
    return error


async def save_winner(winner: Trial, tuning: FineTuning, run_id: str, save: str | os.PathLike[str] | None) -> Location:
    runner = tuning.runner
    file = Location.of(save) if save else data_folder() / f"winners/{run_id}-{runner.key(winner)[:6]}.safetensors"
    file.write(await runner.export(winner, _about(winner.candidate, runner, run_id, tuning.settings)))
    return file


async def conclude(
    tuning: FineTuning, ranking: RankingData, tested: dict[Trial, np.ndarray], file: Location, judges_ranking: bool
) -> Verification:
    """Make the result from each model's outputs for the test images, the winner's first."""
    runner, loop, holdout = tuning.runner, tuning.loop, tuning.runner.holdout
    winner, *losers = tested
    for trial in losers:
        runner.discard(trial)
    results = [await _result(trial, tuning.validation(trial), tested, runner) for trial in tested]
    leads = {
        row.name: holdout.task.lead(tested[winner], tested[trial], holdout.test.labels, holdout.test.groups)
        for row, trial in zip(results[1:], losers, strict=True)
    }
    ahead = [row for row in results[1:] if leads[row.name].high < 0]
    tied = [row for row in results[1:] if leads[row.name].low <= 0 <= leads[row.name].high]
    rows = {trial.name: trial.candidate.row for trial in tested}
    alternatives, alternative = trade_off([rows[each.name] for each in (results[0], *tied)], ranking.ranking)
    outcome, judgement = judge_ranking(results, holdout.task)
    if judges_ranking:
        sentences = [judgement, compare_with_rivals(tied, [], 0)]
    else:
        sentences = [name_the_winner(results[0], holdout.task), compare_with_rivals(tied, ahead, len(losers))]
    sentences += [alternative, recall_better_winner(ranking, results, holdout.task)]
    sentences.append(f"To ship {in_words(results[0])}, run `{export_call(str(file))}`.")
    cheaper = rows[alternatives.smallest if alternatives.fastest == winner.name else alternatives.fastest]
    if cheaper.name != winner.name and not cheaper.model.startswith("module:"):
        sentences.append(f"For {cheaper.model}, run `{verify_call(ranking.run_id, ranking.target, cheaper.model)}`.")
    return Verification(
        run_id=ranking.run_id,
        task=holdout.task.name,
        metric=holdout.task.metric.name,
        target=holdout.summary,
        outcome=outcome,
        verdict=" ".join(filter(None, sentences)),
        settings=tuning.settings.model_dump(mode="json", include=set(VerifySettings.model_fields)),
        versions=versions(),
        images=dict(zip(("training", "validation", "test"), map(len, holdout.parts), strict=True)),
        results=results,
        trials=tuning.trial_results(),
        trade_off=alternatives,
        per_class=breakdown.per_class(holdout, tested[winner]),
        confusion_matrix=breakdown.confusion_matrix(holdout, tested[winner]),
        predictions=breakdown.predictions(holdout, tested[winner]),
        failed=loop.failed,
        notes=[*holdout.notes, *holdout.caveats(), *tuning.notes],
        saved=str(file),
        usage=_usage(file, winner.candidate.source),
        steps=runner.steps_taken,
        seconds=round(loop.deadline.elapsed, 2),
    )


def store_verification(verification: Verification) -> None:
    """Add a verification to its run, if that is stored here. One that it does not merely repeat is kept too."""
    records = Records()
    if verification.run_id not in records.ids():
        return
    run = records.read(records.location(verification.run_id), Ranking)
    if (earlier := run.verification) and (earlier.saved, earlier.results) != (verification.saved, verification.results):
        run.earlier_verifications.append(earlier)
    run.verification = verification
    records.save(run.model_dump(mode="json"))


async def _result(
    trial: Trial, validation: Metrics, tested: dict[Trial, np.ndarray], runner: TrialRunner
) -> FinetuneResult:
    task, test, recipe = runner.holdout.task, runner.holdout.test, trial.schedule and trial.schedule.recipe
    first_pick = min(tested, key=lambda each: each.candidate.row.rank or np.inf)
    lead = None if trial is first_pick else task.lead(tested[trial], tested[first_pick], test.labels, test.groups)
    return FinetuneResult(
        **trial.candidate.row.model_dump(include={"model", "layer", "rank"}),
        recipe=recipe.name if recipe else None,
        learning_rate=recipe.learning_rate if recipe else None,
        epochs=runner.holdout.epochs(trial.steps),
        validation_accuracy=task.metric.sign * validation.value,
        validation_loss=-validation.log_likelihood,
        test_accuracy=ScoreValue(**task.interval(tested[trial], test.labels, test.groups)._asdict()),
        lead=ScoreValue(**lead._asdict()) if lead else None,
        head_test_accuracy=task.measure(await runner.test(Trial(trial.candidate)), test.labels),
    )


def _about(winner: Candidate, runner: TrialRunner, run_id: str, settings: VerifySettings) -> dict[str, Any]:
    source, holdout = winner.source, runner.holdout
    return {
        "format": CLASSIFIER_FORMAT,
        "run_id": run_id,
        "model": source.name,
        "folder": source.path if source.loader == "hf" else None,  # it holds the architecture
        "licence": runner.infos[winner].licence,
        "layer": winner.row.layer,
        "task": holdout.task.name,
        "classes": holdout.encoding.names,
        "mean": np.asarray(holdout.encoding.mean).tolist(),
        "deviation": np.asarray(holdout.encoding.deviation).tolist(),
        **settings.rendering._asdict(),
    }


def _usage(file: Location, source: ModelSource) -> str:
    code = {"python": f", {source.name!r}", "module": ", your_module"}.get(source.loader, "")
    return f"import kiteray\nmodel = kiteray.load_classifier({str(file)!r}{code})\nprint(model.predict(['image.jpg']))"
