"""The rules that may order a ranking, and the choice among them, leaving one target out at a time."""

from collections.abc import Callable, Collection
from functools import cache

import numpy as np
import pandas as pd
from evidence import COSTS, by_seed, judged, scores, standard_error
from recipe import TARGETS

DEFAULT = scores()
PROBE = DEFAULT.probe
SMALL = (0, 0.005, 0.01, 0.02, 0.04, 0.08)
LARGE = (0, 0.25, 0.5, 1, 2)


def learning_curve(weight: float) -> pd.Series:
    """The slope against the logarithm of the probe's size, carried on to the size of the training split."""
    sizes = (200, 300, 400, 500)
    curves = pd.concat([*(scores(f"probe of {size}").probe for size in sizes[:-1]), PROBE], axis=1)
    slopes = np.polyfit(np.log(sizes), curves.T, 1)[0]
    return PROBE + weight * slopes * np.log(by_seed(COSTS.images) / sizes[-1])


# The simplest first: no fitted number before one, and then the cheaper.
RULES: dict[str, tuple[Callable[[float], pd.Series], tuple[float, ...]]] = {
    "`probe`": (lambda _: PROBE, (0,)),
    "`ks`": (lambda _: DEFAULT.ks, (0,)),
    "`kite` with one twin for all": (lambda _: scores("shared twin").kite, (0,)),
    "`kite`": (lambda _: DEFAULT.kite, (0,)),
    "`probe` on the whole training split": (lambda _: by_seed(scores("probe of all").probe.droplevel("seed")), (0,)),
    "`probe` + w ln parameters": (lambda weight: PROBE + weight * np.log(by_seed(COSTS.parameters)), SMALL),
    "`probe` + w ln GFLOPs": (lambda weight: PROBE + weight * np.log(by_seed(COSTS.gflops)), SMALL),
    "`probe` + w ln layers": (lambda weight: PROBE + weight * np.log(by_seed(COSTS.layers)), SMALL),
    "`probe` + w `ks`": (lambda weight: PROBE + weight * DEFAULT.ks, LARGE),
    "`probe` + w learning curve": (learning_curve, LARGE),
    "`probe` + w ln `kite`": (lambda weight: PROBE + weight * np.log(DEFAULT.kite), SMALL),
    "`ta` / `ra` to the power w": (lambda weight: DEFAULT.ta / DEFAULT.ra**weight, LARGE),
}


@cache
def outcome(rule: str, weight: float) -> pd.DataFrame:
    return judged(RULES[rule][0](weight))


def on(results: pd.DataFrame, targets: Collection[str]) -> pd.DataFrame:
    return results[results.index.get_level_values("target").isin(targets)]


def fitted(rule: str, targets: Collection[str]) -> float:
    return max(RULES[rule][1], key=lambda weight: on(outcome(rule, weight), targets).tau.mean())


def held_out(rule: str, targets: Collection[str] = TARGETS) -> pd.DataFrame:
    """Each target under the weight that the others give."""
    return pd.concat(on(outcome(rule, fitted(rule, set(targets) - {each})), [each]) for each in targets).sort_index()


def choose(targets: Collection[str] = TARGETS) -> str:
    """The simplest rule within one standard error of the best τ, and of that rule's regret."""
    results = {rule: held_out(rule, targets) for rule in RULES}
    best = max(results.values(), key=lambda own: own.tau.mean())
    losses = {rule: (best.tau - own.tau, own.regret - best.regret) for rule, own in results.items()}
    return next(rule for rule, own in losses.items() if all(loss.mean() <= standard_error(loss) for loss in own))


def choice_held_out() -> tuple[pd.DataFrame, list[str]]:
    """Each target under the rule and the weight that the others choose."""
    others = {target: set(TARGETS) - {target} for target in TARGETS}
    rules = {target: choose(rest) for target, rest in others.items()}
    results = (on(outcome(rule, fitted(rule, others[target])), [target]) for target, rule in rules.items())
    return pd.concat(results), list(rules.values())
