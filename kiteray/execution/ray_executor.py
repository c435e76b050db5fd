"""The Executor on Ray: calls to the actors, and tasks that borrow their cores, repeated when a worker is lost."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from threadpoolctl import threadpool_limits

from kiteray.data.preprocessing import Geometry
from kiteray.errors import KiterayError, ModelError, one_line
from kiteray.execution.actor_pool import ActorPool
from kiteray.execution.decoding import Decoder
from kiteray.execution.executor import Description, Executor, Result, Training
from kiteray.execution.payload import ModelPayload
from kiteray.execution.ray_internals import ray
from kiteray.execution.scheduler import Affinity, Slot
from kiteray.execution.worker import Extracted, OpenSource
from kiteray.models.info import Network
from kiteray.models.names import ModelSource
from kiteray.settings import ExtractionSettings
from kiteray.training.recipes import TrainState

TRIES = 3
LOSSES = (
    ray.exceptions.RayActorError,
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.ObjectLostError,
)


# Retries are bounded, because Ray would repeat a task that is killed for memory without end.
@ray.remote(num_cpus=0, max_retries=1)
def _task(threads: int, function: Callable[..., Any], *arguments: Any) -> Any:
    with threadpool_limits(threads):
        return function(*arguments)


class RayExecutor(Executor):
    """Does one run's work on a pool of actors, which may outlive the run."""

    def __init__(self, pool: ActorPool, settings: ExtractionSettings) -> None:
        self.layout, self._pool, self._batch_size = pool.layout, pool, settings.batch_size
        self._decoder = Decoder(settings.pixel_range, pool.layout.threads, self.start_task)
        self._payloads: dict[ModelSource, ModelPayload] = {}

    async def describe(self, source: ModelSource, method: Description, *arguments: Any) -> Any:
        model = self._sent(source)
        return await self._attempt(lambda slot, _: slot.actor.call.remote(method, model, *arguments))

    async def features(
        self, source: ModelSource, network: Network, outputs: Sequence[str], shard: Mapping[str, bytes], of_images: int
    ) -> Extracted:
        def start(slot: Slot, losses: int) -> Any:
            pixels = self._decoder.pixels(slot, network.preprocessing.geometry, shard, of_images, afresh=losses > 0)
            return slot.actor.call.remote("extract", self._sent(source), network, outputs, self._batch_size, pixels)

        return await self._attempt(start, Affinity(network.key, network.gflops))

    async def compute(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return await self._attempt(lambda slot, _: self.start_task(slot, function, *arguments))

    async def train(self, source: ModelSource, state: TrainState, method: Training, *arguments: Any) -> Any:
        async def start(slot: Slot, losses: int) -> Any:
            try:
                return await slot.actor.call.remote("train", model, state, losses, None, method, *arguments)
            except asyncio.CancelledError:
                self._pool.kill(slot)  # it would go on training, and hold up whatever comes next
                raise

        model = self._sent(source)
        return await self._attempt(start)

    def share(self, value: Any) -> Any:
        return ray.put(value)

    def expecting(self, geometries: Collection[Geometry]) -> AbstractContextManager[None]:
        return self._decoder.expecting(geometries)

    def start_task(self, slot: Slot, function: Callable[..., Any], *arguments: Any, returns: int = 1) -> Any:
        """Start a task on a slot's cores. Return a reference, or a list of them if it `returns` several values."""
        beside_the_actor = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(slot.node, soft=True)
        task = _task.options(scheduling_strategy=beside_the_actor, num_returns=returns)
        return task.remote(self.layout.threads, function, *arguments)

    async def _attempt(
        self, start: Callable[[Slot, int], Awaitable[Result]], affinity: Affinity | None = None
    ) -> Result:
        """Await the work that `start` begins, given a slot and the number of tries that were lost."""
        losses = 0
        while losses < TRIES:
            async with self._pool.scheduler.hold(affinity, first=losses > 0) as slot:
                began = False
                try:
                    await slot.actor.node.remote()  # an actor that died while idle is not this work's fault
                    began = True
                    return await start(slot, losses)
                except LOSSES:
                    if began:
                        losses += 1
                    self._pool.kill(slot)
                except ray.exceptions.RayTaskError as error:  # its message holds the worker's traceback
                    cause = error.cause
                    raise (cause if isinstance(cause, KiterayError) else ModelError(one_line(cause))) from error
        raise ModelError(f"it crashed its worker {TRIES} times; if it lacks memory, try fewer --actors")

    def _sent(self, source: ModelSource) -> OpenSource:
        if source not in self._payloads:
            self._payloads[source] = ModelPayload.of(source, same_machine=self._pool.embedded)
        return self._payloads[source].unpacked
