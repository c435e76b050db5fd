"""Do the 90% intervals cover, and is p_best calibrated on a data set that its prior was not chosen on?

python benchmarks/transfer/coverage.py, after large_samples.py and repeated.py
"""

from collections.abc import Iterator
from itertools import combinations

import pandas as pd
from recipe import HERE
from repeated import BALANCED, CASES, LONG_TAILS, Case
from threadpoolctl import threadpool_limits

from kiteray.scores.table import DEFAULT_SCORES, SCORES
from kiteray.scores.uncertainty import Estimate, chances_of_best

BANDS = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)
SEPARATIONS = (0.5, 0.7, 1, 1.4, 2, 4)
CLOSE_ENOUGH = 0.05


def coverage(name: str, cases: list[Case]) -> dict:
    scores, differences, samples = [], [], [sample for case in cases for sample in case.estimates(name)]
    for estimates, truths in samples:
        misses = [Estimate(each.value - truth, each.errors) for each, truth in zip(estimates, truths, strict=True)]
        scores += [abs(each.value) <= each.margin for each in misses]
        differences += [not first.differs_from(second) for first, second in combinations(misses, 2)]
    shares = {"covered": sum(scores) / len(scores), "differences_covered": sum(differences) / len(differences)}
    return {"samples": len(samples)} | shares


def forecasts(name: str, case: Case) -> Iterator[tuple]:
    """Every p_best of every set of two models or more, under each separation, and whether that model was best."""
    sign = SCORES[name].sign
    for estimates, truths in case.estimates(name):
        models = range(len(truths))
        for subset in (list(each) for count in models[1:] for each in combinations(models, count + 1)):
            were_best = sign * truths[subset] == max(sign * truths[subset])
            for separation in SEPARATIONS:
                chances = chances_of_best([estimates[model] for model in subset], sign, separation)
                yield from (
                    (case.target, case.pool, separation, *each) for each in zip(chances, were_best, strict=True)
                )


def by_band(table: pd.DataFrame) -> pd.DataFrame:
    bands = table.groupby(pd.cut(table.stated, BANDS, include_lowest=True, labels=BANDS[1:]).rename("up_to"))
    return bands.agg(forecasts=("stated", "size"), stated=("stated", "mean"), was_best=("was_best", "mean"))


def choose(table: pd.DataFrame) -> float:
    """The most cautious separation that keeps every band close enough, or else the one that comes nearest."""
    bands = {separation: by_band(own) for separation, own in table.groupby("separation")}
    return min(
        bands, key=lambda each: (max(CLOSE_ENOUGH, (bands[each].stated - bands[each].was_best).abs().max()), each)
    )


def calibration(name: str, cases: list[Case]) -> pd.DataFrame:
    rows = [row for case in cases for row in forecasts(name, case)]
    table = pd.DataFrame(rows, columns=["target", "pool", "separation", "stated", "was_best"])
    held_out = [own[own.separation == choose(table[table.target != each])] for each, own in table.groupby("target")]
    chosen = table[table.separation == choose(table)]
    judged = {
        "held out": pd.concat(held_out),
        "nearly equal": chosen[(chosen.target == "fashion-mnist") & (chosen.pool == "sources")],
    }
    found = pd.concat({each: by_band(own) for each, own in judged.items()}, names=["judged_on"]).reset_index()
    return found.assign(score=name, separation=choose(table)).set_index(["score", "separation"])


if __name__ == "__main__":
    measured = [case for case in CASES if case.is_measured]
    covered = [
        {"score": name, "design": design} | coverage(name, [case for case in measured if case.design == design])
        for name in (*DEFAULT_SCORES, BALANCED)
        for design in dict.fromkeys(case.design for case in measured)
        if name != BALANCED or design in LONG_TAILS
    ]
    pd.DataFrame(covered).to_csv(HERE / "coverage.csv", index=False, float_format="%.3f")
    even = [case for case in measured if case.design not in LONG_TAILS]
    with threadpool_limits(1):
        calibrated = pd.concat(calibration(name, even) for name in DEFAULT_SCORES)
    calibrated.to_csv(HERE / "calibration.csv", float_format="%.3f")
