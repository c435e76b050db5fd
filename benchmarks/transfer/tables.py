"""Print the tables of README.md from the committed CSV files.

python benchmarks/transfer/tables.py
"""

from collections.abc import Collection
from itertools import pairwise

import choice
import pandas as pd
import truth_tables
from accuracies import CASE, TRUTHS
from evidence import SIZES, by_seed, judged, scores, standard_error, static
from markdown_tables import show
from recipe import KITE, MEASURED, PAPER_VARIANTS, POOLS, TARGETS, UNSOLVED, read

DEPTHS = {"`probe`": "probe", "`probe` on two depths": "two_depths", "`probe` on four depths": "four_depths"}
TWINS = ("default", "relative ra", "shared twin", "shared twin, gaussian kernel", "shared twin, laplacian kernel")
COARSE = ("cifar10", "cifar100", "dtd10")
ABLATIONS = (
    *("default", "gaussian kernel", "laplacian kernel", "8 dimensions", "128 dimensions", "all dimensions"),
    *("he-uniform", "xavier-normal", "gaussian-noise", "shared twin"),
    *(f"probe of {size}" for size in (100, 200, 300, 400)),
    *PAPER_VARIANTS,
)


def titled(variant: str) -> str:
    return variant.replace("probe of", "sample of").replace("default", "own twins")


def mean(by_case: pd.Series, digits: int = 2, spread: bool = True) -> str:
    by_sample = by_case.groupby("seed").mean()
    deviation = f" ±{by_sample.std():.{digits}f}" if spread and by_sample.std() > 1e-9 else ""
    return f"{by_sample.mean():z.{digits}f}{deviation}"


def with_error(by_case: pd.Series) -> str:
    return f"{by_case.mean():z.2f} ±{standard_error(by_case):.2f}"


def results_row(name: str, results: pd.DataFrame) -> list[str]:
    pools = (results.loc[pool] for pool in POOLS)
    cells = [cell for own in pools for cell in (mean(own.tau), mean(own.pearson, spread=False), mean(own.regret, 1))]
    return [name, *cells, mean(results.tau, spread=False), mean(results.regret, 1, spread=False)]


def results() -> None:
    found = {name: judged(score.sign * scores()[name]) for name, score in MEASURED.items()}
    seconds = read("times.csv").mean(numeric_only=True)
    rows = [
        [*results_row(f"`{name}`", found[name]), f"{1000 * seconds[name]:.0f}"]
        for name in sorted(found, key=lambda name: -found[name].tau.mean())
    ]
    rows.append([*results_row("static order", judged(static())), ""])
    rows.append([*results_row("the head's test accuracy", judged(by_seed(TRUTHS.head_accuracy))), ""])
    show(["score", "families: τ", "r", "regret", "sources: τ", "r", "regret", "both: τ", "regret", "ms"], rows)
    print(f"Twins add, in a model's own forward work:\n{(SIZES.twin_gflops / SIZES.gflops).groupby('pool').mean()}\n")


def depths() -> None:
    """What `probe` gains on the static order among families, with the features of several depths."""
    probes, baseline = read("probes.csv").assign(pool="families").set_index([*CASE, "seed"]), judged(static())
    gains = {name: (judged(probes[column]) - baseline).dropna() for name, column in DEPTHS.items()}
    rows = ([name, with_error(own.tau), with_error(-own.regret)] for name, own in gains.items())
    show(["against the static order", "τ gained", "regret saved"], rows)


def rules() -> None:
    def row(name: str, weights: choice.Weights, own: pd.DataFrame) -> list[str]:
        by_pool = [mean(own.tau[pool], spread=False) for pool in POOLS]
        return [name, ", ".join(map(str, weights)), *by_pool, with_error(own.tau), with_error(own.regret)]

    rows = [row(rule, choice.fitted(rule), choice.held_out(rule)) for rule in choice.RULES]
    rows.append(row("static order", (), judged(static())))
    show(["rule", "weights", "families: τ", "sources: τ", "both: τ", "regret"], rows)


def twins() -> None:
    """Kite's ways to compare across architectures, on the first sample, which all of them have."""

    def cells(variant: str, pool: str) -> list[str]:
        # The sources have one architecture, so their own twins are shared.
        values = scores(variant.removeprefix("shared twin, ") if pool == "sources" else variant).kite.dropna()
        if pool not in values.index:
            return ["", ""]
        own = judged(values).loc[pool].xs(0, level="seed")
        return [with_error(own.tau), f"{own.regret.mean():.1f}"]

    rows = ([titled(variant), *(cell for pool in POOLS for cell in cells(variant, pool))] for variant in TWINS)
    show(["`kite`", "families: τ", "regret", "sources: τ", "regret"], rows)


def ablations() -> None:
    def cell(variant: str, pool: str, name: str, targets: Collection[str] = TARGETS) -> str:
        values = MEASURED[name].sign * choice.on(scores(variant)[name].dropna(), targets)
        return mean(judged(values).loc[pool].pearson, spread=False) if pool in values.index else ""

    columns = [(pool, name) for pool in POOLS for name in (*KITE, "probe")]
    header = [f"{pool}: `{name}`" if name == "kite" else f"`{name}`" for pool, name in columns]
    show(
        ["Pearson", *header],
        ([titled(variant), *(cell(variant, *each) for each in columns)] for variant in ABLATIONS),
    )
    for targets in (COARSE, [target for target in UNSOLVED if target not in COARSE]):
        print(f"sources, {targets}:", {name: cell("default", "sources", name, targets) for name in KITE})
    print()


def uncertainty() -> None:
    table = read("coverage.csv").set_index(["score", "design"])
    cells = table.apply(lambda row: f"{row.covered:.0%}, {row.differences_covered:.0%}", axis=1).unstack(fill_value="")
    cells = cells.loc[table.index.unique("score"), table.index.unique("design")]
    names = ("`{}`{}{}".format(*name.partition(",")) for name in cells.index)
    show(["score", *cells], ([name, *row] for name, row in zip(names, cells.to_numpy(), strict=True)))
    table = read("calibration.csv").set_index(["judged_on", "score", "up_to"])
    bands = table.apply(lambda row: f"{row.stated:.0%}, {row.was_best:.0%}", axis=1).unstack()
    rows = [[f"`{name}`", *bands.loc["held out", name]] for name in table.index.unique("score")]
    spans = (f"{100 * low:.0f} to {high:.0%}" for low, high in pairwise([0, *bands]))
    show(["`p_best`", *spans], [*rows, ["`probe`, nearly equal models", *bands.loc["nearly equal", "probe"]]])


if __name__ == "__main__":
    for table in (*truth_tables.TABLES, results, depths, rules, twins, ablations, uncertainty):
        table()
