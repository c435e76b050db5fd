"""The Executor on Ray: calls to the actors, and tasks that borrow their cores, repeated when a worker is lost."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from kiteray.data.pixel_file import PixelFile
from kiteray.data.preprocessing import Geometry
from kiteray.errors import DeviceError, KiterayError, ModelError, one_line
from kiteray.execution.actor_pool import ActorPool
from kiteray.execution.decoding import Decoder
from kiteray.execution.executor import Description, Executor, Result, Training
from kiteray.execution.layout import Layout
from kiteray.execution.payload import ModelPayload
from kiteray.execution.pixel_copies import PixelSender
from kiteray.execution.ray_internals import delete_value, ray
from kiteray.execution.scheduler import Affinity, Slot
from kiteray.execution.watchdog import Stalled, Watchdog, posting_heartbeat
from kiteray.execution.worker import Extracted, OpenSource
from kiteray.models.heartbeat import beat
from kiteray.models.info import Network
from kiteray.models.names import ModelSource
from kiteray.settings import ExtractionSettings
from kiteray.training.recipes import TrainState

TRIES = 3
PING_SECONDS = 60
GRACE_SECONDS = 1
TASK_ALLOWANCE = 30  # in timeouts, since scores and heads have no heartbeat of their own
LOSSES = (
    ray.exceptions.RayActorError,
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.ObjectLostError,
)

Start = Callable[[Slot, int], Iterable[ray.ObjectRef]]
"""Makes remote calls on a slot, one after another, given the number of earlier tries that were lost."""


# Retries are bounded, because Ray would repeat a task that is killed for memory without end.
@ray.remote(num_cpus=0, max_retries=1)
def _task(threads: int, function: Callable[..., Any], *arguments: Any) -> Any:
    with threadpool_limits(threads):
        return function(*arguments)


def _with_heartbeat(key: str, function: Callable[..., Any], *arguments: Any) -> Any:
    with posting_heartbeat(key):
        beat(TASK_ALLOWANCE)
        return function(*arguments)


class RayExecutor(Executor):
    """Does one run's work on a pool of actors, which may outlive the run."""

    def __init__(self, pool: ActorPool, settings: ExtractionSettings) -> None:
        self._pool, self._batch_size = pool, settings.batch_size
        self._decoder = Decoder(settings.pixel_range, self.start_task)
        self._payloads: dict[ModelSource, ModelPayload] = {}
        self._watchdog = Watchdog(pool.observer)
        self._pixel_sender = PixelSender()

    @property
    def layout(self) -> Layout:
        return self._pool.layout

    async def describe(self, source: ModelSource, method: Description, *arguments: Any) -> Any:
        return await self._attempt(source.name, lambda slot, _: [self._call(slot, method, source, *arguments)])

    async def features(
        self,
        source: ModelSource,
        network: Network,
        outputs: Sequence[str],
        shard: Mapping[str, bytes],
        of_images: int,
        regions: np.ndarray | None = None,
    ) -> Extracted:
        def start(slot: Slot, losses: int) -> Any:
            pixels = self._decoder.pixels(slot, network.preprocessing.geometry, shard, of_images, afresh=losses > 0)
            return [self._call(slot, "extract", source, network, outputs, self._batch_size, pixels, regions)]

        return await self._attempt(source.name, start, Affinity(network.key, network.gflops))

    async def compute(self, function: Callable[..., Result], *arguments: Any) -> Result:
        def start(slot: Slot, _: int) -> Any:
            return [self.start_task(slot, _with_heartbeat, slot.heartbeat, function, *arguments)]

        return await self._attempt("A computation", start, on_actor=False)

    async def train(self, source: ModelSource, state: TrainState, method: Training, *arguments: Any) -> Any:
        files = [] if self._pool.embedded else [each for each in arguments if isinstance(each, PixelFile)]
        sent = list(map(self._pixel_sender.name, arguments)) if files else arguments

        def start(slot: Slot, losses: int) -> Iterator[ray.ObjectRef]:
            for file in files:
                yield from self._pixel_sender.send(slot, file)
            yield self._call(slot, "train", source, state, losses, method, *sent)

        return await self._attempt(source.name, start)

    def share(self, value: Any) -> Any:
        return ray.put(value)

    def expecting(self, geometries: Collection[Geometry]) -> AbstractContextManager[None]:
        return self._decoder.expecting(geometries)

    def start_task(self, slot: Slot, function: Callable[..., Any], *arguments: Any, returns: int = 1) -> Any:
        """Start a task on a slot's cores. Return a reference, or a list of them if it `returns` several values."""
        beside_the_actor = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(slot.node, soft=True)
        task = _task.options(scheduling_strategy=beside_the_actor, num_returns=returns)
        return task.remote(slot.threads, function, *arguments)

    async def _attempt(self, name: str, start: Start, affinity: Affinity | None = None, on_actor: bool = True) -> Any:
        """Await `start`'s calls for the last one's result, and repeat if the worker is lost. Warnings say `name`."""
        losses, fault = 0, None
        while losses < TRIES:
            async with self._pool.scheduler.hold(affinity, first=losses > 0) as slot:
                if not await _answers(slot, PING_SECONDS):  # an actor that died while idle is not this work's fault
                    self._pool.kill(slot)
                    continue
                try:
                    for call in start(slot, losses):
                        result = await self._watchdog.result(call, slot.heartbeat, name)
                    return result
                except asyncio.CancelledError:
                    await self._stop(call, slot, on_actor)
                    raise
                except Stalled as error:
                    await self._stop(call, slot, on_actor)
                    advice = "if it is only slow, set KITERAY_TIMEOUT to more seconds"
                    raise ModelError(f"it made no progress for {error}, and was stopped; {advice}") from None
                except LOSSES:
                    losses += 1
                    self._pool.kill(slot)
                except ray.exceptions.RayTaskError as error:  # its message holds the worker's traceback
                    cause = error.cause
                    if not isinstance(cause, DeviceError):
                        raise (cause if isinstance(cause, KiterayError) else ModelError(one_line(cause))) from error
                    fault, losses = error, losses + 1
                    self._pool.kill(slot)
        if fault:
            raise ModelError(f"it was tried on {TRIES} workers, and broke their device: {fault.cause}") from fault
        raise ModelError(f"it crashed its worker {TRIES} times; if it lacks memory, try fewer --actors")

    async def _stop(self, call: ray.ObjectRef, slot: Slot, on_actor: bool) -> None:
        """Free a slot's cores of a call. Its process is killed only if it goes on, since a new one starts slowly."""
        has_stopped = False
        try:
            if on_actor:
                ray.cancel(call)
                has_stopped = await _answers(slot, GRACE_SECONDS)
            else:
                has_stopped = await _ends(call, GRACE_SECONDS)
        finally:
            if not has_stopped:
                if on_actor:
                    self._pool.kill(slot)
                else:
                    ray.cancel(call, force=True)
                delete_value(slot.heartbeat)

    def _call(self, slot: Slot, method: str, source: ModelSource, *arguments: Any) -> ray.ObjectRef:
        return slot.actor.call.remote(slot.heartbeat, method, self._sent(source), *arguments)

    def _sent(self, source: ModelSource) -> OpenSource:
        if source not in self._payloads:
            self._payloads[source] = ModelPayload.of(source, same_machine=self._pool.embedded)
        return self._payloads[source].unpacked


async def _answers(slot: Slot, seconds: float) -> bool:
    """Whether a slot's actor is alive, and free within so many seconds."""
    try:
        await asyncio.wait_for(slot.actor.node.remote(), seconds)
    except (TimeoutError, *LOSSES):
        return False
    return True


async def _ends(call: ray.ObjectRef, seconds: float) -> bool:
    try:
        await asyncio.wait_for(call, seconds)
    except TimeoutError:
        return False
    except ray.exceptions.RayError:
        pass
    return True
