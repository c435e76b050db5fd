"""Add to reliability.csv how a winner's probabilities, promises and warnings hold on images that its run never saw.

python benchmarks/shipping/reliability.py TARGETS_FOLDER
"""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from cases import TARGETS, append, as_files, is_done, read, split

import kiteray

MODEL, BUDGET = "timm:mobilenetv3_large_100.ra_in1k", "60s"
PROMISES, BINS, STRANGERS = (0.8, 0.9, 0.95), 15, 25


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """The textbook's, with bins of equal width. It shares no code with kiteray's own figure."""
    gaps = pd.Series(confidence - is_right).groupby(np.minimum((confidence * BINS).astype(int), BINS - 1)).sum()
    return gaps.abs().sum() / len(confidence)


def measure(folder: Path, target: str, scratch: Path) -> dict:
    run = kiteray.select(split(folder, target, "train"), MODEL, budget=BUDGET, resolution=96)
    files = as_files(test := split(folder, target, "test"), scratch / "test")
    chances = run.model.predict_proba(files)
    is_right = np.array(run.model.classes)[chances.argmax(axis=1)] == test.label.to_numpy()
    raw = chances.astype(float) ** (1 / run.verification.reliability.gain)
    row = {
        "accuracy": is_right.mean(),
        "error_before": calibration_error(raw.max(axis=1) / raw.sum(axis=1), is_right),
        "error": calibration_error(chances.max(axis=1), is_right),
    }
    others = [split(folder, each, "test").sample(STRANGERS, random_state=0) for each in TARGETS if each != target]
    for name, images in {"own": files, "others": as_files(pd.concat(others), scratch / "others")}.items():
        row[f"unfamiliar_{name}"] = run.predict(images).to_pandas().unfamiliar.mean()
    for promise in PROMISES:
        with suppress(kiteray.InputError):  # the test was too small, or the winner too weak, to promise that
            accepted = run.predict(files, min_precision=promise).to_pandas().accepted.to_numpy()
            row |= {f"accepted_{promise}": accepted.mean(), f"precision_{promise}": is_right[accepted].mean()}
    return row


if __name__ == "__main__":
    for target in TARGETS:
        if not is_done("reliability.csv", case := {"target": target}):
            with tempfile.TemporaryDirectory() as os.environ["KITERAY_HOME"]:
                append("reliability.csv", case | measure(Path(sys.argv[1]), target, Path(os.environ["KITERAY_HOME"])))
    print(read("reliability.csv").mean(numeric_only=True))
