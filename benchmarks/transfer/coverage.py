"""Do the 90% intervals cover, and is p_best calibrated? Disjoint probes of one large set give the true scores.

python benchmarks/transfer/coverage.py
"""

from itertools import combinations

import numpy as np
import pandas as pd
from extraction import Extraction
from recipe import HERE, PARENT, POOLS, target_path
from threadpoolctl import threadpool_limits

import kiteray
from kiteray.data.sampling import draw_samples
from kiteray.scores.inputs import Options, ScoreInput
from kiteray.scores.labels import Labels
from kiteray.scores.measure import measure
from kiteray.scores.table import SCORES
from kiteray.scores.uncertainty import Estimate, chances_of_best
from kiteray.selection.opening import open_target
from kiteray.settings import RankSettings

IMAGES = 20_000
SKIPPED = 20_020  # the images on which the widenings and p_best's caution were set
PROBES = {60: 80, 200: 50, 500: 40}  # how many, by size
MODELS = ("from-imagenet", "from-cifar10", "from-cifar100", "from-flowers17")
NAMES = ("kite", "ta", "ra", "ks", "probe", "probe-accuracy")
BINS = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)


def estimates(features: np.ndarray, twins: np.ndarray, labels: np.ndarray, size: int) -> list[dict[str, Estimate]]:
    """The large probe is dealt round-robin, so its stretches are balanced probes too."""
    found = []
    for seed in range(PROBES[size]):
        rows = slice(seed * size, (seed + 1) * size)
        inputs = ScoreInput(
            features[rows], Labels.of(labels[rows]), Options(seed=seed), twins[rows], in_sample_order=True
        )
        measured = measure(inputs, NAMES)
        found.append({name: Estimate.over_seeds([measured[name]], 1, SCORES[name].widening) for name in NAMES})
    return found


def judged(by_model: list[list[Estimate]], sign: int) -> tuple[dict, list[tuple[float, bool]]]:
    """Each probe is held against the mean of the others. Also every p_best of every subset, and if it was right."""
    values = np.array([[each.value for each in own] for own in by_model])
    truths = (values.sum(axis=1, keepdims=True) - values) / (values.shape[1] - 1)
    errors, margins = values - truths, np.array([[each.margin for each in own] for own in by_model])
    apart, forecasts, models = [], [], range(len(by_model))
    for sample, (own, truth) in enumerate(zip(zip(*by_model, strict=True), truths.T, strict=True)):
        centred = [Estimate(errors[model, sample], own[model].errors) for model in models]
        apart += [first.differs_from(second) for first, second in combinations(centred, 2)]
        for subset in (list(subset) for count in (2, 3, 4) for subset in combinations(models, count)):
            chances = chances_of_best([own[model] for model in subset], sign)
            forecasts += zip(chances, sign * truth[subset] == max(sign * truth[subset]), strict=True)
    spread = np.sqrt(np.mean([[np.sum(each.errors**2) for each in own] for own in by_model]) / np.mean(errors**2))
    found = {"covered": np.mean(abs(errors) <= margins), "differences_covered": 1 - np.mean(apart)}
    return found | {"stated_over_true_error": spread}, forecasts


if __name__ == "__main__":
    pool, target = POOLS["sources"], open_target(target_path("fashion-mnist"), RankSettings())
    [large] = draw_samples(target, SKIPPED + IMAGES, [0])
    files, labels = dict(list(large.files.items())[SKIPPED:]), large.labels.values[SKIPPED:]
    with kiteray.session() as session:
        extraction = Extraction(session, pool.resolution)
        twins = extraction.twins(PARENT, files, 0)
        features = [extraction.features(pool.models[model], files) for model in MODELS]
    coverage, forecasts = [], []
    for size in PROBES:
        with threadpool_limits(1):
            measured = [estimates(own, twins, labels, size) for own in features]
        for name in NAMES:
            found, own = judged([[each[name] for each in samples] for samples in measured], SCORES[name].sign)
            coverage.append({"score": name, "probe_size": size, "probes": PROBES[size]} | found)
            forecasts += [(name, *forecast) for forecast in own]
    pd.DataFrame(coverage).to_csv(HERE / "coverage.csv", index=False, float_format="%.3f")
    table = pd.DataFrame(forecasts, columns=["score", "stated", "was_best"])
    bins = table.groupby(["score", pd.cut(table.stated, BINS, include_lowest=True, labels=BINS[1:]).rename("up_to")])
    means = bins.agg(forecasts=("stated", "size"), stated=("stated", "mean"), was_best=("was_best", "mean"))
    means.to_csv(HERE / "calibration.csv", float_format="%.3f")
