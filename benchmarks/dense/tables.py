"""Print the manual's tables from the CSV files here. `select` is replayed on the recorded trials."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cases
import numpy as np
import pandas as pd
from accuracies import TRUTHS as CLASSIFICATION_TRUTHS
from halving import Checkpoint, Curve, as_select, keep_all, replay
from markdown_tables import show

from kiteray.scores.judging import judge, static_order
from kiteray.scores.table import SCORES
from kiteray.search.shortlist import choose_shortlist
from kiteray.settings import SelectSettings

TRIALS, FROZEN, REFERENCE = map(cases.read, (cases.TRIALS, cases.SCORES, cases.REFERENCE))
TASKS = FROZEN.groupby("target").task.first()
TARGETS = list(cases.TARGETS)


@dataclass(frozen=True, eq=False)
class Model:
    """What was recorded of one model on one target."""

    name: str
    rows: pd.DataFrame

    gflops = property(lambda self: self.rows.gflops.iloc[0])
    has_batch_norm = property(lambda self: self.rows.has_batch_norm.iloc[0])

    def checkpoints(self, recipe: str) -> list[Checkpoint]:
        """A trial that diverged stays last in its remaining rounds."""
        rows = self.rows[self.rows.recipe == recipe].fillna({"validation": -np.inf, "validation_loss": np.inf})
        found = [Checkpoint((row.validation, -row.validation_loss), row.steps, row.test) for row in rows.itertuples()]
        return (found + found[-1:] * 2)[:3]

    def curves(self) -> list[Curve]:
        return [Curve(self.name, each, self.checkpoints(each)) for each in self.rows.recipe.unique() if each != "head"]


def models_of(target: str) -> dict[str, Model]:
    rows = TRIALS[(TRIALS.target == target) & (TRIALS.seed == 0)]
    return {name: Model(name, own) for name, own in rows.groupby("model")}


def trained(models: Sequence[Model], rule: Callable = keep_all, heads_alone: bool = False) -> float:
    """Give the test result of whichever head or finished trial is best in validation."""
    curves = [curve for model in models for curve in model.curves() if not heads_alone]
    finished = [*(model.checkpoints("head")[0] for model in models), *replay(curves, rule)[0]]
    return max(finished, key=lambda checkpoint: checkpoint.validation).accuracy


def truths() -> pd.DataFrame:
    """Models by targets: the test result of the recipe that validation chose."""
    return pd.DataFrame({each: {name: trained([own]) for name, own in models_of(each).items()} for each in TARGETS})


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


def show_reference() -> None:
    plain = REFERENCE.pivot(index="model", columns="target", values="test").reindex(columns=TARGETS).dropna()
    rows = [
        [name, *(f"{TRUTH[each][name]:.1f} / {row[each]:.1f}" for each in TARGETS)] for name, row in plain.iterrows()
    ]
    show(["kiteray / plain", *TARGETS], rows)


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


def shortlist(target: str, top: int = SelectSettings().top) -> list[Model]:
    ranked = [models_of(target)[name] for name in frozen(target).sort_values("select").index]
    return [ranked[place] for place in choose_shortlist(ranked, top).places]


def show_selection() -> None:
    searches = {
        "`select`": lambda target: trained(shortlist(target), as_select),
        "`select --top 5`": lambda target: trained(shortlist(target, 5), as_select),
        "`select --method linear`": lambda target: trained(shortlist(target), heads_alone=True),
        "`select --top 1`": lambda target: trained(shortlist(target, 1)),
        "the static order's first": lambda target: TRUTH[target][static(target).idxmax()],
    }
    regrets = {name: [TRUTH[each].max() - search(each) for each in TARGETS] for name, search in searches.items()}
    rows = [[name, *(f"{value:.1f}" for value in (*own, np.mean(own)))] for name, own in regrets.items()]
    show(["points lost", *TARGETS, "mean"], rows)


if __name__ == "__main__":
    show_truths()
    show_reference()
    show_scores()
    show_selection()
