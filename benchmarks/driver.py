"""The bytes, CPU time and memory of the driver in `rank` and `verify`, on three nodes, as the images grow forty times.

python benchmarks/driver.py [IMAGES...]

The cluster is that of the tests, so this needs Linux and `unshare`. The driver's node has no CPU and no actor.
To measure another version of kiteray, put it on PYTHONPATH.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from PIL import Image

import kiteray

FACTORY = "import torch\ndef make():\n    torch.manual_seed(0)\n    return torch.nn.Conv2d(3, 256, 8, stride=8)\n"
SETTINGS = {"scores": ["probe", "ra"], "resolution": 16, "probe_size": "all"}
TRAINING = {"epochs": 0.1, "recipes": "gentle"}
WARM_UP = 40


def write_images(folder: Path, count: int) -> None:
    random = np.random.default_rng(count)
    for number in range(count):
        (path := folder / f"class_{number % 10}" / f"{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(128, 128, 3), dtype=np.uint8)).save(path)


def measure(address: str, count: str) -> None:
    """Count what this process reads and writes as files, and what it serialises for Ray or is given by it."""
    from kiteray.execution.ray.patches import ray

    context, through_ray = ray._private.serialization.SerializationContext, []
    serialize, deserialize = context.serialize, context.deserialize_objects

    def sent(*arguments):
        through_ray.append((serialized := serialize(*arguments)).total_bytes)
        return serialized

    def received(self, objects, *arguments, **options):
        through_ray.extend(len(each.data) for each in objects if each.data)
        return deserialize(self, objects, *arguments, **options)

    def used() -> np.ndarray:
        files, peak = psutil.Process().io_counters(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        return np.array([files.read_chars + files.write_chars, sum(through_ray), peak, time.process_time()])

    def run(folder: str) -> list[np.ndarray]:
        before = used()
        ranking = kiteray.rank(folder, "python:tiny:make", address=address, **SETTINGS)
        between = used()
        verification = kiteray.verify(ranking, max_images=int(folder), address=address, **TRAINING)
        assert ranking.work.images_forwarded == 6 * int(folder) and verification.steps
        return [between - before, used() - between]

    with patch.multiple(context, serialize=sent, deserialize_objects=received), kiteray.session():
        run(str(WARM_UP))  # imports, and starts the actors
        for command, (*sizes, seconds) in zip(("rank", "verify"), run(count), strict=True):
            megabytes = " | ".join(f"{size / 1e6:.1f} MB" for size in sizes)
            print(f"| `{command}` | {int(count):,} | {megabytes} | {seconds:.2f} s |")


def main(counts: list[int]) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from nodes import Nodes

    print("| command | images | files | through Ray | rise of peak memory | CPU |\n" + "|--:" * 6 + "|", flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "tiny.py").write_text(FACTORY)
        (folder / "unused").mkdir()
        write_images(folder / str(WARM_UP), WARM_UP)
        with closing(Nodes(folder / "unused", folder)) as cluster:
            for _ in range(2):
                cluster.add(num_cpus=1)
            for count in counts:
                write_images(folder / str(count), count)
                command = [sys.executable, Path(__file__).resolve(), "--measure", cluster.address, str(count)]
                environment = os.environ | {"KITERAY_HOME": f"{folder}/home{count}"}
                subprocess.run(command, cwd=folder, env=environment, check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(*sys.argv[2:])
    else:
        main(list(map(int, sys.argv[1:])) or [500, 5000, 20_000])
