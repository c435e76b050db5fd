"""The fine-tuning stages: a head for each candidate, and then successive halving over its trials."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from kiteray.errors import abbreviate
from kiteray.keys import key_of
from kiteray.results.verification import Round, TrialResult
from kiteray.selection.budget import LEAST_STEPS, ROUNDS, USEFUL_STEPS, Plan, Workload, plan_steps
from kiteray.selection.stages import Count, Stage, StageLoop
from kiteray.selection.trials import Candidate, Trial, TrialRunner
from kiteray.settings import VerifySettings
from kiteray.tasks.base import DIVERGED, Metrics
from kiteray.training.recipes import BATCH, Profile, Schedule, recipes_for

TRAINING_OPTIONS = {"recipes", "learning_rates", "budget"}

CandidateOrTrial = TypeVar("CandidateOrTrial", Candidate, Trial)


class FineTuning:
    """Trains candidates in rounds, and chooses among them on the validation images."""

    def __init__(self, runner: TrialRunner, loop: StageLoop, settings: VerifySettings) -> None:
        self._runner, self._loop, self._settings = runner, loop, settings
        self._heads: dict[Candidate, Metrics] = {}
        self._best: dict[Trial, Metrics] = {}  # each candidate's, of the last round that it took part in
        self._curves: dict[Trial, list[Round]] = {}
        self._halved: set[str] = set()
        self.notes: list[str] = []

    async def run(self, candidates: Sequence[Candidate]) -> dict[Trial, Metrics]:
        """Return the trial that each candidate ends with, the winner first. The first candidate is never dropped."""
        runner, loop = self._runner, self._loop
        candidates = list(await loop.complete(Stage("Loading", runner.load), candidates))
        trials, reserve = await self._plan(candidates) if self._settings.method != "linear" else ([], 0)
        images = sum(map(len, runner.holdout.parts))
        heads = Stage("Heads", runner.fit_head, lambda candidate: images * runner.infos[candidate].gflops)
        self._heads = await loop.complete(heads, self._not_failed(candidates))
        self._best = {Trial(candidate): metrics for candidate, metrics in self._heads.items()}
        if trials := self._not_failed(trials):
            await self._train(trials, reserve)
        return _best_first({trial: self._best[trial] for trial in self._not_failed(self._best)})

    def trial_results(self) -> list[TrialResult]:
        """List every trial with its learning curve."""
        return [
            TrialResult(
                **trial.candidate.row.model_dump(include={"model", "layer"}),
                recipe=trial.schedule.recipe.name,
                learning_rate=trial.schedule.recipe.learning_rate,
                rounds=rounds,
            )
            for trial, rounds in self._curves.items()
            if trial.schedule
        ]

    async def _plan(self, candidates: Sequence[Candidate]) -> tuple[list[Trial], float]:
        """List the trials and the seconds to keep for the test, and say at once if the budget is short."""
        settings, observer, training = self._settings, self._loop.observer, self._runner.holdout.training
        asked = round(settings.epochs * len(training) / BATCH)
        if "epochs" not in settings.model_fields_set:  # on a small target the default would be too few steps
            asked = max(asked, USEFUL_STEPS)
        profiles, plan = await self._fit_to_budget(candidates, max(LEAST_STEPS, asked))
        if plan.warning:
            self._warn(plan.warning)
        if not plan.steps:
            return [], 0
        if asked < plan.steps:
            self.notes.append(f"Training took more epochs than were asked for: its rounds need {LEAST_STEPS} steps.")
        trials = [
            Trial(candidate, Schedule(recipe, plan.steps, settings.seed, settings.augmentation, settings.mirror))
            for candidate, profile in profiles.items()
            for recipe in recipes_for(profile, settings.recipes, settings.learning_rates)
        ]
        if unsuited := [each.name for each in profiles if not any(trial.candidate is each for trial in trials)]:
            self._warn(f"Only a head is trained for {abbreviate(unsuited)}: no --recipe that was given suits it.")
        epochs = plan.steps * BATCH / len(training)
        observer.plan("Training", f"{len(trials)} trial{'s' * (len(trials) != 1)} of up to {epochs:.1f} epochs")
        return trials, plan.reserve

    async def _fit_to_budget(
        self, candidates: Sequence[Candidate], wanted: int
    ) -> tuple[dict[Candidate, Profile], Plan]:
        runner, settings, engine = self._runner, self._settings, self._runner.engine
        layout, options = engine.executor.layout, settings.model_dump(include=TRAINING_OPTIONS)
        key = key_of(
            "plan", [runner.key(Trial(each)) for each in candidates], wanted, options, engine.machine, str(layout)
        )
        if cached := engine.cache.get(key):  # a resumed run must take the same steps
            return dict(zip(candidates, map(Profile._make, cached[0]), strict=True)), Plan(*cached[1])
        timing = Stage[Candidate, Profile]("Timing", runner.profile)
        if not await self._loop.run([timing], candidates):
            return {}, Plan(
                0, 0, "Only heads are trained: the time ran out before a step was timed; give a larger --budget."
            )
        workloads = [
            Workload(
                profile,
                [recipe.kind for recipe in recipes_for(profile, settings.recipes, settings.learning_rates)],
                runner.count_uncached(candidate),
            )
            for candidate, profile in timing.results.items()
        ]
        if not workloads:
            return {}, Plan(0, 0, None)
        images, deadline = list(map(len, runner.holdout.parts)), self._loop.deadline
        plan = plan_steps(workloads, wanted, images, max(1, layout.actors), deadline.remaining, deadline.elapsed)
        if plan.steps and len(workloads) == len(candidates):
            engine.cache.put(key, [list(timing.results.values()), plan])
        return timing.results, plan

    async def _train(self, trials: list[Trial], reserve: float) -> None:
        rounds = [
            Stage[Trial, Metrics](
                f"Round {number}/{ROUNDS}",
                self._train_round,
                lambda trial: self._runner.infos[trial.candidate].gflops,
                partial(self._end_round, trials[0].candidate),
            )
            for number in range(1, ROUNDS + 1)
        ]
        if not await self._loop.run(rounds, _next_round(trials), reserve):
            number = 1 + sum(stage.is_complete for stage in rounds)
            self.notes.append(f"The time ran out in round {number} of {ROUNDS}, which does not count.")
        for trial in {trial for stage in rounds if stage.is_complete for trial in stage.results} - self._best.keys():
            self._runner.discard(trial)
        diverged = (trial for stage in rounds for trial, metrics in stage.results.items() if metrics == DIVERGED)
        if names := [
            f"{trial.name} at {trial.schedule.recipe.learning_rate:g}" for trial in diverged if trial.schedule
        ]:
            self.notes.append(f"Training diverged for {abbreviate(dict.fromkeys(names))}.")
        if self._halved:
            self.notes.append(f"Batches were split further to fit in memory for {abbreviate(sorted(self._halved))}.")
        self._compare_with_heads()

    async def _train_round(self, trial: Trial, count: Count) -> Metrics:
        if record := self._runner.cached(trial):
            count(self._runner.infos[trial.candidate].gflops, False)
        record = record or await self._runner.train(trial)
        if record["halvings"]:
            self._halved.add(trial.name)
        metrics = Metrics(*record["validation"])
        value, loss = (None, None) if metrics == DIVERGED else (metrics.value, -metrics.log_likelihood)
        result = Round(steps=trial.steps, validation_accuracy=value, validation_loss=loss, seconds=record["seconds"])
        self._curves.setdefault(replace(trial, ends=()), []).append(result)
        return metrics

    def _end_round(self, first_pick: Candidate, results: dict[Trial, Metrics]) -> list[Trial]:
        """Record each candidate's best trial, delete the checkpoints that are not needed, and start the next round."""
        sound = _best_first({trial: metrics for trial, metrics in results.items() if metrics != DIVERGED})
        kept, before = survivors(sound, first_pick), self._best
        # A candidate whose trials have all diverged is left with its head.
        latest = {trial.candidate: Trial(trial.candidate) for trial in results}
        latest |= {trial.candidate: trial for trial in _first_of_each(sound)}
        self._best = {trial: metrics for trial, metrics in before.items() if trial.candidate not in latest}
        self._best |= {trial: sound.get(trial, self._heads[candidate]) for candidate, trial in latest.items()}
        previous = (replace(trial, ends=trial.ends[:-1]) for trial in results)
        for trial in {*before, *previous, *results} - {*kept, *self._best}:
            self._runner.discard(trial)
        return _next_round(kept)

    def _compare_with_heads(self) -> None:
        """With the method `best`, put a candidate's head alone in the place of a trial that did worse."""
        worse = [trial for trial, metrics in self._best.items() if self._heads[trial.candidate] > metrics]
        if worse and self._settings.method == "best":
            for trial in worse:
                self._runner.discard(trial)
                del self._best[trial]
                self._best[Trial(trial.candidate)] = self._heads[trial.candidate]
            names = abbreviate(trial.name for trial in worse)
            self.notes.append(f"Only the head was kept of {names}: fine-tuning did worse on the validation images.")
        elif max(self._best, key=self._best.__getitem__) in worse:
            self.notes.append("The winner's head alone did better on the validation images; try --method best.")

    def _warn(self, text: str) -> None:
        self._loop.observer.warn(text)
        self.notes.append(text)

    def _not_failed(self, candidates: Iterable[CandidateOrTrial]) -> list[CandidateOrTrial]:
        return [each for each in candidates if each.name not in self._loop.errors]


def survivors(best_first: Iterable[Trial], first_pick: Candidate) -> list[Trial]:
    """Of each recipe's trials, keep the better half, dropping rates before models, and the first pick's best.

    Recipes are compared with each other only at the end, since a high rate looks worst in the middle of its cycle.
    """
    trials, by_recipe, kept = list(best_first), dict[object, list[Trial]](), set[Trial]()
    for trial in trials:
        by_recipe.setdefault(trial.schedule and trial.schedule.recipe.kind, []).append(trial)
    for own in by_recipe.values():
        best = _first_of_each(own)
        kept.update(list(dict.fromkeys([*best, *own]))[: math.ceil(len(own) / 2)])
        kept.update(trial for trial in best if trial.candidate == first_pick)
    return [trial for trial in trials if trial in kept]


def _next_round(trials: Iterable[Trial]) -> list[Trial]:
    return [each.then(each.schedule.steps * (len(each.ends) + 1) // ROUNDS) for each in trials if each.schedule]


def _best_first(results: dict[Trial, Metrics]) -> dict[Trial, Metrics]:
    return dict(sorted(results.items(), key=lambda item: item[1], reverse=True))


def _first_of_each(trials: Iterable[Trial]) -> list[Trial]:
    """Keep only the first trial of each candidate."""
    first: dict[Candidate, Trial] = {}
    for trial in trials:
        first.setdefault(trial.candidate, trial)
    return list(first.values())
