"""Print the manual's tables from the CSV files here."""

from collections.abc import Callable

import cases
import numpy as np
import pandas as pd
from accuracies import TRUTHS as CLASSIFICATION_TRUTHS
from markdown_tables import show

from kiteray.scores.judging import judge, static_order
from kiteray.scores.table import SCORES

TRIALS, FROZEN = map(cases.read, (cases.TRIALS, cases.SCORES))
TASKS = FROZEN.groupby("target").task.first()
TARGETS = list(cases.TARGETS)


def truths() -> pd.DataFrame:
    """Models by targets: the test result of whichever head or finished trial was best in validation."""
    finished = TRIALS[TRIALS.seed == 0].dropna(subset="test")
    best_first = finished.sort_values(["validation", "validation_loss"], ascending=[False, True])
    return best_first.groupby(["model", "target"]).test.first().unstack()[TARGETS]


TRUTH = truths().reindex(cases.MODELS).dropna()


def frozen(target: str) -> pd.DataFrame:
    return FROZEN[FROZEN.target == target].set_index("model").loc[TRUTH.index]


def static(target: str) -> pd.Series:
    return pd.Series(static_order([TRUTH[each].to_dict() for each in TARGETS if each != target], set(TRUTH.index)))


def classification_order() -> pd.Series:
    """Each model's mean rank on the transfer benchmark's targets."""
    accuracies = CLASSIFICATION_TRUTHS.accuracy["families"].unstack()[TRUTH.index]
    return pd.Series(static_order([row.to_dict() for _, row in accuracies.iterrows()], set(TRUTH.index)))


def show_truths() -> None:
    rows = [[name, *(f"{value:.1f}" for value in row)] for name, row in TRUTH.iterrows()]
    show(["model", *TARGETS], rows)


def show_scores() -> None:
    orders: dict[str, Callable[[str], pd.Series]] = {
        "static order": static,
        "classification rank": lambda _: classification_order(),
    }
    for name in FROZEN.columns.intersection(list(SCORES)):
        orders[f"`{name}`"] = lambda target, name=name: SCORES[name].sign * frozen(target)[name]
    rows = {}
    for name, order in orders.items():
        values = {target: order(target)[TRUTH.index] for target in TARGETS}
        judged = {
            target: judge(own.to_numpy(), TRUTH[target].to_numpy(), TRUTH[target].max())
            for target, own in values.items()
            if own.notna().all()
        }
        if judged:
            table = pd.DataFrame({target: (each.weighted_tau or 0, each.regret) for target, each in judged.items()}).T
            rows[name] = table.groupby(TASKS).mean().reindex(["segmentation", "detection"]).to_numpy().ravel()
    lines = [
        [name, *("" if np.isnan(value) else f"{value:.{2 - place % 2}f}" for place, value in enumerate(row))]
        for name, row in rows.items()
    ]
    show(["order", "masks: τ", "regret", "boxes: τ", "regret"], lines)


if __name__ == "__main__":
    show_truths()
    show_scores()
