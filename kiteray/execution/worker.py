"""The actor that holds a network and streams batches through it."""

import ctypes
import gc
import os
import platform
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kiteray.errors import ModelError, one_line
from kiteray.execution.payload import ModelPayload
from kiteray.execution.runtime import ray
from kiteray.models.info import InputConfig, ModelFacts, ModelInfo, Network
from kiteray.models.lessons import Student

if TYPE_CHECKING:
    from kiteray.models.forward import Forward

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


class Extracted(NamedTuple):
    outputs: dict[str, np.ndarray]
    loaded: bool
    """Whether the network had to be loaded first."""
    seconds: float
    """Of the forward pass alone."""


class Worker:
    """torch is imported in methods: the driver imports this class, and a constructor that raises is fatal."""

    def __init__(self, threads: int, resident_bytes: int) -> None:
        """Earlier networks are kept beside the current one for as long as they fit in `resident_bytes`."""
        os.environ["OMP_NUM_THREADS"] = str(threads)
        self._threads, self._resident_bytes = threads, resident_bytes
        self._residents: OrderedDict[tuple[str, int | None], Forward] = OrderedDict()
        keep_freed_memory()

    def node(self) -> str:
        return ray.get_runtime_context().get_node_id()

    def download_bytes(self, model: ModelPayload) -> int | None:
        with self._device(), model.unpacked() as source:
            from kiteray.models.loaders import loader_for

            return loader_for(source).download_bytes(source)

    def facts(self, model: ModelPayload, resolution: int | None) -> ModelFacts:
        with self._device(), model.unpacked() as source:
            from kiteray.models.describe import facts_of

            self._make_room()
            return facts_of(source, resolution)

    def describe(self, model: ModelPayload, config: InputConfig) -> ModelInfo:
        with self._device() as device, model.unpacked() as source:
            from kiteray.models.describe import describe

            self._make_room()
            return describe(source, config, device)

    def extract(
        self, model: ModelPayload, network: Network, outputs: Sequence[str], batch_size: int | None, pixels: np.ndarray
    ) -> Extracted:
        with self._device() as device:
            from kiteray.models.describe import open_network

            key = (network.key, batch_size)
            if loaded := key not in self._residents:
                self._make_room()
                with model.unpacked() as source:
                    self._residents[key] = open_network(source, network, device, batch_size)
            self._residents.move_to_end(key)
            started = time.perf_counter()
            return Extracted(self._residents[key](pixels, outputs), loaded, time.perf_counter() - started)

    def train(self, model: ModelPayload, student: Student, method: str, *arguments: Any) -> Any:
        """Call a method of a `Trainer`, which lives no longer than the call."""
        with self._device() as device, model.unpacked() as source:
            from kiteray.training.trainer import Trainer

            self._make_room()
            return getattr(Trainer(source, student, device), method)(*arguments)

    def _make_room(self) -> None:
        while sum(forward.weight_bytes for forward in self._residents.values()) > self._resident_bytes:
            self._residents.popitem(last=False)

    @contextmanager
    def _device(self) -> Iterator[str]:
        """The device that Ray assigned. Whatever a model's code raises leaves as that model's failure."""
        try:
            _import_libraries()
            import torch

            torch.set_num_threads(self._threads)
            torch.set_flush_denormal(True)  # untrained networks fade into denormals, which are slow
            yield "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"
        except ModelError:
            raise
        except Exception as error:
            raise ModelError(one_line(error)) from None


@cache
def _import_libraries() -> None:
    """They make a million lasting objects, which the garbage collector would walk again and again."""
    gc.disable()
    try:
        import_module("kiteray.models.describe")
        gc.freeze()
    finally:
        gc.enable()


def keep_freed_memory() -> None:
    """glibc hands each large activation back to the kernel, and the next layer pays to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)
