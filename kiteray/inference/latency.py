"""Timing a network on one image as it would be shipped: exported to ONNX, on one thread of onnxruntime."""

import platform
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kiteray.errors import ModelError
from kiteray.global_state import ignoring_warnings
from kiteray.inference.export import onnx_file
from kiteray.models.backbone import Backbone
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.forward.complexity import measure_network
from kiteray.models.info import FEATURES, Twin
from kiteray.models.loaders import exclusively, load
from kiteray.models.twins import redraw, sizes_near

WARM_UP_PASSES, LEAST_PASSES, MOST_PASSES, SECONDS_OF_PASSES = 2, 5, 50, 0.5
ATTEMPTS = 3
# No core is faster than the first, and none that serves models is slower than the second.
MOST_GFLOPS_A_SECOND, LEAST_GFLOPS_A_SECOND, MOST_SECONDS_A_LAYER = 120, 1, 2e-4


class Latency(NamedTuple):
    """A network's time for one image."""

    milliseconds: float
    how: str
    """What ran it, or else why the time is worked out from its GFLOPs."""
    is_measured: bool = True


class _Features(nn.Module):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.net, self._run = backbone.net, backbone.run

    def forward(self, pixels: Tensor) -> Tensor:
        return self._run(self.net, pixels)[0]


@torch.no_grad()
def measure_latency(
    source: ModelSource, resolution: int | None, near: int | None, limit: float, device: str
) -> Latency:
    """Time an architecture at a resolution, or else `near` one. Its weights do not matter, so none are downloaded."""
    backbone = _at_its_size(source, resolution, near)
    redraw(backbone.net, Twin("xavier-normal", 0))  # weights that were never drawn can be denormal, and very slow
    gflops, extents = measure_network(backbone)
    if device != "cpu":
        backbone.net.to(device)
        name, image = torch.cuda.get_device_name() if device == "cuda" else "GPU", backbone.dummy_input()
        seconds = _time(lambda: backbone.features(image.to(device)).cpu(), time.perf_counter)  # the copy waits for it
        return Latency(1000 * seconds, f"PyTorch on its {name}")
    if (least := 1000 * gflops / MOST_GFLOPS_A_SECOND) > limit:
        return Latency(least, "no core is faster", False)
    most = gflops / LEAST_GFLOPS_A_SECOND + MOST_SECONDS_A_LAYER * (extents[FEATURES].layers + 10)
    library, run = _shipped(backbone)
    # The thread's own CPU time does not grow while other programs have the core.
    for seconds in (_time(run, time.thread_time) for _ in range(ATTEMPTS)):
        if seconds <= most or source.is_code:  # the work of a user's own layers may be uncounted
            return Latency(1000 * seconds, f"{library} on one thread of its {platform.machine()} CPU")
    return Latency(1000 * most, f"a reading of {1000 * seconds:,.0f} ms is not believed", False)


def _at_its_size(source: ModelSource, resolution: int | None, near: int | None) -> Backbone:
    backbone = load(source, resolution, pretrained=False)
    for size in sizes_near(backbone.net, near, backbone.preprocessing.geometry.size) if near else ():
        with suppress(ModelError):
            (smaller := load(source, size, pretrained=False)).require_running()
            return smaller
    backbone.require_running()
    return backbone


def _shipped(backbone: Backbone) -> tuple[str, Callable[[], object]]:
    """Name the library that would run a network, and make one pass with it. Without an ONNX form that is PyTorch."""
    image = backbone.dummy_input()
    if onnx_file.has_onnx():
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        with suppress(ModelError), TemporaryDirectory() as folder, exclusively(), ignoring_warnings():
            file, pixels = Path(folder, "model.onnx"), {"pixels": np.abs(image.numpy()).clip(0, 1)}
            onnx_file.write_graph(_Features(backbone), backbone.preprocessing, ["features"], {}, file)
            session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
            return "onnxruntime", lambda: session.run(None, pixels)

    def on_one_thread() -> None:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            backbone.features(image)
        finally:
            torch.set_num_threads(threads)

    return "PyTorch", on_one_thread


def _time(run: Callable[[], object], clock: Callable[[], float]) -> float:
    """Give the median seconds of a pass."""
    seconds: list[float] = []
    while len(seconds) < WARM_UP_PASSES + LEAST_PASSES or (
        len(seconds) < MOST_PASSES and sum(seconds) < SECONDS_OF_PASSES
    ):
        started = clock()
        run()
        seconds.append(clock() - started)
    return statistics.median(seconds[WARM_UP_PASSES:])
