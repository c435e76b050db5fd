"""Print the tables of docs/evidence.md from the committed CSV files.

python benchmarks/transfer/tables.py
"""

from collections import Counter
from collections.abc import Collection
from itertools import pairwise

import choice
import numpy as np
import pandas as pd
import selection_tables
from evidence import ALL_TRUTHS, CASE, COSTS, TRUTHS, by_seed, judged, scores, standard_error, static
from markdown_tables import show
from recipe import KITE, PAPER_VARIANTS, POOLS, TARGETS, TRIAL_POOLS, TRIAL_TARGETS, read

from kiteray.scores.table import IMAGE_SCORES
from kiteray.training.recipes import REVISION

COARSE = ("cifar10", "cifar100", "dtd10")
ABLATIONS = (
    *("default", "gaussian kernel", "laplacian kernel", "8 dimensions", "128 dimensions", "all dimensions"),
    *("he-uniform", "xavier-normal", "gaussian-noise", "shared twin"),
    *(f"probe of {size}" for size in (100, 200, 300, 400)),
    *PAPER_VARIANTS,
)


def mean(by_case: pd.Series, digits: int = 2, spread: bool = True) -> str:
    by_sample = by_case.groupby("seed").mean()
    deviation = f" ±{by_sample.std():.{digits}f}" if spread and by_sample.std() > 1e-9 else ""
    return f"{by_sample.mean():z.{digits}f}{deviation}"


def results_row(name: str, results: pd.DataFrame) -> list[str]:
    pools = (results.loc[pool] for pool in POOLS)
    cells = [cell for own in pools for cell in (mean(own.tau), mean(own.pearson, spread=False), mean(own.regret, 1))]
    return [name, *cells, mean(results.tau, spread=False), mean(results.regret, 1, spread=False)]


def fine_tuning() -> None:
    """`verify` against the plain reference, wherever both have been run on the same images."""
    case, pool = ["model", "target"], TRIAL_POOLS["families"]
    trials = read("trials.csv").query(f"pool == 'families' and revision == {REVISION}")
    trials, plain = (
        each[each.resolution.eq(pool.resolution) & each.seed.eq(0)] for each in (trials, read("reference.csv"))
    )
    found = trials.dropna(subset="accuracy").pivot(index=case, columns="recipe", values="accuracy")
    found = found[["head", "gentle", "layer-wise", "live"]]
    found["`verify`"] = trials[trials.chosen].set_index(case).accuracy
    found["reference"] = plain.loc[plain.groupby(case).validation_accuracy.idxmax()].set_index(case).accuracy
    found = found.dropna(subset="reference")
    lead = found["`verify`"] - found.reference
    rows = [
        [model, str(len(own)), *("" if np.isnan(each) else f"{each:.1f}" for each in own.mean())]
        + [f"{each:+z.1f}" for each in (lead[model].mean(), lead[model].min())]
        for model, own in found.groupby("model")
    ]
    show(["model", "targets", *found.columns, "lead", "least lead"], rows)
    print(f"{len(found)} of {len(pool.models) * len(TRIAL_TARGETS)} cases; the mean lead is {lead.mean():+.1f}.\n")


def results() -> None:
    found = {name: judged(score.sign * scores()[name]) for name, score in IMAGE_SCORES.items()}
    rows = [
        [*results_row(f"`{name}`", found[name]), f"{1000 * COSTS[name].mean():.0f}"]
        for name in sorted(found, key=lambda name: -found[name].tau.mean())
    ]
    rows.append([*results_row("static order", judged(static())), ""])
    rows.append([*results_row("the head's test accuracy", judged(by_seed(TRUTHS.head_accuracy))), ""])
    show(["score", "families: τ", "r", "regret", "sources: τ", "r", "regret", "both: τ", "regret", "ms"], rows)
    print(f"Twins add {np.mean(COSTS.twin_gflops / COSTS.gflops):.1f} times a model's own forward work.\n")


def noise() -> None:
    again = ALL_TRUTHS[ALL_TRUTHS.seed > 0].set_index([*CASE, "seed"]).accuracy
    changes, agreement = (again - TRUTHS.accuracy).dropna(), judged(again)
    for pool, own in changes.groupby("pool"):
        deviation, (tau, _, regret) = np.sqrt(np.mean(own**2) / 2), agreement.loc[pool].mean()
        gain = (TRUTHS.accuracy - TRUTHS.head_accuracy)[pool].mean()
        print(f"{pool}: fine-tuning adds {gain:.1f} points to the head. {len(own)} repeats: ", end="")
        print(f"deviation {deviation:.1f} points; as a score, τ {tau:.2f} and regret {regret:.1f}.")
    print()


def rules() -> None:
    def row(name: str, weight: str, own: pd.DataFrame) -> list[str]:
        by_pool = [mean(own.tau[pool], spread=False) for pool in POOLS]
        both = [f"{own[measure].mean():.2f} ±{standard_error(own[measure]):.2f}" for measure in ("tau", "regret")]
        return [name, weight, *by_pool, *both]

    rows = [
        row(rule, f"{choice.fitted(rule, TARGETS):g}" if len(weights) > 1 else "", choice.held_out(rule))
        for rule, (_, weights) in choice.RULES.items()
    ]
    nested, picks = choice.choice_held_out()
    rows += [row("static order", "", judged(static())), row("the whole choice, held out", "", nested)]
    show(["rule", "w", "families: τ", "sources: τ", "both: τ", "regret"], rows)
    print(f"Chosen: {choice.choose()}. With a target left out: {dict(Counter(picks))}")
    best = choice.best_rule()
    print(f"{best} over `probe`:\n{choice.lead(best, '`probe`').round(2)}")
    without = (choice.held_out(rule, without="dinov2-small").tau["families"].mean() for rule in (best, "`probe`"))
    print("Families without DINOv2: τ {:.2f} against {:.2f}\n".format(*without))


def ablations() -> None:
    def cell(variant: str, pool: str, name: str, targets: Collection[str] = TARGETS) -> str:
        values = IMAGE_SCORES[name].sign * choice.on(scores(variant)[name].dropna(), targets)
        return mean(judged(values).loc[pool].pearson, spread=False) if pool in values.index else ""

    columns = [(pool, name) for pool in POOLS for name in (*KITE, "probe")]
    header = [f"{pool}: `{name}`" if name == "kite" else f"`{name}`" for pool, name in columns]
    show(
        ["Pearson", *header],
        (
            [variant.replace("probe of", "sample of"), *(cell(variant, *each) for each in columns)]
            for variant in ABLATIONS
        ),
    )
    for targets in (COARSE, [target for target in TARGETS if target not in COARSE]):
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
    for table in (*selection_tables.TABLES, fine_tuning, results, noise, rules, ablations, uncertainty):
        table()
