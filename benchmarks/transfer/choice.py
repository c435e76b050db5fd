"""The rules that may order a ranking, each judged on one target at a time with its weights fitted on the others."""

from collections.abc import Callable, Collection
from functools import cache
from itertools import product

import pandas as pd
from evidence import SIZES, by_seed, judged, scores
from recipe import POOLS, TARGETS

from kiteray.models.catalogue.entries import catalogue
from kiteray.models.catalogue.pretraining import prior_of
from kiteray.scores.overall import log_error

Weights = tuple[float, ...]


def prior(pool: str, model: str, parameters: int) -> float:
    """As a ranking gives it. Copies of ResNet-18 have their parent's."""
    entry = catalogue().get(POOLS[pool].models[model])
    return prior_of(entry and entry.pretraining and entry.pretraining.worth, parameters)


DEFAULT = scores()
ERROR = DEFAULT.probe.map(log_error)
PRIOR = by_seed(pd.Series({case: prior(case[0], case[2], size) for case, size in SIZES.parameters.items()}))
OF_EVIDENCE, OF_PRIOR = (0, 1, 2, 4, 8, 16), (0, 0.1, 0.2, 0.3, 0.5, 1)


def overall(evidence_weight: float, prior_weight: float) -> pd.Series:
    return -ERROR + evidence_weight * DEFAULT.logme + prior_weight * PRIOR


RULES: dict[str, tuple[Callable[..., pd.Series], list[Weights]]] = {
    "`probe`": (lambda: DEFAULT.probe, [()]),
    "`probe` on the whole training split": (lambda: by_seed(scores("probe of all").probe.droplevel("seed")), [()]),
    "the prior": (lambda: PRIOR, [()]),
    "`probe` and `logme`": (overall, list(product(OF_EVIDENCE, [0]))),
    "`probe` and the prior": (overall, list(product([0], OF_PRIOR))),
    "`overall`: all three": (overall, list(product(OF_EVIDENCE, OF_PRIOR))),
}


@cache
def outcome(rule: str, weights: Weights) -> pd.DataFrame:
    return judged(RULES[rule][0](*weights))


def on(results: pd.DataFrame, targets: Collection[str]) -> pd.DataFrame:
    return results[results.index.get_level_values("target").isin(targets)]


def fitted(rule: str, targets: Collection[str] = TARGETS) -> Weights:
    return max(RULES[rule][1], key=lambda weights: on(outcome(rule, weights), targets).tau.mean())


def held_out(rule: str) -> pd.DataFrame:
    """Each target under the weights that the others give."""
    results = (on(outcome(rule, fitted(rule, set(TARGETS) - {each})), [each]) for each in TARGETS)
    return pd.concat(results).sort_index()
