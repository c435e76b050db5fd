"""`select` and simpler searches, replayed on the recorded trials. Compute is in GFLOPs, and tests are not counted."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import pandas as pd
from accuracies import MODELS, TRIALS
from halving import Checkpoint, Curve, Rule, as_select, better_half, keep_all, replay
from kiteray.search.allocation import Circumstances, Contender, allocate, by_priority, recipes_by_priority
from kiteray.search.budget import PREDICTIONS_PER_STEP
from recipe import read

from kiteray.scores.judging import static_order
from kiteray.search.shortlist import choose_shortlist
from kiteray.settings import SelectSettings
from kiteray.training.recipes import Profile, recipes_for


@dataclass(frozen=True, eq=False)
class Model:
    """What was recorded of one model on one target, with its scores on one sample."""

    name: str
    scores: pd.Series
    trials: pd.DataFrame

    gflops = property(lambda self: self.scores.gflops)
    has_batch_norm = property(lambda self: self.scores.has_batch_norm)

    @property
    def profile(self) -> Profile:
        """With GFLOPs in the place of seconds."""
        return Profile(self.has_batch_norm, 1, 0, PREDICTIONS_PER_STEP * self.gflops)

    @property
    def head(self) -> Checkpoint:
        return self._checkpoints("head")[0]

    @property
    def truth(self) -> float:
        """The test accuracy of the recipe that validation chose."""
        return self.trials[self.trials.chosen].accuracy.item()

    def curves(self, recipes: Iterable | None = None) -> list[Curve]:
        recipes = recipes_for(self.profile) if recipes is None else recipes
        return [Curve(self.name, recipe.kind, self._checkpoints(recipe.name)) for recipe in recipes]

    def _checkpoints(self, recipe: str) -> list[Checkpoint]:
        rows = self.trials[self.trials.recipe == recipe].itertuples()
        return [Checkpoint((row.validation_accuracy, -row.validation_loss), row.gflops, row.accuracy) for row in rows]


class Outcome(NamedTuple):
    accuracy: float
    cost: float


Search = Callable[[list[Model]], Outcome]


@cache
def cases(training_seed: int = 0) -> dict[tuple[str, int], list[Model]]:
    """The models by target and sample, for each target on which all of them were trained."""
    trials = dict(list(TRIALS.query("pool == 'families' and seed == @training_seed").groupby(["target", "model"])))
    return {
        (target, seed): [Model(row.model, row, trials[target, row.model]) for _, row in scores.iterrows()]
        for (target, seed), scores in read("probes.csv").groupby(["target", "seed"])
        if all((target, model) in trials for model in MODELS["families"])
    }


def train(models: Sequence[Model], curves: Iterable[Curve], rule: Rule, spent: float = 0) -> Outcome:
    """Fit the heads, take the trials through the rounds, and choose on validation."""
    finished, cost = replay(curves, rule)
    heads = [model.head for model in models]
    winner = max([*heads, *finished], key=lambda checkpoint: checkpoint.validation)
    return Outcome(winner.accuracy, spent + cost + sum(head.cost for head in heads))


def search(models: Sequence[Model], rule: Rule = keep_all, spent: float = 0) -> Outcome:
    """Start every recipe of every model."""
    return train(models, [curve for model in models for curve in model.curves()], rule, spent)


def plain_halving(models: list[Model]) -> Outcome:
    return search(models, better_half)


def best_ranked(models: list[Model], top: int) -> Outcome:
    scoring = sum(model.gflops * model.scores["sample"] for model in models)
    return search(sorted(models, key=lambda model: -model.scores.probe)[:top], spent=scoring)


def static_places(target: str) -> dict[str, float]:
    others = {name: {model.name: model.truth for model in own} for (name, _), own in cases().items() if name != target}
    return static_order(list(others.values()), MODELS["families"])


def best_static(models: list[Model], top: int) -> Outcome:
    places = static_places(models[0].scores.target)
    return search(sorted(models, key=lambda model: -places[model.name])[:top])


def select(models: list[Model], share: float, top: int = SelectSettings().top, with_cnn: bool = True) -> Outcome:
    """`select` with a budget of `share` of the whole search. A trial that it would shorten was not recorded."""
    ranked = sorted(models, key=lambda model: (model.scores.raced_images, model.scores.raced_probe), reverse=True)
    places, cheap = choose_shortlist(ranked, top) if with_cnn else (range(top), None)
    cheap_cnn, scoring = (
        None if cheap is None else ranked[cheap],
        sum(model.gflops * model.scores.raced_images for model in models),
    )
    standings = sorted((ranked[place] for place in places), key=lambda model: model.head.validation, reverse=True)
    shortlist = by_priority(standings, cheap_cnn)
    contenders = [
        Contender(model.profile, recipes_by_priority(recipes_for(model.profile), model is cheap_cnn))
        for model in shortlist
    ]
    steps, left = (
        ranked[0].trials.steps.max(),
        share * search(models).cost - train(shortlist, [], keep_all, scoring).cost,
    )
    allowances = allocate(contenders, steps, Circumstances(validation_images(ranked[0]), 0, 1), left)
    curves = [
        curve
        for model, contender, allowance in zip(shortlist, contenders, allowances, strict=True)
        if allowance.steps == steps
        for curve in model.curves(contender.recipes[: allowance.recipes])
    ]
    return train(shortlist, curves, as_select, scoring)


def validation_images(model: Model) -> int:
    first = model.trials[model.trials.steps > 0].iloc[0]
    return round(first.gflops / model.gflops - PREDICTIONS_PER_STEP * first.steps)


def judged(method: Search, training_seed: int = 0) -> pd.DataFrame:
    """By target: the points lost against the best model's truth, and the share of the whole search's compute."""
    rows = [
        (target, max(model.truth for model in models) - outcome.accuracy, outcome.cost / search(models).cost)
        for (target, _), models in cases(training_seed).items()
        for outcome in [method(models)]
    ]
    return pd.DataFrame(rows, columns=["target", "regret", "compute"]).groupby("target").mean()


def held_out(share: float, tops: Collection[int] = range(2, 7)) -> pd.DataFrame:
    """Each target under the shortlist that loses least on the others."""
    rules = {
        (top, with_cnn): judged(partial(select, share=share, top=top, with_cnn=with_cnn))
        for top, with_cnn in product(tops, (True, False))
    }
    targets = next(iter(rules.values())).index
    best = {each: min(rules, key=lambda rule: tuple(rules[rule].drop(each).mean())) for each in targets}
    return pd.DataFrame([rules[rule].loc[each] for each, rule in best.items()]).rename_axis("target")
