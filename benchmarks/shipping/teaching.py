"""Add to teaching.csv what MobileNetV3-Small gains from a teacher in the same time, with a quarter of the labels.

python benchmarks/shipping/teaching.py TARGETS_FOLDER [SIDE]...

Nothing else may run meanwhile.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cases import MOBILENET, append, as_files, is_done, read, split

import kiteray

TARGETS, BUDGET = ("cifar10", "clothing", "dtd10"), "120s"
TEACHER = "timm:convnext_tiny.fb_in22k_ft_in1k"
SIDES = ("alone", "taught, with unlabelled images", "taught")


def measure(folder: Path, target: str, side: str, scratch: Path) -> dict:
    training, test = split(folder, target, "train"), split(folder, target, "test")
    labelled = training.groupby("label").sample(frac=0.25, random_state=0)
    unlabelled = as_files(training.drop(labelled.index), scratch / "unlabelled")[0].parent
    options = ({}, {"teacher": TEACHER, "unlabelled": unlabelled}, {"teacher": TEACHER})[SIDES.index(side)]
    started = time.monotonic()
    run = kiteray.select(labelled, MOBILENET, budget=BUDGET, **options)
    seconds, winner = time.monotonic() - started, run.verification.results[0]
    print(*run.verification.notes, sep="\n")
    return {
        "accuracy": 100 * np.mean(run.model.predict(as_files(test, scratch / "test")) == test.label.to_numpy()),
        "seconds": seconds,
        "resolution": winner.resolution,
        "images": run.verification.learnt_from,
    }


if __name__ == "__main__":
    for target in TARGETS:
        for side in sys.argv[2:] or SIDES:
            if not is_done("teaching.csv", case := {"target": target, "side": side}):
                with tempfile.TemporaryDirectory() as os.environ["KITERAY_HOME"]:
                    found = measure(Path(sys.argv[1]), target, side, Path(os.environ["KITERAY_HOME"]))
                append("teaching.csv", case | found)
    print(read("teaching.csv").pivot(index="side", columns="target", values="accuracy"))
