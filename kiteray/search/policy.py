"""The policy: from the trials so far, their costs and the time left, to the next piece of work. It does no work.

Each option is valued by the risk that the search may expect to end with after it. An option that is not the leader's
own next piece takes time from the leader, so it is chosen only if what it may show is worth more than that.
"""

import math
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kiteray.results.verification import Ending
from kiteray.search.candidates import Candidate
from kiteray.search.costs import SAFETY, Costs
from kiteray.search.forecast import Forecast, Work
from kiteray.search.history import LEAST_GAIN, History, Snapshot

TRUNK_SHARE, FIRST_PIECE_SHARE = 0.55, 0.3  # of a trial's images
COOL_DOWN_SHARE, COOL_DOWN_EPOCHS, FIRST_PIECE_EPOCHS = 0.3, 2, 4
MOST_PIECE_SECONDS = 600  # the most that a killed run loses of a trial
LEAST_PIECE_OVERHEADS = 4
LEAST_STEPS = 8  # that are worth starting a trial for, unless the user's limit is lower
FIRST_ANSWER_SHARE = 0.25  # of the time left
COSTLY_RATIO = 2
# Shares of the search's time: by which work other than the leader's must end, and after which no candidate is new.
EXPLORING_SHARE, STARTING_SHARE = 0.27, 0.4
FIRST_PIECE_STEPS = 64
CONTENDERS = 24
RETRAINING_EPOCHS = 2.5  # with fewer, a pass over all the images takes too much of a trial's time
OUTCOMES = np.array([-1.53, -0.89, -0.49, -0.16, 0.16, 0.49, 0.89, 1.53]) / 0.92  # a standard normal in eighths


@dataclass(frozen=True)
class SearchLimits:
    """What a search may use."""

    training_images: int
    all_images: int
    """The training and the validation images."""
    head_images: int
    """Those that a first head is fitted to."""
    seconds: float
    """All that the search has."""
    epochs: float | None = None
    prefers_trials: bool = False
    """Whether a head alone may win only for want of a trial."""
    tries_each_recipe: bool = False
    refits: bool = False
    retrains_head: bool = False
    """Whether a finish may end by fitting the head to the final features of all the images."""


class Finish(NamedTuple):
    """The last piece of work, on the training and the validation images, and why the search ends."""

    work: Work | None
    ended: Ending


@dataclass(frozen=True)
class Policy:
    """The decisions for one moment of a search."""

    candidates: Sequence[Candidate]
    history: History
    forecast: Forecast
    costs: Costs
    limits: SearchLimits
    seconds: float
    """The time left."""

    def next_work(self, running: Collection[Candidate] = ()) -> Work | None:
        """Choose the next piece of work, or None if it is time to finish or to wait for the `running`."""
        if not self.history.snapshots:
            return self._first_answer(running)
        if not (contenders := self._contenders()):
            return None
        leader = min(contenders, key=lambda each: self.forecast.mean(Work(each, self._reach(each), True)))
        is_spare = bool({leader, leader.head} & {*running})  # then other work takes nothing from the leader
        own = None if is_spare else self._piece(leader)
        # Once the leader has converged, a gain is worth seeking only if the validation images could show it.
        is_open = own or is_spare or not self._has_converged(leader)
        to_beat = self._value(own, contenders) - (
            LEAST_GAIN / 2 if is_open else max(LEAST_GAIN, self.forecast.noise / 2)
        )
        can_show_more = not ((latest := self.history.latest(leader)) and latest.risk.is_least and not own)
        options = [*contenders, *(each.head for each in contenders if each.head not in self.history.snapshots)]
        works = [
            work for each in dict.fromkeys(options) if can_show_more and (work := self._piece(each)) and work != own
        ]
        if is_open and not is_spare:
            exploring = self.seconds - (1 - EXPLORING_SHARE) * self.limits.seconds
            works = [work for work in works if self._seconds_of(work) <= exploring]
        values = {work: self._value(work, contenders, is_spare) for work in works if self._is_free(work, running)}
        best = min(values, key=values.__getitem__, default=None)
        chosen = best if best and values[best] < to_beat else own or next(self._untried(leader, running), None)
        if chosen and chosen.candidate.head not in self.history.snapshots:
            return Work(chosen.candidate.head, self.limits.head_images)
        return chosen

    def finish(self, saved: Snapshot | None = None) -> Finish:
        """Choose the validated candidate to finish, unless none can end better than the model that is `saved`."""
        # A finish is not validated, so a trial in doubt gets none.
        sound = [each for each in self.history.snapshots if not self.history.is_in_doubt(each)]
        works = self._eligible([Work(each, images, True) for each in sound if (images := self._reach(each))])
        work = min(works, key=self.forecast.mean, default=None)
        if work and saved and saved.candidate != work.candidate:
            is_barred = self.limits.prefers_trials and saved.candidate.recipe and not work.candidate.recipe
            if is_barred or self.forecast.mean(work) > self.forecast.mean(Work(saved.candidate, saved.images)):
                work = None
        if not (candidate := work.candidate if work else saved and saved.candidate):
            return Finish(None, "budget")
        if candidate.recipe and not self.history.can_go_on(candidate):
            return Finish(None, "failed")
        reach = self._reach(candidate)
        if reach < self._reach(candidate, math.inf) or (not candidate.recipe and self._is_short_of_time()):
            return Finish(work, "budget")
        return Finish(work, "limit" if candidate.recipe and reach >= self._most_images else "converged")

    def cool_down(self) -> Work | None:
        """Choose a trial in doubt to take the time left. That risks nothing, since it is then validated again."""
        works = []
        for each in filter(self.history.is_in_doubt, self.history.snapshots):
            if (images := self._reach(each, self.seconds - self.costs.overhead(each))) > self.history.images(each):
                works.append(Work(each, images, True))
        return min(works, key=self.forecast.mean, default=None)

    def best_first(self, snapshots: Iterable[Snapshot]) -> list[Snapshot]:
        """Order models as they stand, by all that is known of them. One that validation clearly rejects comes late."""
        snapshots = list(snapshots)
        has_trial = self.limits.prefers_trials and any(each.candidate.recipe for each in snapshots)
        least = min((each.risk.value for each in snapshots), default=0)

        def order(each: Snapshot) -> tuple[bool, bool, bool, float]:
            is_rejected = each.risk.value > least + 3 * each.risk.noise
            expected = self.forecast.mean(Work(each.candidate, each.images))
            return has_trial and not each.candidate.recipe, self.history.is_ruined(each), is_rejected, expected

        return sorted(snapshots, key=order)

    def training_seconds(self, candidate: Candidate, seconds: float | None = None) -> float:
        """The time that a candidate's last call may spend on learning."""
        left = (self.seconds if seconds is None else seconds) - self.costs.closing(candidate)
        left -= 2 * self.costs.loading(candidate)
        return self.costs.before_refit(candidate, left) if self.limits.refits else left

    def retraining_seconds(self, work: Work) -> float:
        """The part of a finish's time that goes to retraining its head. It is 0 if that is not worth its time."""
        candidate, limits = work.candidate, self.limits
        if not (limits.retrains_head and candidate.recipe) or work.images < RETRAINING_EPOCHS * limits.training_images:
            return 0
        seconds, left = SAFETY * self.costs.retraining(candidate, limits.all_images), self.training_seconds(candidate)
        steps = (work.images - self.history.images(candidate)) * self.costs.image(candidate)
        # A finish that ends with the clock can give up some steps, but one of a set length takes them all.
        is_timed = work.images < self._reach(candidate, math.inf)
        return seconds if seconds <= (left / 2 if is_timed else left - steps) else 0

    def _first_answer(self, running: Collection[Candidate]) -> Work | None:
        """Fit the most promising head that comes soon, at a size that its model has run at, or else the quickest."""
        images, costs = self.limits.head_images, self.costs
        heads = [each for each in self.candidates if not each.recipe and self.history.can_go_on(each)]
        heads = [each for each in heads if each not in running and each.size <= costs.models[each.model].size]
        soon = [each for each in heads if costs.head(each, images) <= FIRST_ANSWER_SHARE * self.seconds]
        # A costly model waits until a cheaper one has shown how far the target is from photographs.
        passes = {each: costs.models[each.model].forward_seconds for each in soon}
        least = min((own for each, own in passes.items() if self.forecast.shows_distance(each)), default=math.inf)
        if soon := [each for each in soon if passes[each] <= COSTLY_RATIO * least]:
            return min((Work(each, images) for each in soon), key=self.forecast.mean)
        return None if running or not heads else Work(min(heads, key=lambda each: costs.head(each, images)), images)

    def _contenders(self) -> list[Candidate]:
        """List the candidates that can end best in the time left, if all goes well for them."""
        candidates = list(self.history.snapshots) if self._is_committed() else self.candidates
        works = self._eligible([Work(each, images, True) for each in candidates if (images := self._reach(each))])
        hopes = {work.candidate: self.forecast.mean(work) - self.forecast.deviation(work) for work in works}
        best = sorted(hopes, key=hopes.__getitem__)[:CONTENDERS]
        return list(dict.fromkeys([*best, *(each for each in hopes if each in self.history.snapshots)]))

    def _is_committed(self) -> bool:
        """Whether a trial is still gaining, and so much of the time has gone that the rest is the leader's.

        An untried candidate always looks promising after a poor validation, and late changes leave none well trained.
        """
        history = self.history
        trials = [
            each for each in history.snapshots if each.recipe and self._reach(each) and not history.is_in_doubt(each)
        ]
        is_late = self.seconds < (1 - STARTING_SHARE) * self.limits.seconds
        return is_late and not all(map(self._has_converged, trials))

    def _eligible(self, works: list[Work]) -> list[Work]:
        return [work for work in works if work.candidate.recipe and self.limits.prefers_trials] or works

    def _value(self, work: Work | None, contenders: Sequence[Candidate], is_spare: bool = False) -> float:
        """Give the final risk to expect if this work comes next, and the contender that then looks best is finished."""
        left = self.seconds - (self._seconds_of(work) if work and not is_spare else 0)
        ends = [Work(each, images, True) for each in contenders if (images := self._reach(each, left, work))]
        if not ends:
            return math.inf
        means, shifts = self.forecast.after_seeing(work, ends)
        return float((means[:, None] + shifts[:, None] * OUTCOMES).min(axis=0).mean())

    def _reach(self, candidate: Candidate, seconds: float | None = None, done: Work | None = None) -> int:
        """Count the images that a candidate ends with if it gets all the time, once some work is `done`. 0 is never."""
        if not self.history.can_go_on(candidate):
            return 0
        costs, limits = self.costs, self.limits
        have = done.images if done and done.candidate == candidate else self.history.images(candidate)
        left = self.training_seconds(candidate, seconds)
        if candidate.head not in self.history.snapshots and not (done and done.candidate.head == candidate.head):
            left -= costs.head(candidate, limits.head_images)
        if left < 0:
            return 0
        if not candidate.recipe:
            have = have or limits.head_images
            widest = int(min(limits.all_images, have + left / costs.image(candidate) / SAFETY))
            return widest if costs.task.has_linear_head else have
        more = (left - (0 if have else costs.overhead(candidate))) / costs.image(candidate)
        if have + more < min(LEAST_STEPS * costs.batch, self._most_images) or more < costs.batch:
            return 0
        return int(min(have + more, self._most_images, self._useful_images(candidate), sys.maxsize))

    def _useful_images(self, candidate: Candidate) -> float:
        """A trial that has converged needs only its cool-down, and one that has not begun is unlikely to need more."""
        if candidate in self.history.snapshots:
            like = [candidate] if self._has_converged(candidate) else []
        else:
            like = [each for each in self.history.snapshots if self._has_converged(each)]
        trunk = max(map(self.history.images, like), default=math.inf)
        return trunk + max(COOL_DOWN_SHARE * trunk, COOL_DOWN_EPOCHS * self.limits.all_images)

    def _piece(self, candidate: Candidate) -> Work | None:
        """Give a candidate's next piece of work, unless it should be finished instead."""
        costs, have, reach = self.costs, self.history.images(candidate), self._reach(candidate)
        if not reach or self._has_converged(candidate):
            return None
        if not candidate.recipe:
            images = min(4 * have, self.limits.training_images, reach) if have else self.limits.head_images
            return Work(candidate, images) if images > 1.5 * have else None
        worthwhile = LEAST_PIECE_OVERHEADS * costs.overhead(candidate) / costs.image(candidate)
        steps = costs.task.least_steps  # on a small target, the first piece would otherwise be many epochs
        first = costs.batch * min(
            max(FIRST_PIECE_STEPS, 2 * steps // 3),
            max(steps // 5, FIRST_PIECE_EPOCHS * self.limits.training_images // costs.batch),
        )
        wanted = max(first, (3 if have < 4 * first else 2) * have, have + worthwhile / 2 * costs.has_gpu)
        wanted = min(wanted, have + max(MOST_PIECE_SECONDS / costs.image(candidate), worthwhile))
        images = int(min(wanted, (TRUNK_SHARE if have else FIRST_PIECE_SHARE) * reach))
        least = have / 4 if self.history.is_in_doubt(candidate) else max(worthwhile, have / 2)
        if have and images < int(wanted) and images - have < least:
            return None
        return Work(candidate, max(have + costs.batch, images // costs.batch * costs.batch))

    def _untried(self, leader: Candidate, running: Collection[Candidate]) -> Iterator[Work]:
        """With time to spare, yield a first piece for each model, and each of the leader's or the user's recipes."""

        def kind(each: Candidate) -> object:
            by_recipe = self.limits.tries_each_recipe or each.model == leader.model
            return each.model, each.recipe and (each.recipe.kind if by_recipe else "trial")

        tried = {kind(each) for each in (*self.history.snapshots, *self.history.failures, *running)}
        works = [work for each in self.candidates if kind(each) not in tried and (work := self._piece(each))]
        for work in sorted(
            works, key=lambda work: self.forecast.mean(Work(work.candidate, self._reach(work.candidate), True))
        ):
            is_spare = self._reach(leader, self.seconds - 2 * self._seconds_of(work)) == self._reach(leader, math.inf)
            if is_spare and self._is_free(work, running):
                yield work

    def _is_free(self, work: Work, running: Collection[Candidate]) -> bool:
        return not {work.candidate, work.candidate.head} & {*running}

    def _is_short_of_time(self) -> bool:
        """Whether no trial has begun, or one has stopped short, for want of time."""
        trials = [each for each in self.candidates if each.recipe and self.history.can_go_on(each)]
        if any(self._reach(each) < self._reach(each, math.inf) for each in trials if each in self.history.snapshots):
            return True
        return bool(trials) and not any(each.recipe for each in (*self.history.snapshots, *self.history.failures))

    def _seconds_of(self, work: Work) -> float:
        costs, candidate = self.costs, work.candidate
        head = 0 if candidate.head in self.history.snapshots else costs.head(candidate, self.limits.head_images)
        if head and not candidate.recipe:
            return head
        return (
            head + costs.overhead(candidate) + (work.images - self.history.images(candidate)) * costs.image(candidate)
        )

    def _has_converged(self, candidate: Candidate) -> bool:
        least = max(
            self.costs.task.least_steps * self.costs.batch, self.costs.task.least_epochs * self.limits.training_images
        )
        return self.history.has_converged(candidate, least)

    @property
    def _most_images(self) -> float:
        return most_images(self.limits, self.costs.batch)


def most_images(limits: SearchLimits, batch: int) -> float:
    """Count the images that the user's epochs allow a trial. It takes at least a step before and after validating."""
    return max(2, int(limits.epochs * limits.training_images / batch)) * batch if limits.epochs else math.inf
