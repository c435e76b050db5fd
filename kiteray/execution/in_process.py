"""The Executor that works in the caller's own process: for quick tests, debugging, and machines without Ray."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from kiteray.data.images.pixel_file import Pixels
from kiteray.data.images.preprocessing import Geometry
from kiteray.data.images.resizing import pixel_batch
from kiteray.errors import KiterayError, ModelError, one_line
from kiteray.execution.actor_layout import ActorLayout
from kiteray.execution.executor import Arguments, Executor, Result
from kiteray.execution.shards import Destination, Shard, Stored
from kiteray.execution.worker import NO_BFLOAT16, Extracted, OpenSource, Worker, checkpoint_in
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.devices import best_precision, choose_device
from kiteray.models.heartbeat import listening
from kiteray.models.info import Network
from kiteray.progress import Observer
from kiteray.settings import ExtractionSettings
from kiteray.store.cache import Cache
from kiteray.training.calls import TrainerCall
from kiteray.training.schedules import TrainState

# One thread serves every run, since the work borrows torch's global generator. The event loop stays free.
_thread = ThreadPoolExecutor(1, "kiteray-worker")


class InProcessExecutor(Executor):
    """Runs one call at a time, with the threads that torch has been given.

    A thread cannot be killed, so calls have no deadline, and one that is cancelled ends at its next heartbeat.
    """

    def __init__(self, settings: ExtractionSettings, observer: Observer | None = None) -> None:
        observer = observer or Observer()
        device = choose_device(settings.device, observer)
        if device != "cpu" and best_precision(device) != "bf16":
            observer.plan("Device", NO_BFLOAT16)
        self._layout = ActorLayout(1, 1, torch.get_num_threads(), gpus=float(device != "cpu"), gpu_kind=device)
        self._settings, self._worker, self._checkpoints = settings, Worker(device), Cache().checkpoints

    @property
    def layout(self) -> ActorLayout:
        return self._layout

    async def describe(
        self, source: ModelSource, method: Callable[[Worker, OpenSource, *Arguments], Result], *arguments: *Arguments
    ) -> Result:
        return await self.compute(method, self._worker, lambda: nullcontext(source), *arguments)

    async def download(self, name: str, fetch: Callable[[], object]) -> None:
        """Leave the download to the loader, since a second thread could not be stopped."""

    async def extract(self, source: ModelSource, network: Network, shard: Shard, destination: Destination) -> Stored:
        def extract() -> Extracted:
            pixels, outputs = self._pixels(shard, network.preprocessing.geometry), list(destination.tables)
            return self._worker.extract(
                lambda: nullcontext(source), network, outputs, self._settings.batch_size, pixels, shard.regions
            )

        outputs, loaded, seconds = await self.compute(extract)
        return Stored(destination.write(outputs), loaded, seconds)

    async def decode(self, shard: Shard, geometry: Geometry, write: Callable[[np.ndarray], None]) -> None:
        write(await self.compute(self._pixels, shard, geometry))

    async def compute(self, function: Callable[..., Result], *arguments: Any) -> Result:
        cancelled = threading.Event()

        def stop_if_cancelled(_: float) -> None:
            if cancelled.is_set():
                raise CancelledError

        try:
            return await asyncio.wrap_future(_thread.submit(listening(stop_if_cancelled)(function), *arguments))
        except KiterayError:
            raise
        except Exception as error:  # a model's own code may raise anything
            raise ModelError(one_line(error)) from error
        finally:
            cancelled.set()

    async def train(
        self,
        source: ModelSource,
        state: TrainState,
        call: TrainerCall[Result],
        pixels: Pixels,
        checkpoint: str | None = None,
        alone: bool = False,
    ) -> Result:
        store = self._checkpoints
        state = replace(state, checkpoint=store.read(checkpoint)) if checkpoint else state
        result: Any = await self.compute(self._worker.train, lambda: nullcontext(source), state, 0, call, pixels)
        return result._replace(checkpoint=store.add(new)) if (new := checkpoint_in(result)) else result

    def _pixels(self, shard: Shard, geometry: Geometry) -> np.ndarray:
        return pixel_batch(list(shard.files.values()), geometry, self._settings.rendering, self.layout.threads)
