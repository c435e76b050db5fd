"""Project the default `rank` of 1,000 models on GPUs, from costs measured on this machine's CPU.

python benchmarks/projection.py
"""

import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import nn

import kiteray
from kiteray.execution.layout import ACTORS_PER_GPU, Layout
from kiteray.models.describe import describe, open_network
from kiteray.models.info import FEATURES, InputConfig, Network, Twin
from kiteray.models.names import parse_name
from kiteray.models.skeletons import Skeletons
from kiteray.models.zoos import ZOOS
from kiteray.scores.inputs import Options, ScoreInput
from kiteray.scores.labels import Labels
from kiteray.scores.measure import measure
from kiteray.settings import RankSettings

MODELS, IMAGES, CLASSES = 1000, 500, 17
ASSUMED_GFLOPS_A_SECOND = 50_000
DEFAULTS, LABELS, RANDOM = RankSettings(), np.arange(IMAGES) % CLASSES, np.random.default_rng(0)


def actor_seconds(names: tuple[str, ...]) -> Counter:
    """What the mean model takes of an actor, by step."""
    seconds = Counter()

    @contextmanager
    def step(name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        seconds[name] += (time.perf_counter() - started) / len(names)

    for source in map(parse_name, names):
        with step("its card"):
            info = describe(source, InputConfig(precision="bf16"), "cpu")
        networks = [Network(info), *(Network(info, Twin(DEFAULTS.init, seed)) for seed in range(DEFAULTS.twins))]
        with step("loading it and drawing its twins"):
            skeletons = Skeletons()
            for network in networks:
                open_network(source, network, "cpu", skeletons=skeletons)
        features, random = RANDOM.standard_normal((2, IMAGES, info.extents[FEATURES].width), np.float32)
        with step("scoring"):
            measure(ScoreInput(features, Labels.of(LABELS), Options(), random, in_sample_order=True), DEFAULTS.scores)
        gflops = 2 * IMAGES * sum(network.gflops for network in networks)  # a card counts a multiply-add as one
        seconds["forward passes (assumed)"] += gflops / ASSUMED_GFLOPS_A_SECOND / len(names)
    return seconds


def driver_seconds(count: int) -> float:
    """With the real scheduler and a GPU's shards. The features have a real model's width, and no twin is shared."""
    images = RANDOM.integers(256, size=(IMAGES, 16, 16, 3), dtype=np.uint8)
    models = [nn.Sequential(nn.Conv2d(3, 1024 + number, 8, stride=8), nn.ReLU()) for number in range(count)]
    with (
        tempfile.TemporaryDirectory() as os.environ["KITERAY_HOME"],
        patch.object(Layout, "shard_size", Layout(1, 1, 1, gpus=1).shard_size),
    ):
        started = time.process_time()
        kiteray.rank((images, LABELS), models, resolution=16)
        return time.process_time() - started


if __name__ == "__main__":
    with kiteray.session():
        driver = [driver_seconds(count) for count in (2, 20)][-1] / 20  # the first call starts Ray
    torch.set_num_threads(1)
    with threadpool_limits(1):
        actor = [actor_seconds(ZOOS["starter"]) for _ in range(2)][-1]  # the first pays for imports
    print(*(f"{name}: {seconds:.2f} s" for name, seconds in actor.items()), f"driver: {driver:.3f} s", sep="\n")
    print("| GPUs | the actors' work | the driver's | projected | GPUs busy |\n|--:|--:|--:|--:|--:|")
    for gpus in (8, 64):
        limits = MODELS * actor.total() / (gpus * ACTORS_PER_GPU), MODELS * driver
        busy = MODELS * actor["forward passes (assumed)"] / gpus / max(limits)
        print(f"| {gpus} | {limits[0]:.0f} s | {limits[1]:.0f} s | {max(limits) / 60:.1f} min | {busy:.0%} |")
