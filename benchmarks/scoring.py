"""`probe` with its intervals on large samples, against fitting every penalty in turn and bisecting the temperature.

Both run on one core, take turns on each part of the sample, and are timed in CPU seconds. With --halves, fewer than
the 32 halves are timed, and their mean stands for the rest. All the parts are then timed on Ray's workers, as a run
spreads them, by the clock on the wall.

python benchmarks/scoring.py [--halves N] [--width D]
"""

import argparse
import time

import numpy as np
from threadpoolctl import threadpool_limits

import kiteray
from kiteray.execution.session import Session, gather
from kiteray.progress import Observer
from kiteray.scores.cost import plan_pieces
from kiteray.scores.halves import HALVES, draw_halves
from kiteray.scores.held_out import PENALTIES
from kiteray.scores.inputs import ScoreInput
from kiteray.scores.labels import Labels
from kiteray.scores.measure import measure_parts
from kiteray.scores.softmax import SHARPNESS_BOUNDS
from kiteray.settings import ExtractionSettings

CASES = ((5000, 1000), (20_000, 10), (20_000, 100))  # images and classes


def features_of(labels: np.ndarray, width: int) -> np.ndarray:
    """Like a network's: not negative, with a falling spectrum, and classes that overlap."""
    generator = np.random.default_rng(0)
    centres = generator.normal(size=(labels.max() + 1, 128)) * 0.07 * np.log(labels.max() + 1) ** 1.2
    hidden = (centres[labels] + generator.normal(size=(len(labels), 128))) * np.arange(1, 129) ** -0.4
    mixed = hidden @ generator.normal(size=(128, width)) + generator.normal(size=(len(labels), width))
    return np.maximum(mixed, 0).astype(np.float32)


def plain_probe(features: np.ndarray, labels: np.ndarray) -> float:
    """The steps that release 0.1.0 took, with today's correction of the classes' shares."""
    count, targets = len(labels), np.eye(labels.max() + 1)[labels]
    rows = features[:, features.max(axis=0) > features.min(axis=0)].astype(np.float64)
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    rows = rows - rows.mean(axis=0)
    components = rows @ np.linalg.eigh(rows.T @ rows).eigenvectors
    components = components * np.where((components**3).sum(axis=0) < 0, -1, 1)
    eigenvalues = np.sum(components**2, axis=0)
    basis = np.column_stack([np.full(count, count**-0.5), components / np.sqrt(eigenvalues)])
    projected, folds = basis.T @ targets, np.arange(count)[:, None]

    def held_out_errors(penalty: float) -> np.ndarray:
        shrunk = basis * np.append(1, eigenvalues / (eigenvalues + penalty))
        errors = targets - shrunk @ projected
        errors[folds] = np.linalg.solve(1 - shrunk[folds] @ basis[folds].transpose(0, 2, 1), errors[folds])
        return errors

    errors = min(map(held_out_errors, PENALTIES * eigenvalues.mean()), key=lambda errors: np.sum(errors**2))
    outputs = targets - errors + (targets - targets.mean(axis=0)) / (count - 1)
    margins = outputs - outputs.max(axis=1, keepdims=True)
    true_margins, (low, high) = margins[np.arange(count), labels], SHARPNESS_BOUNDS
    for _ in range(28):
        sharpness = np.sqrt(low * high)
        weights = np.exp(sharpness * margins)
        totals = weights.sum(axis=1)
        rising = np.sum(true_margins - (weights * margins).sum(axis=1) / totals) >= 0
        low, high = (sharpness, high) if rising else (low, sharpness)
    return float(np.mean(np.exp(sharpness * true_margins) / totals))


async def seconds_on_ray(session: Session, inputs: ScoreInput, pieces: list[list[int]]) -> float:
    executor = session.executor(ExtractionSettings(), Observer())
    few = inputs.take(np.arange(2 * len(inputs.labels.counts)))
    await gather(executor.compute(measure_parts, few, ["probe"], [0]) for _ in pieces)  # starts the workers
    started, shared = time.perf_counter(), executor.share(inputs)
    await gather(executor.compute(measure_parts, shared, ["probe"], parts) for parts in pieces)
    return time.perf_counter() - started


def compare(session: Session, images: int, classes: int, width: int, halves: int) -> None:
    labels = np.arange(images) % classes
    inputs = ScoreInput(features_of(labels, width), Labels.of(labels))
    parts = [np.arange(images), *draw_halves(inputs.labels, 0)[:halves]]
    values, seconds = np.zeros((2, 2, len(parts)))
    measure_parts(inputs.take(np.arange(2 * classes)), ["probe"], [0])  # imports SciPy
    for part, rows in enumerate(parts):
        started = time.process_time()
        values[0, part] = plain_probe(inputs.features[rows], labels[rows])
        between = time.process_time()
        [values[1, part]] = measure_parts(inputs, ["probe"], [part])["probe"]
        seconds[:, part] = between - started, time.process_time() - between
    plain, own = seconds[:, 0] + HALVES * seconds[:, 1:].mean(axis=1)
    gaps, pieces = np.abs(values[0] - values[1]), plan_pieces(inputs.labels, width, ["probe"])
    print(f"{images:,} × {width:,}, {classes:,} classes: {plain:.0f} s against {own:.1f} s, {plain / own:.1f} times")
    spread = session.run(seconds_on_ray(session, inputs, [parts for parts, _ in pieces]))
    print(f"  on Ray: {spread:.1f} s, {plain / spread:.1f} times")
    print(f"  probe {values[1, 0]:.3f} differs by {gaps[0]:.0e}, and a half by {gaps[1:].max():.0e} at most")
    print(f"  {len(pieces)} pieces, at {sum(cost for _, cost in pieces) / own:.0f} planned GFLOPs a second", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--halves", type=int, default=HALVES)
    parser.add_argument("--width", type=int, default=512)
    given = parser.parse_args()
    with kiteray.session() as current, threadpool_limits(1):
        for case in CASES:
            compare(current, *case, given.width, given.halves)
