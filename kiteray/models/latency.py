"""Timing a network on one image, as a program that serves it would run it."""

import platform
import statistics
import time
from typing import NamedTuple

import torch

from kiteray.models.catalogue.names import ModelSource
from kiteray.models.loaders import load

WARM_UP_PASSES = 3
MOST_PASSES = 30
LEAST_PASSES = 5
SECONDS_OF_PASSES = 1


class Latency(NamedTuple):
    """A network's median time for one image."""

    milliseconds: float
    hardware: str


@torch.no_grad()
def measure_latency(source: ModelSource, resolution: int | None, device: str) -> Latency:
    """Time an architecture in eager float32. Its weights do not change the time, so none are downloaded."""
    backbone = load(source, resolution, pretrained=False)
    backbone.require_running()
    backbone.net.to(device)
    image = backbone.dummy_input()

    def one_pass() -> float:
        started = time.perf_counter()
        backbone.features(image.to(device)).cpu()  # the copy waits for the GPU
        return time.perf_counter() - started

    for _ in range(WARM_UP_PASSES):
        one_pass()
    seconds: list[float] = []
    while len(seconds) < LEAST_PASSES or (len(seconds) < MOST_PASSES and sum(seconds) < SECONDS_OF_PASSES):
        seconds.append(one_pass())
    threads = torch.get_num_threads()
    on_cpu = f"{threads} thread{'s' * (threads > 1)} of its {platform.machine()} CPU"
    on_gpu = f"its {torch.cuda.get_device_name() if device == 'cuda' else 'GPU'}"
    return Latency(1000 * statistics.median(seconds), on_cpu if device == "cpu" else on_gpu)
