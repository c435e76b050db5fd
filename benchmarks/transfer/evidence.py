"""The committed scores, and how well any ordering of the models does against the truth."""

import numpy as np
import pandas as pd
from accuracies import CASE, TRUTHS, of_judged_models
from recipe import read

from kiteray.scores.judging import judge, static_order

MEASURES = ["tau", "pearson", "regret"]

SIZES, _SCORES = of_judged_models(read("sizes.csv")).set_index(CASE), of_judged_models(read("scores.csv"))


def scores(variant: str = "default") -> pd.DataFrame:
    return _SCORES[_SCORES.variant == variant].set_index([*CASE, "seed"]).drop(columns="variant").sort_index()


def by_seed(values: pd.Series) -> pd.Series:
    """What does not depend on the probe, repeated for each seed."""
    index = scores().index
    return pd.Series(values.reindex(index.droplevel("seed")).to_numpy(), index)


def judged(values: pd.Series) -> pd.DataFrame:
    """By pool, target and seed. An ordering that says nothing counts as no correlation."""
    rows, accuracies = {}, TRUTHS.accuracy
    best = accuracies.groupby(["pool", "target"]).max()
    frame = values.dropna().to_frame("value").join(accuracies)
    for key, own in frame.groupby(["pool", "target", "seed"]):
        found = judge(own.value.to_numpy(), own.accuracy.to_numpy(), best[key[:2]])
        rows[key] = (found.weighted_tau or 0, found.pearson or 0, found.regret)
    return pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows, names=["pool", "target", "seed"]), MEASURES)


def static() -> pd.Series:
    values = {}
    for pool, truths in TRUTHS.accuracy.groupby("pool"):
        targets = {target: own.droplevel([0, 1]).to_dict() for target, own in truths.groupby("target")}
        for target, own in targets.items():
            others = [each for name, each in targets.items() if name != target]
            values |= {(pool, target, model): rank for model, rank in static_order(others, own).items()}
    return by_seed(pd.Series(values))


def standard_error(by_case: pd.Series) -> float:
    """Targets are the independent units."""
    by_target = by_case.groupby("target").mean()
    return by_target.std() / np.sqrt(len(by_target))
