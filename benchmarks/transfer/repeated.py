"""Scores on many disjoint samples of each data set, saved once. The mean of the other samples is a sample's truth.

python benchmarks/transfer/large_samples.py && python benchmarks/transfer/repeated.py
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from large_samples import SMALL_POOLS, TARGETS, load
from recipe import CHECKPOINTS
from threadpoolctl import threadpool_limits

from kiteray.execution.ray.allocator import keep_freed_memory
from kiteray.scores.inputs import Options, ScoreInput
from kiteray.scores.labels import Labels
from kiteray.scores.measure import PARTS, Measurement, measure_parts
from kiteray.scores.table import DEFAULT_SCORES, SCORES
from kiteray.scores.uncertainty import Estimate

BALANCED = "probe, balanced accuracy"


class Design(NamedTuple):
    """The images of each class in a sample, which repeat over the classes, and how many samples get intervals."""

    per_class: tuple[int, ...]
    samples: int


EVEN = {"6 a class": Design((6,), 16), "20 a class": Design((20,), 6)}
OF_FASHION = {"6 a class": Design((6,), 40), "20 a class": Design((20,), 20), "50 a class": Design((50,), 20)}
LONG_TAILS = {
    "3 rare classes of 10": Design((2, 20, 20, 3, 20, 20, 2, 20, 20, 20), 16),
    "7 rare classes of 10": Design((2, 3, 8, 2, 3, 8, 2, 3, 8, 2), 24),
}
LEAST_SAMPLES = 8  # with fewer, the truth is too uncertain itself


@dataclass(frozen=True)
class Case:
    """One pool of models on one data set, sampled in one way."""

    target: str
    pool: str
    design: str

    def estimates(self, name: str) -> Iterator[tuple[list[Estimate], np.ndarray]]:
        """For each sample, the models' estimates of a score, and their true values."""
        with np.load(self._path) as saved:
            values, halves = saved[name], saved[f"{name} halves"]
        truths = (values.sum(axis=0) - values) / (len(values) - 1)
        widening = SCORES[name.partition(",")[0]].widening
        for own_values, own_halves, truth in zip(values, halves, truths, strict=False):
            measured = map(Measurement, own_values, own_halves.tolist())
            yield [Estimate.over_seeds([each], 1, widening) for each in measured], truth

    @property
    def is_measured(self) -> bool:
        return self._path.exists()

    @property
    def _path(self):
        return CHECKPOINTS / f"{self.target}-{self.pool}-{self.design}.npz"

    def measure(self, design: Design) -> None:
        labels, models = load(self.target, self.pool)
        by_class = [np.flatnonzero(labels == each) for each in range(labels.max() + 1)]
        sizes = np.resize(design.per_class, len(by_class))
        count = min(len(rows) // size for rows, size in zip(by_class, sizes, strict=True))
        if count < LEAST_SAMPLES:
            return
        samples = []
        for seed in range(min(count, 4 * design.samples)):
            rows = np.concatenate([own[seed * size :][:size] for own, size in zip(by_class, sizes, strict=True)])
            parts = PARTS if seed < design.samples else PARTS[:1]
            samples.append([self._scores(own[rows], twin[rows], labels[rows], seed, parts) for own, twin in models])
        arrays = {}
        for name in samples[0][0]:
            arrays[name] = [[each[name][0] for each in sample] for sample in samples]
            arrays[f"{name} halves"] = [[each[name][1:] for each in sample] for sample in samples[: design.samples]]
        np.savez(self._path, **arrays)

    def _scores(self, features: np.ndarray, twin: np.ndarray, labels: np.ndarray, seed: int, parts: range) -> dict:
        inputs = ScoreInput(features, Labels.of(labels), Options(seed=seed), twin, in_sample_order=True)
        found = measure_parts(inputs, DEFAULT_SCORES, parts)
        if self.design in LONG_TAILS:  # where the rare classes weigh most
            inputs.options = Options(seed=seed, metric="balanced-accuracy")
            found[BALANCED] = measure_parts(inputs, ["probe"], parts)["probe"]
        return found


CASES = {
    Case(target, pool, name): design
    for pool in SMALL_POOLS
    for target in TARGETS
    for name, design in (OF_FASHION | LONG_TAILS if target == "fashion-mnist" else EVEN).items()
}

if __name__ == "__main__":
    keep_freed_memory()
    with threadpool_limits(1):
        for case, design in CASES.items():
            if not case.is_measured:
                case.measure(design)
                print(case, flush=True)
