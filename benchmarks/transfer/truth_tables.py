"""The tables of README.md that show the truth and its noise."""

import numpy as np
import pandas as pd
from accuracies import CASE, ENLARGED, REPEATS, TRUTHS
from evidence import judged
from markdown_tables import show
from recipe import POOLS

from kiteray.scores.judging import judge


def with_best_in_bold(accuracies: pd.Series) -> list[str]:
    cells = accuracies.map("{:.1f}".format, na_action="ignore").fillna("")
    return list(cells.mask(accuracies == accuracies.max(), "**" + cells + "**"))


def truths() -> None:
    for pool in POOLS:
        table = TRUTHS.accuracy[pool].unstack("target")
        show([pool, *table], table.apply(with_best_in_bold).itertuples())
        gains = (TRUTHS.accuracy - TRUTHS.head_accuracy)[pool]
        print(f"Fine-tuning adds to the head:\n{gains.groupby('target').mean().round(1).to_dict()}")
        print(gains.groupby("model").mean().round(1).to_dict(), end="\n\n")


def noise() -> None:
    """The runs with a second seed, judged as if they were a score."""
    changes, rows = (REPEATS.accuracy - TRUTHS.accuracy).dropna(), []
    for (pool, target, _), own in judged(REPEATS.accuracy).iterrows():
        change = changes[pool, target]
        deviation = np.sqrt(np.mean(change**2) / 2)
        cells = (f"{deviation:.1f}", f"{change.abs().max():.1f}", f"{own.tau:.2f}", f"{own.regret:.1f}")
        rows.append([f"{pool} on {target}", str(len(change)), *cells])
    show(["repeated", "models", "deviation", "largest change", "τ", "regret"], rows)


def enlarged() -> None:
    """Each model's chosen recipe at its pool's resolution and at a larger one, with the first judged by the second."""
    trained = ENLARGED.dropna(subset="accuracy").merge(
        TRUTHS.reset_index(), on=[*CASE, "recipe"], suffixes=("", "_usual")
    )
    for (pool, target, resolution), own in trained.groupby(["pool", "target", "resolution"]):
        own = own.sort_values("accuracy_usual", ascending=False)
        columns = (own.model, own.recipe, with_best_in_bold(own.accuracy_usual), with_best_in_bold(own.accuracy))
        show([target, "recipe", f"{POOLS[pool].resolution} px", f"{resolution} px"], zip(*columns, strict=True))
        print(judge(own.accuracy_usual.to_numpy(), own.accuracy.to_numpy(), own.accuracy.max()), end="\n\n")


TABLES = (truths, noise, enlarged)
