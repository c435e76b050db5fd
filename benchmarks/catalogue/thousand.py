"""Rank 1,000 tiny checkpoints with `--zoo all`, from a stand-in for the Hub on loopback, on a cluster of three nodes.

python benchmarks/catalogue/thousand.py [CHECKPOINTS]

The cluster and the stand-in are those of the tests, so this needs Linux and `unshare`.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

import kiteray

IMAGES = 64


def drive(address: str) -> None:
    """In a process of its own, so that the stand-in's work and memory do not count."""
    images = np.random.default_rng(0).integers(256, size=(IMAGES, 32, 32, 3), dtype=np.uint8)
    started = time.perf_counter()
    run = kiteray.rank((images, np.arange(IMAGES) % 2), zoo="all", budget="1h", address=address)
    seconds, used = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF)
    print(f"{len(run.ranking):,} ranked and {len(run.failed) + len(run.excluded)} left out in {seconds:.0f} s")
    # getrusage's peak would be the parent's, which a process inherits.
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    print(f"the driver: {used.ru_utime + used.ru_stime:.0f} s of CPU, {peak / 1024:.0f} MiB at its peak")


def main(count: int) -> None:
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    import stand_in
    from nodes import Nodes

    repositories = {f"stand-in/tiny-{number}": stand_in.tiny_repository(number) for number in range(count)}
    size = len(repositories["stand-in/tiny-0"]["model.safetensors"])
    with tempfile.TemporaryDirectory() as temporary, stand_in.serving(repositories) as (hub, sent):
        (unused := (folder := Path(temporary)) / "unused").mkdir()
        catalogue = stand_in.write_catalogue(folder / "catalogue.csv", repositories, size)
        os.environ.update(HF_ENDPOINT=hub, HF_HUB_CACHE=f"{folder}/hub", HF_HUB_OFFLINE="0")
        os.environ.update(KITERAY_CATALOGUE=str(catalogue), KITERAY_HOME=f"{folder}/home")
        with closing(Nodes(unused, folder)) as cluster:
            for _ in range(2):
                cluster.add(num_cpus=1)
            subprocess.run([sys.executable, Path(__file__).resolve(), "--drive", cluster.address], check=True)
    fetched = sum(length for *_, length in sent)
    print(f"{len(sent):,} files and {fetched / 1e6:.1f} MB fetched; the weights have {count * size / 1e6:.1f} MB")


if __name__ == "__main__":
    drive(sys.argv[2]) if sys.argv[1:2] == ["--drive"] else main(int(sys.argv[1]) if sys.argv[1:] else 1000)
