"""Sharing the time of `select` among candidates of very different costs. Nothing here does any work."""

import heapq
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from kiteray.search.budget import ROUNDS, SAFETY
from kiteray.tasks.base import USEFUL_STEPS
from kiteray.training.recipes import Profile, Recipe

FEWEST_STEPS = 16
FAVOURITES = 2  # the first candidates, which stay one level ahead of the rest
PREPARATION_IMAGES = 256  # that live statistics and a new head each forward
RECIPE_ORDER = ("layer-wise", "live", "gentle")

Model = TypeVar("Model")


class Contender(NamedTuple):
    """A candidate whose step has been timed, with its recipes in the order in which they are worth trying."""

    profile: Profile
    recipes: Sequence[Recipe]


class Allowance(NamedTuple):
    """How many of its recipes a candidate tries, and for how many steps."""

    recipes: int = 0
    steps: int = 0


class Circumstances(NamedTuple):
    """What the time of a round depends on, besides its trials."""

    validation_images: int
    test_images: int
    actors: int


def by_priority(best_head_first: Sequence[Model], cheap_cnn: Model | None) -> list[Model]:
    """Order candidates as they get time: the one with the best head, the cheap CNN, and then the rest."""
    leader, *others = best_head_first
    return [leader, *sorted(others, key=lambda each: each is not cheap_cnn)]


def recipes_by_priority(recipes: Iterable[Recipe], is_cheap_cnn: bool) -> list[Recipe]:
    """Order recipes as they are worth trying. The cheap CNN is there for what live statistics can add."""
    order = ("live", *RECIPE_ORDER) if is_cheap_cnn else RECIPE_ORDER
    return sorted(recipes, key=lambda recipe: order.index(recipe.name))


def allocate(contenders: Sequence[Contender], wanted: int, given: Circumstances, seconds: float) -> list[Allowance]:
    """Raise each contender's allowance in turn, up to every recipe for `wanted` steps, while all fits in `seconds`.

    Steps are `wanted` halved some number of times, so that a larger budget often finds a smaller one's trials cached.
    """
    allowances = [Allowance()] * len(contenders)
    for fewest in (USEFUL_STEPS, FEWEST_STEPS):
        raises = [
            (level + (index >= FAVOURITES), index, allowance)
            for index, contender in enumerate(contenders)
            for level, allowance in enumerate(_levels(len(contender.recipes), wanted, fewest))
        ]
        for _, index, allowance in sorted(raises):
            raised = [*allowances[:index], allowance, *allowances[index + 1 :]]
            is_more = allowance > allowances[index] and allowance.steps >= allowances[index].steps
            if is_more and seconds_needed(contenders, raised, given) <= seconds:
                allowances = raised
    return allowances


def seconds_needed(contenders: Sequence[Contender], allowances: Sequence[Allowance], given: Circumstances) -> float:
    """Estimate the rounds and the tests, supposing that the costliest trials are the ones that stay."""
    by_kind: dict[object, list[float]] = {}
    tests = []
    for (profile, recipes), allowance in zip(contenders, allowances, strict=True):
        for recipe in recipes[: allowance.recipes]:
            images = given.validation_images + PREPARATION_IMAGES * (recipe.live_statistics or recipe.new_head)
            by_kind.setdefault(recipe.kind, []).append(call_seconds(profile, allowance.steps / ROUNDS, images))
        if allowance.recipes:
            tests.append(call_seconds(profile, 0, given.test_images))
    rounds = (
        [each for own in by_kind.values() for each in heapq.nlargest(math.ceil(len(own) / 2**number), own)]
        for number in range(ROUNDS)
    )
    return sum(_makespan(calls, given.actors) for calls in (*rounds, tests))


def call_seconds(profile: Profile, steps: float, images: int) -> float:
    """Estimate one call that loads a network, takes steps, predicts images and stores the result."""
    return SAFETY * (2 * profile.load_seconds + profile.seconds(steps, images))


def _levels(recipes: int, wanted: int, fewest: int) -> list[Allowance]:
    """List rising allowances. One recipe trains for half its steps before a second is worth a try."""
    shorter = [steps for halvings in range(20, 0, -1) if (steps := wanted >> halvings) >= fewest]
    levels = [Allowance(1, steps) for steps in shorter]
    levels += [Allowance(min(2, recipes), steps) for steps in shorter[-1:]] or [Allowance(1, wanted)]
    levels += [Allowance(count, wanted) for count in range(min(2, recipes), recipes + 1)]
    return list(dict.fromkeys(levels)) if recipes else []


def _makespan(calls: Iterable[float], actors: int) -> float:
    """Give each call, the longest first, to the actor that is free first."""
    ends = [0.0] * max(1, actors)
    for seconds in sorted(calls, reverse=True):
        heapq.heapreplace(ends, ends[0] + seconds)
    return max(ends)
