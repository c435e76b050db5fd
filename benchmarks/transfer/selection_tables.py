"""Print the tables of docs/evidence.md's section on selection. Given a file, also draw regret against compute in it.

python benchmarks/transfer/selection_tables.py [FIGURE]
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from markdown_tables import show
from recipe import read

import selection
from kiteray.scores.judging import judge

SHARES = (0.05, 0.1, 0.15, 0.2, 0.25, 0.35, 0.5)
BAR_SHARE = 0.25
DESIGNED_ON = ["blood_pbc", "cifar100", "dtd10"]  # the others joined after the rules of `select` were fixed
AT_THE_BAR = partial(selection.select, share=BAR_SHARE)
SIMPLER = {
    "the static order's top three": partial(selection.best_static, top=3),
    "`rank`'s top three": partial(selection.best_ranked, top=3),
    "plain successive halving": selection.plain_halving,
    "the whole search": selection.search,
}
ORDERS = {"`probe`": "probe", "`probe` on two depths": "two_depths", "`probe` on four depths": "four_depths"}


def curve() -> dict[float, pd.DataFrame]:
    return {share: selection.judged(partial(selection.select, share=share)) for share in SHARES}


def with_error(by_target: pd.Series) -> str:
    return f"{by_target.mean():z.2f} ±{by_target.sem():.2f}"


def truths() -> None:
    found = {target: {model.name: model.truth for model in own} for (target, _), own in selection.cases().items()}
    table = pd.DataFrame(found).sort_index()
    cells = table.apply(lambda own: [f"**{each:.1f}**" if each == own.max() else f"{each:.1f}" for each in own])
    for name, method in ((f"`select` with {BAR_SHARE:.0%}", AT_THE_BAR), ("the whole search", selection.search)):
        cells.loc[f"regret of {name}"] = selection.judged(method).regret.map("{:z.1f}".format)
    show(["model", *table], cells.itertuples())


def searches() -> None:
    found = {f"`select` with {share:.0%}": own for share, own in curve().items()}
    found[f"`select` with {BAR_SHARE:.0%}, on the later targets alone"] = selection.judged(AT_THE_BAR).drop(DESIGNED_ON)
    found[f"`select` with {BAR_SHARE:.0%}, its shortlist's rule held out"] = selection.held_out(BAR_SHARE)
    found[f"`select` with {BAR_SHARE:.0%}, without the cheap CNN"] = selection.judged(
        partial(AT_THE_BAR, with_cnn=False)
    )
    found |= {name: selection.judged(method) for name, method in SIMPLER.items()}
    rows = (
        [name, f"{own.compute.mean():.0%}", with_error(own.regret), f"{own.regret.max():z.1f}"]
        for name, own in found.items()
    )
    show(["search", "compute", "regret", "worst target"], rows)


def judged_orders() -> pd.DataFrame:
    """The mean τ and regret, by order and target."""
    rows = []
    for (target, _), models in selection.cases().items():
        accuracies, places = np.array([model.truth for model in models]), selection.static_places(target)
        values = {name: [model.scores[column] for model in models] for name, column in ORDERS.items()}
        values["static order"] = [places[model.name] for model in models]
        for name, own in values.items():
            found = judge(np.array(own), accuracies, accuracies.max())
            rows.append((name, target, found.weighted_tau, found.regret))
    return pd.DataFrame(rows, columns=["order", "target", "tau", "regret"]).groupby(["order", "target"]).mean()


def orders() -> None:
    table, rows = judged_orders(), []
    static = table.loc["static order"]
    for name in ORDERS:
        own = table.loc[name]
        rows.append([name, *map(with_error, (own.tau, own.regret, own.tau - static.tau, static.regret - own.regret))])
    rows.append(["static order", with_error(static.tau), with_error(static.regret), "", ""])
    show(["ordered by", "τ", "regret", "τ gained on the static order", "regret saved"], rows)


def stopping() -> None:
    rows = []
    for rule, own in read("stopping.csv").groupby("rule", sort=False):
        parts = (own[own.trials == trials] for trials in ("shortlists", "all runs"))
        rows.append(
            [rule, *(cell for each in parts for cell in (f"{each.compute.mean():.0%}", with_error(each.regret)))]
        )
    show(["rule", "shortlists: compute", "regret", "all runs: compute", "regret"], rows)


def draw(file: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6.4, 3.4), layout="constrained")
    axes = figure.subplots()
    means = pd.DataFrame(own.mean() for own in curve().values())
    axes.plot(100 * means.compute, means.regret, "o-", label="select, by budget")
    for (name, method), shape in zip(SIMPLER.items(), "s^Dv", strict=True):
        own = selection.judged(method).mean()
        axes.plot(100 * own.compute, own.regret, shape, label=name.replace("`", ""))
    axes.set(xlabel="compute, in % of the whole search", ylabel="regret, in points of accuracy", xlim=(0, 103))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(file, dpi=110)


TABLES = (truths, searches, orders, stopping)

if __name__ == "__main__":
    for table in TABLES:
        table()
    for file in sys.argv[1:]:
        draw(file)
