"""The Ray actor around a Worker. It has its process to itself, and tunes that for speed."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from kiteray.data.images.pixel_file import Pixels
from kiteray.execution.executor import Result
from kiteray.execution.ray.allocator import keep_freed_memory
from kiteray.execution.ray.driver_files import using_files
from kiteray.execution.ray.patches import ray
from kiteray.execution.ray.pixel_copies import PixelCopy, PixelKeeper
from kiteray.execution.ray.ray_tasks import TASK_ALLOWANCE
from kiteray.execution.ray.watchdog import posting_heartbeat
from kiteray.execution.shards import Destination, Stored
from kiteray.execution.worker import NO_BFLOAT16, OpenSource, Worker, checkpoint_in
from kiteray.models.heartbeat import beat
from kiteray.store.checkpoints import Checkpoints
from kiteray.training.calls import TrainerCall
from kiteray.training.schedules import TrainState


class Card(NamedTuple):
    """An actor's GPU."""

    visible: str | None
    """Its CUDA_VISIBLE_DEVICES."""
    memory: int
    note: str | None
    """What the user should know of it."""


class ModelActor:
    """Imports torch at its first call, since the driver imports this class and a constructor that raises is fatal."""

    def __init__(self, threads: int, resident_bytes: int) -> None:
        os.environ["OMP_NUM_THREADS"] = str(threads)
        os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")  # an operator that Apple's GPU lacks runs on the CPU
        self._threads, self._resident_bytes = threads, resident_bytes
        self._pixels = PixelKeeper()
        keep_freed_memory()

    def node(self) -> str:
        return ray.get_runtime_context().get_node_id()

    def warm_up(self, all_libraries: bool) -> None:
        """Import torch, and transformers too if `all_libraries`, before any work asks for them."""
        with suppress(Exception):  # the first call that needs them reports why they fail
            _ = self._worker
            if all_libraries:
                _import_for_good("kiteray.models.loaders.hf_processors", "transformers.modeling_utils")

    def use_gpu(self, wanted: str, visible: str | None = None) -> Card:
        """Move to this actor's GPU, or to the `visible` one that another actor has reserved, or raise `DeviceError`."""
        if visible is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = visible
        worker = self._worker
        import torch

        from kiteray.models.devices import best_precision, open_gpu

        worker.device = open_gpu(wanted)
        # Only NVIDIA's cards are named by that variable.
        memory = torch.cuda.mem_get_info()[1] if worker.device == "cuda" and torch.version.cuda else 0
        note = None if best_precision(worker.device) == "bf16" else NO_BFLOAT16
        return Card(os.environ.get("CUDA_VISIBLE_DEVICES"), memory, note)

    def keep_pixels(self, copy: PixelCopy, start: int, pixels: np.ndarray, in_use: list[PixelCopy]) -> None:
        self._pixels.add(copy, start, pixels, in_use)

    def call(self, heartbeat: str, method: Callable[..., Result], *arguments: Any) -> Result:
        """Call a method of the `Worker`. A failure that has broken the device is raised as a `DeviceError`."""
        worker = self._worker
        from kiteray.models.devices import try_device

        with posting_heartbeat(heartbeat):
            try:
                return method(worker, *map(self._pixels.resolve, arguments))
            except Exception:
                try_device(worker.device)  # after a CUDA fault, every kernel of the process fails
                raise

    def extract(self, heartbeat: str, destination: Destination | None, *arguments: Any) -> tuple[Stored, Any]:
        """Compute a shard's features, and write them. Without a `destination` they are the second result."""
        outputs, loaded, seconds = self.call(heartbeat, Worker.extract, *arguments)
        if destination is None:
            return Stored({}, loaded, seconds), outputs
        return Stored(using_files(destination.write, outputs), loaded, seconds), None

    def train(
        self,
        heartbeat: str,
        threads: int,
        store: Checkpoints | None,
        checkpoint: Any,
        model: OpenSource,
        state: TrainState,
        crashes: int,
        call: TrainerCall[Any],
        pixels: Pixels | PixelCopy,
    ) -> tuple[Any, bytes | None]:
        """Call `Worker.train`, with checkpoints that `store` names.

        Without a `store`, `checkpoint` holds the bytes. A new one is then the second result, and has an empty name.
        """
        if store and checkpoint:
            checkpoint = using_files(store.read, checkpoint)
        state = replace(state, checkpoint=checkpoint or state.checkpoint)
        with self._using(threads):
            result: Any = self.call(heartbeat, Worker.train, model, state, crashes, call, pixels)
        if not (new := checkpoint_in(result)):
            return result, None
        if not store:
            return result._replace(checkpoint=""), new
        with posting_heartbeat(heartbeat):
            beat(TASK_ALLOWANCE)  # the cache may be a bucket
            return result._replace(checkpoint=using_files(store.add, new)), None

    @contextmanager
    def _using(self, threads: int) -> Iterator[None]:
        _ = self._worker  # it sets the actor's own number of threads
        import torch

        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_num_threads(self._threads)

    @cached_property
    def _worker(self) -> Worker:
        _import_for_good("kiteray.models.describe")
        import torch

        torch.set_num_threads(self._threads)
        torch.set_flush_denormal(True)  # untrained networks fade into denormals, which are slow
        return Worker("cpu", self._resident_bytes)


def _import_for_good(*modules: str) -> None:
    """Import modules and keep their million lasting objects from the garbage collector, which would walk them often."""
    gc.disable()
    try:
        for module in modules:
            import_module(module)
        gc.freeze()
    finally:
        gc.enable()
