"""How often the 90% interval of each metric, and of a lead, holds the truth on small test sets.

python benchmarks/interval_coverage.py [--tests 100] [--metric classes/macro-f1] [--group-size 5]

Two models answer for a large simulated population, whose metric is the truth. Test sets are drawn from it at random.
"""

import argparse
from collections.abc import Callable

import numpy as np

from kiteray.tasks import TASKS
from kiteray.tasks.base import Encoding
from kiteray.tasks.dense_labels import Boxes
from kiteray.tasks.detection.box_metrics import box_row
from kiteray.tasks.segmentation.mask_metrics import pixel_counts

SIZES = (6, 20, 50, 200)
ERRORS = {"good": 0.2, "near-perfect": 0.02}
SHARES = np.array([0.5, 0.3, 0.15, 0.05])
HARDNESS = np.array([0.6, 1, 1.5, 3])  # the rare class is the hardest
NAMES = tuple("abcd")
POPULATION = 4000
RIVAL = 1.3  # times the errors

Population = tuple[np.ndarray, list[np.ndarray]]
"""The labels, and the outputs of a model and of its rival."""


def failures(generator: np.random.Generator, chances: np.ndarray, size: int) -> list[np.ndarray]:
    """Where each model fails. Half of the luck is the same for both, and for all the images of a group."""

    def luck() -> np.ndarray:
        return generator.random(chances.shape)

    shared = luck()[::size].repeat(size, axis=0)
    return [np.where(luck() < 0.5, shared, luck()) < factor * chances for factor in (1, RIVAL)]


def classes(generator: np.random.Generator, error: float, size: int) -> Population:
    labels = generator.choice(4, POPULATION // size, p=SHARES).repeat(size)
    wrong = (labels + generator.integers(1, 4, POPULATION)) % 4
    failed = failures(generator, error * HARDNESS[labels], size)
    return labels, [np.eye(4)[np.where(own, wrong, labels)] for own in failed]


def tags(generator: np.random.Generator, error: float, size: int) -> Population:
    labels = (generator.random((POPULATION // size, 4)) < SHARES).repeat(size, axis=0)
    failed = failures(generator, error * HARDNESS * np.where(labels, 1, SHARES), size)
    sureness = generator.random(labels.shape)
    outputs = [np.where(labels ^ own, 1, -1) * sureness * np.where(own, 0.7, 1) for own in failed]
    return np.where(generator.random(labels.shape) < 0.1, np.nan, labels), outputs


def numbers(generator: np.random.Generator, error: float, size: int) -> Population:
    """The errors are normal, and three times as large for one image in twenty."""
    labels = generator.normal(size=(POPULATION // size, 1)).repeat(size, axis=0)
    shared = generator.normal(size=(POPULATION // size, 1)).repeat(size, axis=0)
    scale = np.where(generator.random(labels.shape) < 0.05, 3, 1) * (error / 2.8) ** 0.5
    return labels, [
        labels + factor**0.5 * scale * (shared + generator.normal(size=labels.shape)) for factor in (1, RIVAL)
    ]


def masks(generator: np.random.Generator, error: float, size: int) -> Population:
    """Each picture has one object, which a model outlines roughly or misses."""
    kinds, areas = (
        generator.choice(4, POPULATION // size, p=SHARES).repeat(size),
        generator.integers(20, 120, POPULATION),
    )
    pixels, outputs = np.arange(256), []
    for failed in failures(generator, error * HARDNESS[kinds] / 2, size):
        found = np.where(failed, 0, areas * (1 + generator.normal(0, error / 2, POPULATION)))
        pairs = ([(pixels < each) * (kind + 1) for each in own] for kind, *own in zip(kinds, areas, found, strict=True))
        outputs.append(np.stack([pixel_counts(*pair, 5, 1) for pair in pairs]))
    return np.zeros(POPULATION), outputs


def boxes(generator: np.random.Generator, error: float, size: int) -> Population:
    """Each picture has one object, which a model finds roughly or puts elsewhere."""
    kinds, box = generator.choice(4, POPULATION // size, p=SHARES).repeat(size), np.array([0.1, 0.1, 0.5, 0.5])
    outputs = []
    for failed in failures(generator, error * HARDNESS[kinds] / 2, size):
        corners = box + generator.normal(0, error / 15, (POPULATION, 4)) + 0.4 * failed[:, None]
        found = np.c_[corners, generator.uniform(0.1, 1, POPULATION), kinds]
        outputs.append(np.stack([box_row(each[None], 1) for each in found]))
    return np.array([Boxes(NAMES, None, box[None], [kind], np.zeros((0, 4))) for kind in kinds], object), outputs


POPULATIONS: dict[str, Callable[..., Population]] = {
    "classes": classes,
    "multi-label": tags,
    "regression": numbers,
    "segmentation": masks,
    "detection": boxes,
}


def coverage(name: str, error: float, tests: int, size: int) -> dict[int, str]:
    """For each size of test set: the share of intervals that held the metric, and the lead, and their mean width."""
    kind, metric = name.split("/")
    generator = np.random.default_rng(0)
    labels, (outputs, rival) = POPULATIONS[kind](generator, error, size)
    task = TASKS[kind].judged_by(metric, Encoding(list(NAMES)), labels)
    truth = task.measure(outputs, labels)
    true_lead, found = task.metric.sign * (truth - task.measure(rival, labels)), {}
    for units in SIZES:
        results = []
        for _ in range(tests):
            rows = (size * generator.integers(POPULATION // size, size=(units, 1)) + np.arange(size)).ravel()
            groups = [str(row // size) for row in range(len(rows))]
            own = task.interval(outputs[rows], labels[rows], groups)
            lead = task.lead(outputs[rows], rival[rows], labels[rows], groups)
            results.append((own.low <= truth <= own.high, lead.low <= true_lead <= lead.high, own.high - own.low))
        found[units] = "{:.0%}, {:.0%} ({:.2f})".format(*np.mean(results, axis=0))
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--tests", type=int, default=100)
    parser.add_argument("--metric", action="append")
    parser.add_argument("--group-size", type=int, default=1, help="the sizes then count groups")
    options = parser.parse_args()
    print("| metric | model |", " | ".join(map(str, SIZES)), "|")
    for name in options.metric or [f"{kind}/{each.name}" for kind, task in TASKS.items() for each in task.metrics]:
        for model, error in ERRORS.items():
            cells = coverage(name, error, options.tests, options.group_size).values()
            print(f"| {name} | {model} |", " | ".join(cells), "|", flush=True)
