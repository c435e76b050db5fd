"""The rules that may order a ranking, and the choice among them, leaving one target out at a time."""

from collections.abc import Callable, Collection
from functools import cache

import numpy as np
import pandas as pd
from accuracies import MODELS
from evidence import SIZES, by_seed, judged, scores, standard_error
from recipe import TARGETS

DEFAULT = scores()
PROBE = DEFAULT.probe
SMALL = (0, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64)
LARGE = (0, 0.25, 0.5, 1, 2)


def learning_curve(weight: float) -> pd.Series:
    """The slope against the logarithm of the probe's size, carried on to the size of the training split."""
    sizes = (200, 300, 400, 500)
    curves = pd.concat([*(scores(f"probe of {size}").probe for size in sizes[:-1]), PROBE], axis=1)
    slopes = np.polyfit(np.log(sizes), curves.T, 1)[0]
    return PROBE + weight * slopes * np.log(by_seed(SIZES.images) / sizes[-1])


# The simplest first: no fitted number before one, and then the cheaper.
RULES: dict[str, tuple[Callable[[float], pd.Series], tuple[float, ...]]] = {
    "`probe`": (lambda _: PROBE, (0,)),
    "`ks`": (lambda _: DEFAULT.ks, (0,)),
    "`kite` with a shared twin": (lambda _: scores("shared twin").kite, (0,)),
    "`kite`": (lambda _: DEFAULT.kite, (0,)),
    "`probe` on the whole training split": (lambda _: by_seed(scores("probe of all").probe.droplevel("seed")), (0,)),
    "`probe` + w ln parameters": (lambda weight: PROBE + weight * np.log(by_seed(SIZES.parameters)), SMALL),
    "`probe` + w ln GFLOPs": (lambda weight: PROBE + weight * np.log(by_seed(SIZES.gflops)), SMALL),
    "`probe` + w ln layers": (lambda weight: PROBE + weight * np.log(by_seed(SIZES.layers)), SMALL),
    "`probe` + w `ks`": (lambda weight: PROBE + weight * DEFAULT.ks, LARGE),
    "`probe` + w learning curve": (learning_curve, LARGE),
    "`probe` + w ln `kite`": (lambda weight: PROBE + weight * np.log(DEFAULT.kite), SMALL),
    "`ta` / `ra` to the power w": (lambda weight: DEFAULT.ta / DEFAULT.ra**weight, LARGE),
}


@cache
def outcome(rule: str, weight: float, without: str | None = None) -> pd.DataFrame:
    values = RULES[rule][0](weight)
    return judged(values[values.index.get_level_values("model") != without])


def on(results: pd.DataFrame, targets: Collection[str]) -> pd.DataFrame:
    return results[results.index.get_level_values("target").isin(targets)]


@cache
def fitted(rule: str, targets: Collection[str]) -> float:
    return max(RULES[rule][1], key=lambda weight: on(outcome(rule, weight), targets).tau.mean())


def others(target: str, targets: Collection[str] = TARGETS) -> frozenset[str]:
    return frozenset(targets) - {target}


def held_out(rule: str, targets: Collection[str] = TARGETS, without: str | None = None) -> pd.DataFrame:
    """Each target under the weight that the others give."""
    results = (on(outcome(rule, fitted(rule, others(each, targets)), without), [each]) for each in targets)
    return pd.concat(results).sort_index()


def lead(rule: str, over: str, targets: Collection[str] = TARGETS) -> pd.DataFrame:
    """In τ and in regret saved, with a standard error for the draw of the targets and one for that of the models."""

    def gains(without: str | None = None) -> pd.DataFrame:
        return (held_out(rule, targets, without) - held_out(over, targets, without))[["tau", "regret"]] * [1, -1]

    jackknives = [pd.DataFrame([gains(model).mean() for model in models]) for models in MODELS.values()]
    by_models = np.sqrt(sum((len(each) - 1) * each.var(ddof=0) for each in jackknives))
    return pd.DataFrame({"gain": gains().mean(), "by_targets": gains().apply(standard_error), "by_models": by_models})


def best_rule(targets: Collection[str] = TARGETS) -> str:
    return max(RULES, key=lambda rule: held_out(rule, targets).tau.mean())


def choose(targets: Collection[str] = TARGETS) -> str:
    """The simplest rule that the one with the best τ does not lead by more than a standard error."""
    best = best_rule(targets)
    leads = ((rule, lead(best, rule, targets)) for rule in RULES)
    return next(rule for rule, own in leads if all(own.gain <= np.hypot(own.by_targets, own.by_models)))


def choice_held_out() -> tuple[pd.DataFrame, list[str]]:
    """Each target under the rule and the weight that the others choose."""
    rules = {target: choose(others(target)) for target in TARGETS}
    results = (on(outcome(rule, fitted(rule, others(target))), [target]) for target, rule in rules.items())
    return pd.concat(results), list(rules.values())
