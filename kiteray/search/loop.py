"""The search's loop: ask the policy, have the runner do the work, tell the history, and save each new leader."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from kiteray.data.holdout import Holdout
from kiteray.errors import ModelError
from kiteray.execution.engine import Engine
from kiteray.execution.session import cancel
from kiteray.execution.stages import StageLoop
from kiteray.models.info import ModelInfo
from kiteray.report.search_text import candidate_in_words, standing_in_words
from kiteray.results.verification import DIVERGENCE, Ending
from kiteray.search.candidates import Candidate, Shortlisted, candidates_of
from kiteray.search.costs import CLOSING_SECONDS, SAFETY
from kiteray.search.forecast import Forecast, Work, priors_of
from kiteray.search.framing import framing_of
from kiteray.search.history import Snapshot
from kiteray.search.pixel_store import most_at_once
from kiteray.search.policy import Policy, most_images
from kiteray.search.records import TrialRecords
from kiteray.search.runner import Runner, Trained
from kiteray.search.saving import WinnerFile
from kiteray.search.sizing import forward_seconds, size_the_search
from kiteray.settings import VerifySettings
from kiteray.store.checkpoints import MissingCheckpoint
from kiteray.tasks.calibration import sigmoid
from kiteray.text import count_of

OVERRUN_SHARE = 0.03  # of the budget, which late work may take before it is cancelled
MOST_LOST_CHECKPOINTS = 3
REFIT_EPOCHS = 2
MOST_VALIDATED_AGAIN = 3


class Search:
    """One search of a shortlist on a holdout. Whatever ends it, `leader` is the model in the winner's file."""

    def __init__(
        self,
        engine: Engine,
        loop: StageLoop,
        settings: VerifySettings,
        holdout: Holdout,
        shortlist: Mapping[Shortlisted, ModelInfo],
        file: WinnerFile,
    ) -> None:
        self.engine, self.loop, self.settings, self.file = engine, loop, settings, file
        self.framing = framing = framing_of(holdout, shortlist, settings)
        self.costs, self._limits = size_the_search(
            engine, holdout, shortlist, settings, loop.deadline.remaining, framing.tiles
        )
        self.holdout, self.started = holdout, loop.deadline.elapsed
        self.runner = Runner(engine, holdout, self.costs.validation_images, settings, shortlist, framing.tile)
        self._candidates = [
            own
            for each, info in shortlist.items()
            for own in candidates_of(each, info, settings, framing.sizes, holdout.task.name)
        ]
        self._priors = priors_of(shortlist, holdout.task)
        keys = {each.name: self.runner.key(each, info) for each, info in shortlist.items()}
        self._records = TrialRecords(engine.cache, keys, holdout.training, self.runner.validation, engine.machine)
        self.history, self._unvalidated = self._records.restore(
            self._candidates, most_images(self._limits, self.costs.batch)
        )
        self._running: dict[asyncio.Task[bool], Candidate] = {}
        self._lost_checkpoints = 0
        self._choosing = asyncio.Lock()
        self.leader: Trained | None = None
        self.ended: Ending = "budget"
        self.finish_started: float | None = None

    async def run(self) -> None:
        """Search until the time is up or nothing more is to be gained, and finish the leader."""
        deadline, started = self.loop.deadline, self.started

        def reserve() -> float:
            self.loop.observer.progress("Training", deadline.elapsed - started, deadline.budget - started)
            test = self.costs.test(self.leader.snapshot.candidate) if self.leader else 0
            return test - OVERRUN_SHARE * deadline.budget

        await deadline.allows(self._search_and_finish(), reserve)

    async def refit(self) -> Trained | None:
        """Let the tested leader go on with the test images too, if that is possible, and give the new model."""
        tested, deadline, refitted = self.leader, self.loop.deadline, list[Trained]()
        assert tested
        candidate, costs = tested.snapshot.candidate, self.costs
        kept = CLOSING_SECONDS + costs.after_refit(candidate)

        def seconds() -> float:
            return deadline.remaining - 2 * costs.loading(candidate) - kept

        async def go_on() -> None:
            images = min(REFIT_EPOCHS * sum(map(len, self.holdout.parts)), seconds() / costs.image(candidate))
            refitted.append(await self.runner.with_file(await self.runner.refit(tested, int(images), seconds)))

        if not (candidate.recipe or self.holdout.task.has_linear_head):
            self.loop.observer.warn("--refit needs a fine-tuned model for masks and boxes, and not a head alone")
        elif not await deadline.allows(self._guarded(candidate, go_on), kept - OVERRUN_SHARE * deadline.budget):
            self.loop.observer.warn("No time was left for --refit; give a larger --budget")
        return next(iter(refitted), None)

    def standings(self) -> list[Snapshot]:
        """Give the best snapshot of each model that can still be tested, the best first."""
        best: dict[str, Snapshot] = {}
        for snapshot in self._policy().best_first(own[-1] for own in self.history.snapshots.values()):
            best.setdefault(snapshot.candidate.model, snapshot)
        return list(best.values())

    def has_trials(self, model: str) -> bool:
        """Whether the settings allow any recipe for a model."""
        return any(each.model == model and each.recipe for each in self._candidates)

    def in_words(self, candidate: Candidate) -> str:
        recipe, size = candidate.recipe, self.runner.size_of(candidate)
        return candidate_in_words(candidate.model, size, *((recipe.name, recipe.trained_share) if recipe else ()))

    @property
    def _saved(self) -> Snapshot | None:
        return self.leader.snapshot if self.leader else None

    def _policy(self) -> Policy:
        forecast = Forecast(
            self._priors, self.history, self._limits.training_images, self.holdout.task, self.framing.object_side
        )
        return Policy(self._candidates, self.history, forecast, self.costs, self._limits, self.loop.deadline.remaining)

    async def _search_and_finish(self) -> None:
        for trial in sorted(self._unvalidated, key=lambda each: each.risk.value)[:MOST_VALIDATED_AGAIN]:
            with suppress(ModelError):  # it then starts again
                self.history.add(await self.runner.validate_again(trial))
        if resumed := [each for each in self.history.snapshots.values() if each[-1].steps]:
            self.loop.observer.plan("Resuming", f"{count_of(len(resumed), 'trial')} of an earlier run")
        await self._choose_leader()
        while True:
            await self._search()
            work, ended = self._policy().finish(self._saved)
            if not work or await self._guarded(work.candidate, partial(self._finish, work, ended == "budget")):
                self.ended = ended
                break
        if not (work and work.candidate.recipe) and (work := self._policy().cool_down()):
            await self._guarded(work.candidate, partial(self._cool_down, work))

    async def _search(self) -> None:
        running = self._running
        try:
            while True:
                while len(running) < self.engine.executor.layout.trials:
                    if not (work := self._policy().next_work(running.values())):
                        break
                    piece = self._guarded(work.candidate, partial(self._advance, work))
                    running[asyncio.create_task(piece)] = work.candidate
                if not running or (not work and self._must_finish(running)):
                    return
                for task in (await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED))[0]:
                    del running[task]
                    task.result()
        finally:
            await cancel(running)
            running.clear()

    def _must_finish(self, running: Mapping[Any, Candidate]) -> bool:
        """Whether the leader has had its last piece, and has no time to wait for other work."""
        policy = self._policy()
        work, ended = policy.finish(self._saved)
        return bool(work and work.candidate not in running.values() and ended == "budget" and not policy.next_work())

    async def _advance(self, work: Work) -> None:
        candidate = work.candidate
        if candidate.recipe:
            trained = await self._train(work)
        else:
            trained = await self.runner.fit_head(candidate, work.images)
            self.costs.observe_features(candidate, forward_seconds(self.engine, await self.runner.info(candidate)))
        self.history.add(trained.snapshot)
        self.loop.observer.plan("Trial", self._standing(trained.snapshot))
        await self._choose_leader(trained)
        if own := self.history.snapshots.get(candidate):
            self._records.keep(own)
        in_use = [
            each[-1] for key, each in self.history.snapshots.items() if not key.recipe or key in self._running.values()
        ]
        self.engine.cache.checkpoints.trim([each.checkpoint for each in (*in_use, *self.standings()[:2])])
        with suppress(ModelError):  # the trial can go on without flips
            if own and (flips := await self.runner.further_flips(trained)):
                own[-1] = replace(own[-1], flips=(*own[-1].flips, *flips))
                self._records.keep(own)

    async def _train(self, work: Work) -> Trained:
        candidate, costs, deadline = work.candidate, self.costs, self.loop.deadline
        started, before, have = deadline.elapsed, self.history.latest(candidate), self.history.images(candidate)
        if not (start := before or self.history.latest(candidate.head)):
            raise MissingCheckpoint("its head was lost")
        # An estimate may be far off, and the piece must leave time for the trial's cool-down.
        most, expected = self._policy().training_seconds(candidate), (work.images - have) * costs.image(candidate)
        seconds = self._until(started + min(0.8 * most, max(SAFETY * expected, 0.25 * most)))
        trained = await self.runner.train(start, candidate, work.images, seconds)
        taken, steps = trained.snapshot.seconds, trained.snapshot.steps - have // costs.batch
        decoding = max(0, min(work.images, len(self.holdout.training)) - have) * costs.decoding_seconds
        overhead = deadline.elapsed - started - taken - decoding
        costs.observe_steps(candidate, max(taken, 1e-3) / steps, overhead if before else None)
        return trained

    async def _finish(self, work: Work, follows_the_clock: bool) -> None:
        candidate, start = work.candidate, self.history.snapshots[work.candidate][-1]
        self.finish_started = self.loop.deadline.elapsed
        self.loop.observer.plan("Finish", self.in_words(candidate))
        geometry, policy = (await self.runner.info(candidate)).preprocessing.geometry, self._policy()
        retraining = policy.retraining_seconds(work) if self._limits.all_images <= most_at_once(geometry) else 0
        seconds = self._until(self.loop.deadline.elapsed + policy.training_seconds(candidate) - retraining)
        images = work.images
        if follows_the_clock and candidate.recipe:  # steps may be quicker than was measured, with all of a node's cores
            layout = self.engine.executor.layout
            more = (images - start.images) * SAFETY * (1 if layout.gpus else layout.trials / layout.nodes)
            images = int(
                min(start.images + max(more, images - start.images), most_images(self._limits, self.costs.batch))
            )
        self._save(await self.runner.with_file(await self.runner.finish(start, images, seconds, retraining)))

    async def _cool_down(self, work: Work) -> None:
        """Let a trial's rate fall on the training images alone, so that validation can still judge it."""
        candidate, now = work.candidate, self.loop.deadline.elapsed
        self.finish_started = self.finish_started or now
        self.loop.observer.plan("Finish", self.in_words(candidate))
        seconds = self._until(now + self._policy().training_seconds(candidate) - self.costs.overhead(candidate))
        trained = await self.runner.cool_down(self.history.snapshots[candidate][-1], work.images, seconds)
        self.history.add(trained.snapshot)
        self.loop.observer.plan("Trial", self._standing(trained.snapshot))
        await self._choose_leader(trained)

    async def _choose_leader(self, new: Trained | None = None) -> None:
        """Save the best model as things stand, unless it is saved already."""
        async with self._choosing:
            while self.history.snapshots:
                saved = [self.leader.snapshot] if self.leader else []
                latest = [own[-1] for own in self.history.snapshots.values()]
                if (best := self._policy().best_first([*saved, *latest])[0]) in saved:
                    return
                trained = new if new and new.snapshot == best else Trained(best, self._different_images(best))
                try:
                    self._save(await self.runner.with_file(trained))
                    self.loop.observer.plan("Leader", self._standing(best))
                    return
                except ModelError as error:  # a model that cannot be saved cannot win
                    if not isinstance(error, MissingCheckpoint):
                        self.history.snapshots.pop(best.candidate, None)
                    self._record_failure(best.candidate, error)
                    self.history.snapshots.pop(best.candidate, None)

    def _save(self, trained: Trained) -> None:
        assert trained.model_file
        if self.holdout.task.has_threshold:
            self.file.about["threshold"] = float(sigmoid(trained.snapshot.cut))
        self.file.save(trained.model_file)
        self.leader = trained

    async def _guarded(self, candidate: Candidate, work: Callable[[], Awaitable[None]]) -> bool:
        """Do some work, and return whether it was done. A failure is the candidate's alone."""
        try:
            await work()
        except ModelError as error:
            self._record_failure(candidate, error)
            return False
        return True

    def _record_failure(self, candidate: Candidate, error: ModelError) -> None:
        if isinstance(error, MissingCheckpoint) and self._lost_checkpoints < MOST_LOST_CHECKPOINTS:
            self._lost_checkpoints += 1
            if not self.history.snapshots.pop(candidate, None):  # then it was starting from its head
                self.history.snapshots.pop(candidate.head, None)
            return
        self.history.failures[candidate] = str(error)
        if candidate.recipe:
            if str(error) != DIVERGENCE:
                self.loop.observer.warn(f"{self.in_words(candidate)} failed: {error}")
        elif candidate.size == self.costs.models[candidate.model].size and candidate not in self.history.snapshots:
            untried = (each for each in self._candidates if each.model == candidate.model and not each.recipe)
            self.history.failures |= {each: str(error) for each in untried if each not in self.history.snapshots}
            self.loop.fail(candidate.model, error)

    def _until(self, moment: float) -> Callable[[], float]:
        return lambda: moment - self.loop.deadline.elapsed

    def _different_images(self, snapshot: Snapshot) -> int:
        return min(snapshot.images, len(self.holdout.training))

    def _standing(self, snapshot: Snapshot) -> str:
        epochs = snapshot.images / len(self.holdout.training) if snapshot.candidate.recipe else None
        name, metric = self.in_words(snapshot.candidate), self.holdout.task.metric
        return standing_in_words(name, snapshot.images, epochs, metric, metric.sign * snapshot.metrics.value)
