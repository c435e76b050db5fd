"""The fine-tuning stages: a head for each candidate, and then successive halving over its trials."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from kiteray.errors import abbreviate
from kiteray.results.verification import Round, TrialResult
from kiteray.search.budget import LEAST_STEPS, ROUNDS
from kiteray.execution.stages import Count, Reserve, Stage, StageLoop
from kiteray.search.trials import Candidate, Trial, TrialRunner
from kiteray.settings import VerifySettings
from kiteray.tasks.base import DIVERGED, Metrics
from kiteray.training.recipes import Recipe, Schedule

CandidateOrTrial = TypeVar("CandidateOrTrial", Candidate, Trial)


class FineTuning:
    """Trains candidates in rounds, and chooses among them on the validation images."""

    def __init__(self, runner: TrialRunner, loop: StageLoop, settings: VerifySettings) -> None:
        self.runner, self.loop, self.settings = runner, loop, settings
        self._heads: dict[Candidate, Metrics] = {}
        self._best: dict[Trial, Metrics] = {}  # each candidate's, of the last round that it took part in
        self._curves: dict[Trial, list[Round]] = {}
        self._halved: set[str] = set()
        self.notes: list[str] = []

    @property
    def standings(self) -> list[Trial]:
        """Each candidate's best trial so far, the leader first."""
        return self.not_failed(_best_first(self._best))

    def validation(self, trial: Trial) -> Metrics:
        """Give the validation result of a head, or of a trial in the `standings`."""
        return self._best[trial] if trial.ends else self._heads[trial.candidate]

    def steps_wanted(self) -> int:
        """Count the steps that the settings ask of a trial that stays to the end."""
        # On a small target the default would be too few steps.
        return max(
            self._steps_of_epochs, LEAST_STEPS if self._has_given_epochs else self.runner.holdout.task.least_steps
        )

    @property
    def _steps_of_epochs(self) -> int:
        return round(self.settings.epochs * len(self.runner.holdout.training) / self.runner.holdout.task.batch)

    @property
    def _has_given_epochs(self) -> bool:
        return "epochs" in self.settings.model_fields_set

    def trial(self, candidate: Candidate, recipe: Recipe, steps: int) -> Trial:
        settings = self.settings
        return Trial(candidate, Schedule(recipe, steps, settings.seed, settings.augmentation, settings.mirror))

    async def fit_heads(self, candidates: Sequence[Candidate]) -> None:
        """Fit a head for each candidate. If this is cancelled, those that are finished count."""
        runner, images = self.runner, sum(map(len, self.runner.head_parts))
        heads = Stage("Heads", runner.fit_head, lambda candidate: images * runner.infos[candidate].gflops)
        try:
            await self.loop.complete(heads, self.not_failed(candidates))
        finally:
            fitted = {each: heads.results[each] for each in candidates if each in heads.results}
            self._heads |= fitted
            self._best |= {Trial(candidate): metrics for candidate, metrics in fitted.items()}

    def announce_leader(self, when: str) -> None:
        """Name the model that would win if training ended now."""
        metric, heads = self.runner.holdout.task.metric, self._heads if self.settings.method == "best" else {}
        results = {Trial(candidate): metrics for candidate, metrics in heads.items()} | self._best
        for leader in self.not_failed(_best_first(results))[:1]:
            name = leader.name if leader.ends else f"{leader.name} with its head alone"
            value = metric.format(metric.sign * results[leader].value)
            self.loop.observer.plan("Leader", f"{name}, {when}, with {value} in validation {metric.label}")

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

    async def train(self, trials: list[Trial], reserve: Reserve, protected: Candidate | None = None) -> None:
        """Take the trials through the rounds until only `reserve` remains. The `protected` one is never dropped."""
        if self._has_given_epochs and self._steps_of_epochs < LEAST_STEPS:
            self.notes.append(f"Training took more epochs than were asked for: its rounds need {LEAST_STEPS} steps.")
        rounds = [
            Stage[Trial, Metrics](
                f"Round {number}/{ROUNDS}",
                self._train_round,
                self._cost,
                partial(self._end_round, number, protected),
            )
            for number in range(1, ROUNDS + 1)
        ]
        if not await self.loop.run(rounds, _next_round(trials), reserve):
            number = sum(stage.is_complete for stage in rounds)
            self._count_finished(rounds[number].results)
            self.notes.append(f"The time ran out in round {number + 1} of {ROUNDS}, so training was cut short.")
        for trial in {trial for stage in rounds for trial in stage.results} - self._best.keys():
            self.runner.discard(trial)
        diverged = (trial for stage in rounds for trial, metrics in stage.results.items() if metrics == DIVERGED)
        recipes = ((trial.name, trial.schedule.recipe) for trial in diverged if trial.schedule)
        if names := [f"{name} ({recipe.name}, at a rate of {recipe.learning_rate:g})" for name, recipe in recipes]:
            self.notes.append(f"Training diverged for {abbreviate(dict.fromkeys(names))}.")
        if self._halved:
            self.notes.append(f"Batches were split further to fit in memory for {abbreviate(sorted(self._halved))}.")
        self._compare_with_heads()

    def _cost(self, trial: Trial) -> float:
        return self.runner.infos[trial.candidate].gflops * (trial.schedule.steps if trial.schedule else 0)

    async def _train_round(self, trial: Trial, count: Count) -> Metrics:
        if record := self.runner.cached(trial):
            count(self._cost(trial), False)
        record = record or await self.runner.train(trial)
        if record["halvings"]:
            self._halved.add(trial.name)
        metrics = Metrics(*record["validation"])
        sign = self.runner.holdout.task.metric.sign
        value, loss = (None, None) if metrics == DIVERGED else (sign * metrics.value, -metrics.log_likelihood)
        result = Round(steps=trial.steps, validation_accuracy=value, validation_loss=loss, seconds=record["seconds"])
        self._curves.setdefault(replace(trial, ends=()), []).append(result)
        return metrics

    def _end_round(self, number: int, protected: Candidate | None, results: dict[Trial, Metrics]) -> list[Trial]:
        """Record each candidate's best trial, delete the checkpoints that are not needed, and start the next round."""
        sound = _best_first({trial: metrics for trial, metrics in results.items() if metrics != DIVERGED})
        kept, before = survivors(sound, protected), self._best
        # A candidate whose trials have all diverged is left with its head.
        latest = {trial.candidate: Trial(trial.candidate) for trial in results}
        latest |= {trial.candidate: trial for trial in _first_of_each(sound)}
        self._best = {trial: metrics for trial, metrics in before.items() if trial.candidate not in latest}
        self._best |= {trial: sound.get(trial, self._heads[candidate]) for candidate, trial in latest.items()}
        previous = (replace(trial, ends=trial.ends[:-1]) for trial in results)
        for trial in {*before, *previous, *results} - {*kept, *self._best}:
            self.runner.discard(trial)
        self.announce_leader(f"after round {number}")
        return _next_round(kept)

    def _count_finished(self, results: dict[Trial, Metrics]) -> None:
        """Let each trial that finished a round which others did not replace its candidate's best, if it is better."""
        for trial in _first_of_each(_best_first(results)):
            before = next(each for each in self._best if each.candidate is trial.candidate)
            if results[trial] > self._best[before]:
                del self._best[before]
                self._best[trial] = results[trial]

    def _compare_with_heads(self) -> None:
        """With the method `best`, put a candidate's head alone in the place of a trial that did worse."""
        worse = [trial for trial, metrics in self._best.items() if self._heads[trial.candidate] > metrics]
        if worse and self.settings.method == "best":
            for trial in worse:
                self.runner.discard(trial)
                del self._best[trial]
                self._best[Trial(trial.candidate)] = self._heads[trial.candidate]
            names = abbreviate(trial.name for trial in worse)
            self.notes.append(
                f"Only the head was kept of {names}: fine-tuning, as far as it went, did worse in validation."
            )
        elif max(self._best, key=self._best.__getitem__) in worse:
            self.notes.append("The winner's head alone did better on the validation images; try --method best.")

    def warn(self, text: str) -> None:
        self.loop.observer.warn(text)
        self.notes.append(text)

    def not_failed(self, candidates: Iterable[CandidateOrTrial]) -> list[CandidateOrTrial]:
        return [each for each in candidates if each.name not in self.loop.errors]


def survivors(best_first: Iterable[Trial], protected: Candidate | None) -> list[Trial]:
    """Of each recipe's trials, keep the better half, dropping rates before models, and the `protected` one's best.

    Recipes are compared with each other only at the end, since a high rate looks worst in the middle of its cycle.
    """
    trials, by_recipe, kept = list(best_first), dict[object, list[Trial]](), set[Trial]()
    for trial in trials:
        by_recipe.setdefault(trial.schedule and trial.schedule.recipe.kind, []).append(trial)
    for own in by_recipe.values():
        best = _first_of_each(own)
        kept.update(list(dict.fromkeys([*best, *own]))[: math.ceil(len(own) / 2)])
        kept.update(trial for trial in best if trial.candidate == protected)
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
