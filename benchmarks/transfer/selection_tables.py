"""Print the tables of docs/evidence.md's section on selection. Given a file, also draw regret against compute in it.

python benchmarks/transfer/selection_tables.py [FIGURE]
"""

import sys
from functools import partial

import pandas as pd
from markdown_tables import show
from recipe import read

import selection

SHARES = (0.05, 0.1, 0.15, 0.2, 0.25, 0.35, 0.5)
BAR_SHARE = 0.25
DESIGNED_ON = ["blood_pbc", "cifar100", "dtd10"]  # the others joined after the rules of `select` were fixed
AT_THE_BAR = partial(selection.select, share=BAR_SHARE)
SIMPLER = {
    "`rank`'s first row": partial(selection.best_ranked, top=1),
    "the static order's top three": partial(selection.best_static, top=3),
    "`rank`'s top three": partial(selection.best_ranked, top=3),
    "plain successive halving": selection.plain_halving,
    "the whole search": selection.search,
}


def curve() -> dict[float, pd.DataFrame]:
    return {share: selection.judged(partial(selection.select, share=share)) for share in SHARES}


def with_error(by_target: pd.Series) -> str:
    return f"{by_target.mean():z.2f} ±{by_target.sem():.2f}"


def by_target() -> None:
    methods = {f"`select` with {BAR_SHARE:.0%}": AT_THE_BAR, "the whole search": selection.search}
    found = {
        name + suffix: selection.judged(method, seed).regret.map("{:z.1f}".format)
        for seed, suffix in enumerate(("", ", second seed"))
        for name, method in methods.items()
    }
    table = pd.DataFrame(found).T.fillna("")
    show(["regret of", *table], table.itertuples())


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
    for (name, method), shape in zip(SIMPLER.items(), "*s^Dv", strict=True):
        own = selection.judged(method).mean()
        axes.plot(100 * own.compute, own.regret, shape, label=name.replace("`", ""))
    axes.set(xlabel="compute, in % of the whole search", ylabel="regret, in points of accuracy", xlim=(0, 103))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(file, dpi=110)


TABLES = (searches, by_target, stopping)

if __name__ == "__main__":
    for table in TABLES:
        table()
    for file in sys.argv[1:]:
        draw(file)
