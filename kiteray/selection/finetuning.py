"""Successive halving over models and learning rates, in as many steps as the time allows."""

import math
import time
from collections.abc import Sequence
from statistics import fmean

from kiteray.errors import ModelError, abbreviate
from kiteray.execution.session import gather
from kiteray.keys import key_of
from kiteray.models.lessons import BATCH, Cost
from kiteray.progress import Meter, Observer
from kiteray.scores.head import Marks
from kiteray.selection.trials import Coach, Entrant, OutOfTime, Trial
from kiteray.settings import VerifySettings

ROUNDS = (0.25, 0.25, 0.5)  # shares of a finalist's steps
LEAST_STEPS = 8
PREDICTIONS_PER_STEP = 3 * BATCH
SAFETY = 1.2


class Halving:
    """`standings` holds each entrant's best trial of the last round that it took part in, the winner first."""

    def __init__(self, coach: Coach, entrants: Sequence[Entrant], settings: VerifySettings, observer: Observer) -> None:
        self._coach, self._entrants, self._settings, self._observer = coach, entrants, settings, observer
        by_marks = sorted(entrants, key=lambda entrant: entrant.validation, reverse=True)
        self.standings = {Trial(entrant): entrant.validation for entrant in by_marks}
        self.failed: dict[str, str] = {}
        self.notes: list[str] = []

    async def run(self, deadline: float) -> None:
        asked = round(self._settings.epochs * len(self._coach.holdout.training) / BATCH)
        wanted = max(LEAST_STEPS, asked)
        steps, testing, needed = await self._plan(wanted, deadline)
        if asked < LEAST_STEPS <= steps:
            self.notes.append(f"Training took more epochs than were asked for: its rounds need {LEAST_STEPS} steps.")
        if steps < wanted:
            done = "Only heads were trained" if steps < LEAST_STEPS else "Training was shortened to fit the budget"
            self.notes.append(f"{done}; the full training needs about --budget {math.ceil(needed / 60)}m.")
        if steps < LEAST_STEPS:
            return
        trials = [Trial(entrant, rate) for entrant in self._entrants for rate in self._settings.learning_rates]
        for number, share in enumerate(ROUNDS, 1):
            try:
                marks = await self._round(
                    [trial.then(round(share * steps)) for trial in trials], number, deadline - testing
                )
            except OutOfTime:
                self.notes.append(f"The time ran out in round {number} of {len(ROUNDS)}, which does not count.")
                break
            earlier = [*trials, *self.standings]
            best = _best_of_each(marks)
            went_on = {trial.entrant for trial in best}
            dropped = {trial: own for trial, own in self.standings.items() if trial.entrant not in went_on}
            self.standings = {trial: marks[trial] for trial in best} | dropped
            trials = survivors(marks, self._entrants[0])
            for trial in {*earlier, *marks} - {*trials, *self.standings}:
                self._coach.discard(trial)
        for trial in set(trials) - set(self.standings):
            self._coach.discard(trial)
        if self._settings.method == "best":
            self._undo_harm()
        elif any(trial.entrant.validation.accuracy > own.accuracy for trial, own in list(self.standings.items())[:1]):
            self.notes.append("The winner's head alone did better on the validation images; try --method best.")

    def _undo_harm(self) -> None:
        """A model that training made worse on the validation images stands with its head alone."""
        harmed = [trial for trial, own in self.standings.items() if trial.entrant.validation > own]
        for trial in harmed:
            self._coach.discard(trial)
            del self.standings[trial]
            self.standings[Trial(trial.entrant)] = trial.entrant.validation
        self.standings = dict(sorted(self.standings.items(), key=lambda item: item[1], reverse=True))
        if harmed:
            names = abbreviate(trial.entrant.row.name for trial in harmed)
            self.notes.append(f"Only the head was kept of {names}: fine-tuning did worse on the validation images.")

    async def _round(self, trials: Sequence[Trial], number: int, deadline: float) -> dict[Trial, Marks]:
        def work(trial: Trial) -> float:
            return trial.entrant.student.info.gflops

        marks: dict[Trial, Marks] = {}
        meter = Meter(self._observer, f"Round {number}/{len(ROUNDS)}", sum(map(work, trials)))

        async def attempt(trial: Trial) -> None:
            is_new = not self._coach.has_learnt(trial)
            try:
                marks[trial] = await self._coach.validate(trial, deadline)
            except ModelError as error:
                self._fail(trial.entrant, error)
            meter.count(work(trial), is_new)

        # The largest first, so that no actor is left to finish one alone.
        await gather(map(attempt, sorted(trials, key=work, reverse=True)))
        return {trial: marks[trial] for trial in trials if trial.entrant.row.name not in self.failed}

    async def _plan(self, wanted: int, deadline: float) -> tuple[int, float, float]:
        """A finalist's steps, the seconds to keep for the test, and those that `wanted` steps would take."""
        settings, holdout, cache = self._settings, self._coach.holdout, self._coach.engine.cache
        key = key_of(
            "plan", [entrant.key for entrant in self._entrants], wanted, settings.learning_rates, settings.budget
        )
        if remembered := cache.get(key):  # a resumed run must take the same steps
            return remembered
        costs = [cost for cost in await gather(map(self._cost, self._entrants)) if cost]
        if not costs:
            return wanted, 0, 0
        actors = max(1, self._coach.engine.pool.layout.actors)

        def seconds(trials: int, steps: float, predictions: int) -> float:
            each = [cost.loading + cost.step * (steps + predictions / PREDICTIONS_PER_STEP) for cost in costs]
            return SAFETY * max(max(each), fmean(each) * trials / actors)

        def training(steps: int) -> float:
            trials = len(costs) * len(settings.learning_rates)
            rounds = ((math.ceil(trials / 2**number), share * steps) for number, share in enumerate(ROUNDS))
            return sum(seconds(*each, len(holdout.validation)) for each in rounds)

        testing = seconds(len(costs), 0, len(holdout.test)) + seconds(1, 0, 0)
        left = deadline - time.monotonic() - testing
        steps = min(wanted, int(wanted * (left - training(0)) / (training(wanted) - training(0))))
        plan = steps, testing, settings.budget - left + training(wanted)
        if steps >= LEAST_STEPS:
            cache.put(key, plan)
        return plan

    async def _cost(self, entrant: Entrant) -> Cost | None:
        try:
            return await self._coach.cost(entrant)
        except ModelError as error:
            self._fail(entrant, error)
            return None

    def _fail(self, entrant: Entrant, error: ModelError) -> None:
        self.failed[entrant.row.name] = str(error)
        self.standings = {trial: own for trial, own in self.standings.items() if trial.entrant is not entrant}


def survivors(marks: dict[Trial, Marks], favourite: Entrant) -> list[Trial]:
    """The better half, dropping learning rates before models. The favourite stays, to be compared as an equal."""
    best = _best_of_each(marks)
    others = [trial for trial in sorted(marks, key=marks.__getitem__, reverse=True) if trial not in best]
    kept = [*best, *others][: math.ceil(len(marks) / 2)]
    return kept + [trial for trial in best if trial.entrant == favourite and trial not in kept]


def _best_of_each(marks: dict[Trial, Marks]) -> list[Trial]:
    """One trial of each entrant, best first."""
    best: dict[Entrant, Trial] = {}
    for trial in sorted(marks, key=marks.__getitem__, reverse=True):
        best.setdefault(trial.entrant, trial)
    return list(best.values())
