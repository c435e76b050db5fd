"""A verification from its shortlist to its saved winner."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from kiteray.data.holdout import Holdout
from kiteray.errors import ModelError
from kiteray.execution.engine import Engine
from kiteray.execution.session import Session
from kiteray.models.names import ModelSource
from kiteray.report.verification import Verification
from kiteray.results.ranking import ScoreValue
from kiteray.results.verification import CLASSIFIER_FORMAT, FinetuneResult
from kiteray.selection.finetuning import FineTuning
from kiteray.selection.stages import Stage, StageLoop
from kiteray.selection.trials import Candidate, Trial, TrialRunner
from kiteray.selection.verdict import judge_ranking
from kiteray.settings import VerifySettings
from kiteray.store.home import data_folder
from kiteray.store.location import Location
from kiteray.tasks.base import Metrics
from kiteray.training.recipes import BATCH
from kiteray.versions import versions


async def verify_shortlist(
    session: Session,
    run_id: str,
    shortlist: Sequence[Candidate],
    holdout: Holdout,
    settings: VerifySettings,
    save: str | os.PathLike[str] | None,
    loop: StageLoop,
) -> Verification:
    """Fine-tune the shortlist, test each model once, and save the winner."""
    runner = TrialRunner(Engine(session, settings, loop.observer), holdout)
    tuning = FineTuning(runner, loop, settings)
    chosen = await tuning.run(shortlist)
    # The test images are first looked at here, when every choice has been made.
    tested = await loop.complete(Stage[Trial, np.ndarray]("Testing", lambda trial, _: runner.test(trial)), list(chosen))
    if not tested:
        reasons = "".join(f"\n  {each.model}: {each.reason}" for each in loop.failed)
        raise ModelError(f"no model could be trained{reasons}") from next(iter(loop.errors.values()))
    winner, *losers = tested
    file = Location.of(save) if save else data_folder() / f"winners/{run_id}-{runner.key(winner)[:6]}.safetensors"
    file.write(await runner.export(winner, _about(winner.candidate, holdout, run_id, settings)))
    for trial in losers:
        runner.discard(trial)
    results = [await _result(trial, chosen[trial], tested, runner) for trial in tested]
    outcome, verdict = judge_ranking(results, holdout.task)
    return Verification(
        run_id=run_id,
        task=holdout.task.name,
        metric=holdout.task.metric,
        target=holdout.summary,
        outcome=outcome,
        verdict=verdict,
        settings=settings.model_dump(mode="json"),
        versions=versions(),
        images=dict(zip(("training", "validation", "test"), map(len, holdout.parts), strict=True)),
        results=results,
        trials=tuning.trial_results(),
        failed=loop.failed,
        notes=holdout.notes + tuning.notes,
        saved=str(file),
        usage=_usage(file, winner.candidate.source),
        steps=runner.steps_taken,
        seconds=round(loop.deadline.elapsed, 2),
    )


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
        epochs=trial.steps * BATCH / len(runner.holdout.training),
        validation_accuracy=validation.value,
        validation_loss=-validation.log_likelihood,
        test_accuracy=ScoreValue(**task.interval(tested[trial], test.labels, test.groups)._asdict()),
        lead=ScoreValue(**lead._asdict()) if lead else None,
        head_test_accuracy=task.measure(await runner.test(Trial(trial.candidate)), test.labels),
    )


def _about(winner: Candidate, holdout: Holdout, run_id: str, settings: VerifySettings) -> dict[str, Any]:
    source = winner.source
    return {
        "format": CLASSIFIER_FORMAT,
        "run_id": run_id,
        "model": source.name,
        "folder": source.path if source.loader == "hf" else None,  # it holds the architecture
        "layer": winner.row.layer,
        "task": holdout.task.name,
        "classes": holdout.encoding.names,
        "mean": np.asarray(holdout.encoding.mean).tolist(),
        "deviation": np.asarray(holdout.encoding.deviation).tolist(),
        "pixel_range": settings.pixel_range,
    }


def _usage(file: Location, source: ModelSource) -> str:
    code = {"python": f", {source.name!r}", "module": ", your_module"}.get(source.loader, "")
    return f"import kiteray\nmodel = kiteray.load_classifier({str(file)!r}{code})\nprint(model.predict(['image.jpg']))"
