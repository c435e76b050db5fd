"""The second half of the flow: from a shortlist and a holdout to a winner that is saved and tested."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from kiteray.data.holdout import Holdout
from kiteray.errors import InputError, ModelError
from kiteray.execution.engine import Engine
from kiteray.execution.stages import Stage, StageLoop
from kiteray.models.info import ModelInfo
from kiteray.pipeline.conclusion import conclude
from kiteray.pipeline.data_checks import learning_curve_of, quick_audit, without_easy_images
from kiteray.pipeline.seen_images import marks_seen_by
from kiteray.pipeline.shown_images import SHOWN_IMAGES, store_shown_images
from kiteray.pipeline.teaching import Teaching, with_teacher
from kiteray.pipeline.testing import Tested, TestOutcome, record_seen, save_refitted, test_winner
from kiteray.report.verification import Verification
from kiteray.results.ranking import RankingData
from kiteray.search.candidates import Shortlisted
from kiteray.search.costs import CLOSING_SECONDS
from kiteray.search.history import Snapshot
from kiteray.search.loop import Search
from kiteray.search.runner import Trained
from kiteray.search.saving import WinnerFile
from kiteray.settings import VerifySettings
from kiteray.text import duration


@dataclass(frozen=True)
class TrainRequest:
    """What is to be trained, on what, and where the winner goes."""

    ranking: RankingData
    shortlist: Sequence[Shortlisted]
    ranked: Sequence[Shortlisted]
    """All the ranking's models that can be loaded. The cheapest checks the holdout, whichever are trained."""
    holdout: Holdout
    settings: VerifySettings
    save: str | os.PathLike[str] | None = None
    judges_ranking: bool = False
    """Whether the verdict says if the ranking held."""
    teaching: Teaching | None = None


async def train_shortlist(engine: Engine, request: TrainRequest, loop: StageLoop) -> Verification:
    """Search, and test the model that the search has saved. If anything ends this early, say where that model is."""
    file = WinnerFile(request.ranking.run_id, request.save)
    try:
        return await _train(engine, request, loop, file)
    except BaseException:
        if file.location:
            loop.observer.warn(
                "The run has ended early, and a repeat would go on from its trials. "
                f"Its best model so far is saved, untested, as {file.location}"
            )
        raise


async def _train(engine: Engine, request: TrainRequest, loop: StageLoop, file: WinnerFile) -> Verification:
    settings, teaching = request.settings, request.teaching
    sources = with_teacher((each.source for each in request.ranked), teaching)
    holdout = replace(request.holdout, seen_before=marks_seen_by(sources))
    ends = {"reading and scoring": loop.deadline.elapsed}
    loading = Stage[Shortlisted, ModelInfo]("Loading", lambda model, _: engine.info(model.source))

    async def prepare() -> None:
        nonlocal holdout
        if await loop.complete(loading, request.shortlist):
            holdout = await without_easy_images(engine, holdout, request.ranked, loop, settings.seed)

    if not await loop.deadline.allows(prepare()) or not loading.results:
        raise _nothing_trained(loop, settings)
    ends["checking the split"] = loop.deadline.elapsed
    labelled, notes = holdout, list[str]()
    if teaching:
        holdout = await teaching.taught(engine, holdout, settings, loop, notes)
        ends["the teacher"] = loop.deadline.elapsed
    file.about["max_size"] = request.ranking.settings.get("max_size")
    record_seen(file, holdout, holdout.parts[:2])
    search = Search(engine, loop, settings, holdout, loading.results, file)
    await search.run()
    if not search.leader:
        raise _nothing_trained(loop, settings)
    ends |= {"searching": search.finish_started or loop.deadline.elapsed, "finishing": loop.deadline.elapsed}
    # The test images are first looked at here, when every choice has been made.
    loop.observer.progress("Testing", 0, 1)
    outcome = await test_winner(search, search.leader, notes)
    if request.ranking.settings.get("thumbnails", True):
        rows = holdout.task.worth_showing(outcome.tested[0].outputs, outcome.test.labels, SHOWN_IMAGES)
        outcome.places = dict.fromkeys(rows)
    kept: float = CLOSING_SECONDS
    if settings.refit:
        seconds = max(0, settings.budget - search.started)
        kept += seconds - search.costs.before_refit(search.leader.snapshot.candidate, seconds)
    await loop.deadline.allows(
        _test_others(search, labelled, outcome), kept + len(outcome.test) * holdout.task.judging_seconds
    )
    ends["testing"] = loop.deadline.elapsed
    if settings.refit and (refitted := await search.refit()):
        await save_refitted(search, refitted, outcome)
        ends["refitting"] = loop.deadline.elapsed
    verification = conclude(search, request.ranking, outcome, request.judges_ranking)
    verification.spent = dict(zip(ends, np.diff([0, *ends.values()]).round(1).tolist(), strict=True))
    geometry = (await search.runner.info(search.leader.snapshot.candidate)).preprocessing.geometry
    store_shown_images(verification, outcome.test, outcome.places, geometry, settings.rendering)
    return verification


async def _test_others(search: Search, labelled: Holdout, outcome: TestOutcome) -> None:
    """Add what else there is to show, the most useful first, since the deadline may cut this short."""
    tested, runner = outcome.tested, search.runner
    winner = tested[0].model.snapshot.candidate

    async def outputs_of(snapshot: Snapshot | None) -> np.ndarray | None:
        with suppress(ModelError):  # the winner stands without it
            if snapshot:
                return runner.decided(await runner.outputs(Trained(snapshot, 0), outcome.test), snapshot)
        return None

    if head := search.history.latest(winner.head):
        with suppress(ModelError):
            model, info = runner.models[winner.model], await runner.info(winner)
            used = labelled.training.prefix(head.images), runner.validation
            if parts := list(filter(len, map(labelled.unlearnt, used))):
                outcome.curve = await learning_curve_of(search.engine, model, info, labelled, parts)
                outcome.findings, line = await quick_audit(search.engine, model, info, labelled, parts)
                outcome.notes.append(line)
    if rows := list(outcome.places):
        with suppress(ModelError):
            outcome.places |= zip(
                rows, await runner.places(tested[0].model, outcome.test.take(np.array(rows))), strict=True
            )
    for rival in search.standings():
        if rival.candidate.model != winner.model and (outputs := await outputs_of(rival)) is not None:
            tested.append(Tested(Trained(rival, 0), outputs))
    for each in tested:
        if (candidate := each.model.snapshot.candidate).recipe:
            each.head_outputs = await outputs_of(search.history.latest(candidate.head))


def _nothing_trained(loop: StageLoop, settings: VerifySettings) -> Exception:
    if loop.deadline.remaining <= 0 or not loop.errors:
        problem, minutes = f"not even a head fits in {duration(settings.budget)}", round(2 * settings.budget / 60 + 0.5)
        return InputError(
            f"{problem}; give --budget {minutes}m or more, a lower --resolution or smaller models", "budget"
        )
    error = ModelError(
        "no model could be trained" + "".join(f"\n  {each.model}: {each.reason}" for each in loop.failed)
    )
    error.__cause__ = next(iter(loop.errors.values()))
    return error
