"""What a ranking without twins costs on masks and boxes, against classification of the same pictures.

python benchmarks/dense_cost.py TARGET... [--model NAME]... [--commands]

Each run has a cold cache. By default it runs in this process, after the imports, and its CPU time counts, so that
no fixed cost hides the difference. With --commands, whole `kiteray rank` commands on Ray are timed by the clock.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import kiteray
from kiteray.data.target import Target
from kiteray.settings import SelectSettings, TargetSettings

MODELS = ["timm:mobilenetv3_small_100.lamb_in1k", "timm:efficientnet_b0.ra_in1k", "timm:resnet18.a1_in1k"]
SCORES = SelectSettings.default_scores  # the default ones that need no twins


def as_classes(target: str, folder: Path) -> int:
    """Deal a target's pictures over as many folders as it has classes, and count them."""
    opened = Target(target, TargetSettings())
    classes, entries = max(2, len(opened.summary(0).classes)), opened.usable()
    for number, (entry, image) in enumerate(opened.read(entries)):
        path = folder / f"class_{number % classes}" / f"{number}{Path(entry.path).suffix}"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(image.data)
    return len(entries)


def seconds(target: str, models: list[str], is_command: bool) -> float:
    clock = time.perf_counter if is_command else time.process_time
    with tempfile.TemporaryDirectory() as home:
        os.environ["KITERAY_HOME"], started = home, clock()
        if is_command:
            options = [
                f"--target={target}",
                *(f"--score={name}" for name in SCORES),
                *(f"--model={name}" for name in models),
            ]
            subprocess.run([sys.executable, "-m", "kiteray_cli", "rank", *options], check=True, capture_output=True)
        else:
            kiteray.rank(target, models, scores=SCORES, address="in-process")
        return clock() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="+")
    parser.add_argument("--model", action="append")
    parser.add_argument("--commands", action="store_true")
    given = parser.parse_args()
    models = given.model or MODELS
    with tempfile.TemporaryDirectory() as unused:  # imports and downloads
        os.environ["KITERAY_HOME"] = unused
        kiteray.rank(given.targets[0], models, scores=SCORES, probe_size=8, address="in-process")
    print("| target | pictures | masks or boxes | classes | ratio |\n|---|---|---|---|---|")
    for target in given.targets:
        with tempfile.TemporaryDirectory() as folder:
            pictures = as_classes(target, Path(folder))
            dense, plain = (seconds(each, models, given.commands) for each in (target, folder))
        print(f"| {Path(target).stem} | {pictures} | {dense:.1f} s | {plain:.1f} s | {dense / plain:.2f} |", flush=True)
