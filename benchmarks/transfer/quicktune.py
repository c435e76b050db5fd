"""Write stopping.csv: what the rules for dropping trials lose on Quick-Tune's learning curves.

Its runs have only validation accuracies, so regret is against the best last epoch of the same trials.

python benchmarks/transfer/quicktune.py FOLDER, which holds quicktune_runs.parquet and quicktune_curves.parquet
"""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from halving import Checkpoint, Curve, as_select, better_half, replay
from kiteray.search.budget import ROUNDS
from recipe import HERE

from kiteray.settings import SelectSettings

EPOCHS, DRAWS, RECIPES = 50, 200, 3
EQUAL_ROUNDS = [EPOCHS * number // ROUNDS for number in range(1, ROUNDS + 1)]
# A run's schedule of rates stands in for the kind of its recipe.
RULES = {
    "`select`'s rule": (as_select, EQUAL_ROUNDS),
    "the better half of all, at the same epochs": (better_half, EQUAL_ROUNDS),
    "the better half after 5 and 16 epochs": (better_half, [5, 16, EPOCHS]),
    "the better half after 1 and 5 epochs": (better_half, [1, 5, EPOCHS]),
}


def shortlists(runs: pd.DataFrame) -> Iterator[list[int]]:
    """Draw as many models as `select` trains, with up to three runs of each."""
    random, by_model = np.random.default_rng(0), [own.to_numpy() for own in runs.groupby("model").groups.values()]
    for _ in range(DRAWS):
        models = random.choice(len(by_model), SelectSettings().top, replace=False)
        yield [run for model in models for run in random.permutation(by_model[model])[:RECIPES]]


def curves_of(runs: pd.DataFrame, epochs: pd.DataFrame, ends: Sequence[int]) -> dict[int, Curve]:
    def checkpoints(run: int) -> list[Checkpoint]:
        return [Checkpoint((top1,), cost, top1) for top1, cost in epochs.loc[run].loc[ends, ["top1", "cost"]].values]

    return {run.Index: Curve(run.model, run.sched, checkpoints(run.Index)) for run in runs.itertuples()}


def outcome(curves: list[Curve], rule) -> dict[str, float]:
    finished, cost = replay(curves, rule)
    ends = [curve.rounds[-1] for curve in curves]
    return {"regret": max(ends).accuracy - max(finished).accuracy, "compute": cost / sum(end.cost for end in ends)}


if __name__ == "__main__":
    folder, rows = Path(sys.argv[1]), []
    complete = pd.read_parquet(folder / "quicktune_runs.parquet").query(f"epochs == {EPOCHS}").set_index("run")
    epochs = pd.read_parquet(folder / "quicktune_curves.parquet").set_index(["run", "epoch"]).sort_index()
    epochs["cost"] = epochs.groupby("run").seconds.cumsum()
    for dataset, runs in complete.groupby("dataset"):
        for name, (rule, ends) in RULES.items():
            curves = curves_of(runs, epochs, ends)
            for trials, draws in {"shortlists": shortlists(runs), "all runs": [runs.index]}.items():
                found = pd.DataFrame(outcome([curves[run] for run in draw], rule) for draw in draws).mean()
                rows.append({"dataset": dataset, "rule": name, "trials": trials, **found})
    pd.DataFrame(rows).to_csv(HERE / "stopping.csv", index=False, float_format="%.4g")
