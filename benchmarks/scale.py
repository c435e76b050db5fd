"""The driver's own time and memory for each model, as the real scheduler is given ten times the models.

python benchmarks/scale.py
"""

import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np

COUNTS = (10, 100, 1000)
IMAGES = 64


def measure(count: int) -> None:
    from torch import nn

    import kiteray

    images = np.random.default_rng(0).integers(256, size=(IMAGES, 32, 32, 3), dtype=np.uint8)
    models = [nn.Sequential(nn.Conv2d(3, 8, 5, stride=4), nn.ReLU()) for _ in range(count)]
    with tempfile.TemporaryDirectory() as os.environ["KITERAY_HOME"]:
        started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF)
        ranking = kiteray.rank((images, np.arange(IMAGES) % 2), models, resolution=32, scores="ta")
        seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF)
    assert len(ranking.ranking) == count
    driver = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"| {count:,} | {seconds:.1f} s | {driver:.1f} s | {after.ru_maxrss / 1024:.0f} MiB |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(int(sys.argv[1]))
    else:
        print("| models | whole run | driver's CPU | driver's peak |\n|--:|--:|--:|--:|", flush=True)
        for count in COUNTS:
            subprocess.run([sys.executable, __file__, str(count)], check=True)
