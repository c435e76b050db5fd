"""Project the default `rank` of 1,000 models on GPUs, from CPU times that are measured on this machine.

python benchmarks/projection.py [--gpu-seconds S] [--cores-per-gpu N...]

The result is a lower bound on the time: it takes every worker to be always supplied, and leaves out starting the
processes, copying to the GPUs and downloading.
"""

import argparse
import io
import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from threadpoolctl import threadpool_limits
from torch import nn

import kiteray
from kiteray.data.images.resizing import pixel_batch
from kiteray.execution.actor_layout import ActorLayout, plan_layout
from kiteray.models.catalogue.entries import catalogue
from kiteray.models.catalogue.names import parse_name
from kiteray.models.catalogue.zoos import ZOOS
from kiteray.models.describe import describe, open_network
from kiteray.models.info import FEATURES, InputConfig, Network
from kiteray.ranking.stored_inputs import StoredInput
from kiteray.scores.labels import Labels
from kiteray.scores.measure import measure
from kiteray.settings import RankSettings
from kiteray.store.cache import Cache

MODELS, IMAGES, CLASSES = 1000, 500, 17
GEOMETRIES = 2 * len({each.input_size for each in catalogue().values()})  # each size, bilinear and bicubic
ASSUMED_GFLOPS_A_SECOND = 50_000
GPUS_PER_NODE, GPU_MEMORY, MEMORY_PER_GPU = 8, 79 << 30, 128 << 30
DEFAULTS, LABELS, RANDOM = RankSettings(), np.arange(IMAGES) % CLASSES, np.random.default_rng(0)


def model_costs(names: tuple[str, ...]) -> Counter:
    """The mean model's CPU seconds by step, and its GFLOPs. Decoding is that of one geometry, which models share."""
    costs, geometries, rows = Counter(), set(), list(map(str, range(IMAGES)))

    @contextmanager
    def step(name: str) -> Iterator[None]:
        started = time.process_time()
        yield
        costs[name] += (time.process_time() - started) / len(names)

    # The shared twins are drawn once in a run, but every model's scores read their features.
    shared = [Cache().features(f"twin {seed}", "twin", FEATURES) for seed in range(DEFAULTS.twins)]
    for table in shared:
        table.add(rows, RANDOM.standard_normal((IMAGES, 512), np.float32))
    twins = [table.stored(rows) for table in shared]
    for source in map(parse_name, names):
        with step("describing"):
            info = describe(source, InputConfig(precision="bf16"), "cpu")
        with step("loading"):
            open_network(source, network := Network(info), "cpu")
        table = Cache().features(network.key, source.name, FEATURES)
        features = RANDOM.standard_normal((IMAGES, info.extents[FEATURES].width), np.float32)
        with step("storing"):
            table.add(rows, features)
        with step("scoring"):
            measure(StoredInput(table.stored(rows), twins=twins).read(rows, Labels.of(LABELS)), DEFAULTS.scores)
        geometries.add(network.preprocessing.geometry)
        costs["GFLOPs"] += 2 * IMAGES * network.gflops / len(names)  # 2 a multiply-add
    Image.fromarray(RANDOM.integers(256, size=(375, 500, 3), dtype=np.uint8)).save(file := io.BytesIO(), "JPEG")
    with step("decoding"):
        for geometry in geometries:
            pixel_batch([file.getvalue()] * (IMAGES // 10), geometry)
    costs["decoding"] *= 10 * len(names) / len(geometries)
    return costs


def driver_seconds(count: int) -> float:
    """With the real scheduler and a GPU's shards. The features have a real model's width."""
    images = RANDOM.integers(256, size=(IMAGES, 16, 16, 3), dtype=np.uint8)
    models = [nn.Sequential(nn.Conv2d(3, 1024 + number, 8, stride=8), nn.ReLU()) for number in range(count)]
    with (
        tempfile.TemporaryDirectory() as os.environ["KITERAY_HOME"],
        patch.object(ActorLayout, "shard_size", ActorLayout(1, 1, 1, gpus=1).shard_size),
    ):
        started = time.process_time()
        kiteray.rank((images, LABELS), models, resolution=16)
        return time.process_time() - started


def print_row(gpus: int, cores_per_gpu: int, costs: Counter, driver: float, gpu_seconds: float) -> None:
    """All models are described first. After that the slowest of four kinds of worker sets the time."""
    node = {"GPU": GPUS_PER_NODE, "CPU": GPUS_PER_NODE * cores_per_gpu, "memory": GPUS_PER_NODE * MEMORY_PER_GPU}
    layout = plan_layout([node] * (gpus // GPUS_PER_NODE))
    sharers = layout.sharers(GPU_MEMORY)
    actors, cpu_workers = layout.actors * (1 + sharers), layout.actors * (layout.lent - sharers)
    describing = MODELS * costs["describing"] / actors
    of_actors = MODELS * (costs["loading"] + costs["storing"] + gpu_seconds) / actors
    of_cpu_workers = (GEOMETRIES * costs["decoding"] + MODELS * costs["scoring"]) / cpu_workers
    of_gpus = MODELS * gpu_seconds / gpus
    total = max(describing + max(of_actors, of_cpu_workers, of_gpus), MODELS * driver)
    times = " | ".join(f"{each:.0f} s" for each in (describing, of_actors, of_cpu_workers, MODELS * driver, total))
    print(f"| {gpus} | {cores_per_gpu} | {actors} + {cpu_workers} | {times} | {of_gpus / total:.0%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu-seconds", type=float, help="a GPU's time for one model, as benchmarks/busy.py gives it")
    parser.add_argument("--cores-per-gpu", type=int, nargs="+", default=[16, 24])
    given = parser.parse_args()
    with kiteray.session():
        _, few, many = map(driver_seconds, (2, 3, 23))  # the first call starts Ray
    driver = (many - few) / 20
    torch.set_num_threads(1)
    with threadpool_limits(1), tempfile.TemporaryDirectory() as os.environ["KITERAY_HOME"]:
        model_costs(("timm:resnet18.a1_in1k", "hf:facebook/dinov2-small"))  # pays for the imports
        costs = model_costs(ZOOS["starter"])
    assumed = costs.pop("GFLOPs") / ASSUMED_GFLOPS_A_SECOND
    print(*(f"{name}: {seconds:.2f} s" for name, seconds in costs.items()), f"driver: {driver:.3f} s", sep="\n")
    print(f"GPU: {given.gpu_seconds or assumed:.2f} s, {'as given' if given.gpu_seconds else 'assumed'}")
    print("| GPUs | cores each | actors + CPU workers | describing | actors | CPU workers | driver | in all | busy |")
    print("|--:" * 9 + "|")
    for gpus in (8, 64):
        for cores in given.cores_per_gpu:
            print_row(gpus, cores, costs, driver, given.gpu_seconds or assumed)
