"""The Executor on Ray: calls to the actors, and tasks on the CPU workers, repeated when a worker is lost."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AbstractContextManager
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from kiteray.data.images.pixel_file import PixelFile, Pixels
from kiteray.data.images.preprocessing import Geometry
from kiteray.errors import DeviceError, KiterayError, ModelError, one_line
from kiteray.execution.actor_layout import ActorLayout, is_small
from kiteray.execution.executor import Arguments, Executor, Result
from kiteray.execution.ray import ray_tasks
from kiteray.execution.ray.actor_pool import ActorPool
from kiteray.execution.ray.driver_files import FileTrouble, node_with_files, using_files
from kiteray.execution.ray.patches import delete_value, ray
from kiteray.execution.ray.payload import ModelPayload
from kiteray.execution.ray.pixel_copies import PixelCopy, PixelSender
from kiteray.execution.ray.scheduler import Affinity, Scheduler, Slot, SlotNeed, WorkKind
from kiteray.execution.ray.shared_pixels import Decoder, ReadAhead
from kiteray.execution.ray.watchdog import Stalled, Watchdog
from kiteray.execution.shards import Destination, Shard, Stored
from kiteray.execution.worker import OpenSource, Worker
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.info import Network
from kiteray.settings import ExtractionSettings
from kiteray.store.cache import Cache
from kiteray.training.calls import TrainerCall
from kiteray.training.schedules import Segment, TrainState

TRIES = 3
PING_SECONDS = 60
JUST_NOW_SECONDS = 0.5
GRACE_SECONDS = 1
# About what a GPU computes while a network is loaded, and while an image is brought to it.
BRIEF_GFLOPS, LEAST_GFLOPS = 25_000, 5
LOSSES = (
    ray.exceptions.RayActorError,
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.ObjectLostError,
    ray.exceptions.ActorUnschedulableError,
)

Attempt = Callable[[Slot, int], Awaitable[Result]]
"""Does some work on a slot, given the number of earlier tries that were lost."""


class RayExecutor(Executor):
    """Does one run's work on a pool of actors, which may outlive the run."""

    def __init__(self, pool: ActorPool, settings: ExtractionSettings) -> None:
        self._pool, self._settings = pool, settings
        self._decoder, self._read_ahead = Decoder(), ReadAhead(lambda: 2 * pool.layout.actors)
        self._payloads: dict[ModelSource, ModelPayload] = {}
        self._watchdog = Watchdog(pool.observer)
        self._pixel_sender, self._checkpoints = PixelSender(), Cache().checkpoints
        self._node_with_files: asyncio.Task[str | None] | None = None

    @property
    def layout(self) -> ActorLayout:
        return self._pool.layout

    async def describe(
        self, source: ModelSource, method: Callable[[Worker, OpenSource, *Arguments], Result], *arguments: *Arguments
    ) -> Result:
        self._pool.warm_up()
        return await self._attempt(lambda slot, _: self._call(slot, method, source, *arguments), WorkKind.DESCRIBING)

    async def download(self, name: str, fetch: Callable[[], object]) -> None:
        nodes = {slot.node for slot in self._pool.scheduler.all}
        if len(nodes) == 1:  # among several, the one that will need the weights is not known yet
            downloads = self._pool.transfers.scheduler("downloads", *nodes)
            await self._attempt(lambda slot, _: self._task(slot, name, fetch), on=downloads)

    async def extract(self, source: ModelSource, network: Network, shard: Shard, destination: Destination) -> Stored:
        if not self._pool.scheduler.all:
            async with self._pool.scheduler.hold():  # the first actor settles whether there are GPUs
                pass
        kind = WorkKind.SMALL_NETWORK if self.layout.gpus and is_small(network.info) else WorkKind.LARGE_NETWORK
        is_brief = bool(self.layout.gpus) and shard.of_images * max(network.gflops, LEAST_GFLOPS) < BRIEF_GFLOPS
        need = Affinity(network.key, network.gflops, network.info.weights, kind, is_brief)
        geometry, pixels = network.preprocessing.geometry, None

        async def get_pixels(losses: int, slot: Slot | None = None) -> None:
            nonlocal pixels
            if losses:
                self._decoder.forget(geometry, shard)
            decode = partial(self._decode, slot, shard) if slot else on_a_cpu_worker
            pixels = await self._decoder.pixels(geometry, shard, decode, holds_a_slot=bool(slot))

        async def on_a_cpu_worker(geometries: list[Geometry]) -> list[Any]:
            return await self._attempt(lambda slot, _: self._decode(slot, shard, geometries))

        async def forward(slot: Slot, _: int) -> Stored:
            return await self._extract(slot, source, network, pixels, shard, destination)

        async def decode_and_forward(slot: Slot, losses: int) -> Stored:
            await get_pixels(losses, slot)
            return await forward(slot, losses)

        if not self.layout.gpus:
            return await self._attempt(decode_and_forward, need)
        async with self._read_ahead.room_for(geometry, shard):
            return await self._attempt(forward, need, prepare=get_pixels)

    async def decode(self, shard: Shard, geometry: Geometry, write: Callable[[np.ndarray], None]) -> None:
        async def attempt(slot: Slot, _: int) -> None:
            if slot.node != await self._drivers_node():
                return await self.with_files(write, *await self._decode(slot, shard, [geometry]))
            arguments = shard.files, [geometry], self._settings.rendering, self._pool.threads_for(slot)
            return await self._task(slot, "Decoding", ray_tasks.decode_to, write, *arguments)

        await self._attempt(attempt)

    async def compute(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return await self._attempt(lambda slot, _: self._task(slot, "A computation", function, *arguments))

    async def has_the_drivers_files(self) -> bool:
        return await self._drivers_node() is not None

    async def with_files(self, function: Callable[..., Any], *arguments: Any, shared: bool = False) -> Any:
        if (node := await self._drivers_node()) is None:
            values = [await each if isinstance(each, ray.ObjectRef) else each for each in arguments]
            result = await asyncio.to_thread(function, *values)
            return ray.put(result) if shared else result

        async def attempt(slot: Slot, _: int) -> Any:
            name, work = "Reading or writing files", (using_files, function, *arguments)
            if shared:
                return (await self._task(slot, name, ray_tasks.in_a_list, *work, kept=1))[0]
            return await self._task(slot, name, *work)

        on = None if self._pool.embedded else self._pool.transfers.scheduler("files", node)
        return await self._attempt(attempt, on=on)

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

        async def attempt(slot: Slot, losses: int) -> Any:
            self._pool.stop_sharing(slot)
            has_files = slot.node == await self._drivers_node()
            start: Any = checkpoint
            sent: Pixels | PixelCopy = pixels
            if checkpoint and not has_files:
                start = await self.with_files(store.read, checkpoint, shared=True)
            if isinstance(pixels, PixelFile) and not (has_files or self._pool.embedded):
                sent = await self._copied(pixels, slot, source.name)
            where = slot.heartbeat, self._pool.training_threads(slot, alone), store if has_files else None
            started, new = slot.actor.train.options(num_returns=2).remote(
                *where, start, self._sent(source), state, losses, call, sent
            )
            result = await self._watched(started, slot, source.name, unread=[new])
            if isinstance(result, Segment) and result.checkpoint == "":
                return result._replace(checkpoint=await self.with_files(store.add, new))
            return result

        return await self._attempt(attempt, WorkKind.TRAINING)

    def share(self, value: Any) -> Any:
        return ray.put(value)

    def expecting(self, geometries: Collection[Geometry]) -> AbstractContextManager[None]:
        return self._decoder.expecting(geometries)

    async def _decode(self, slot: Slot, shard: Shard, geometries: list[Geometry]) -> list[Any]:
        files = shard.files
        if files.is_on_disk and slot.node != await self._drivers_node():
            files = await self.with_files(dict, files, shared=True)
        arguments = files, geometries, self._settings.rendering, self._pool.threads_for(slot)
        return await self._task(slot, "Decoding", ray_tasks.decode, *arguments, kept=len(geometries))

    async def _copied(self, file: PixelFile, slot: Slot, name: str) -> PixelCopy:
        """Send an actor what it lacks of a pixel file, and name its copy."""
        sent = self._pixel_sender.name(file)
        for rows in self._pixel_sender.lacking(slot, file):
            # With a file handle of its own, since blocks for several actors may be read at once.
            block = await self.with_files(copy(file).__getitem__, rows, shared=True)
            await self._watched(
                slot.actor.keep_pixels.remote(sent, rows.start, block, self._pixel_sender.in_use()), slot, name
            )
        return sent

    async def _extract(
        self, slot: Slot, source: ModelSource, network: Network, pixels: Any, shard: Shard, destination: Destination
    ) -> Stored:
        """Pass pixels through a network, and see the features written: by the actor itself, if it has the files."""
        has_files = slot.node == await self._drivers_node()
        arguments = self._sent(source), network, list(destination.tables), self._settings.batch_size, pixels
        call, outputs = slot.actor.extract.options(num_returns=2).remote(
            slot.heartbeat, destination if has_files else None, *arguments, shard.regions
        )
        stored: Stored = await self._watched(call, slot, source.name, unread=[outputs])
        return stored if has_files else stored._replace(files=await self.with_files(destination.write, outputs))

    async def _attempt(
        self,
        attempt: Attempt[Result],
        need: SlotNeed = WorkKind.TASK,
        prepare: Callable[[int], Awaitable[None]] | None = None,
        on: Scheduler | None = None,
    ) -> Result:
        """Do work on a slot of the pool's, or `on` another scheduler's, and repeat it if a worker or an object is lost.

        `prepare` comes before each try, while no slot is held.
        """
        losses, fault = 0, None
        while losses < TRIES:
            if prepare:
                await prepare(losses)
            async with (on or self._pool.scheduler).hold(need, first=losses > 0) as slot:
                # An actor that died while idle is not this work's fault.
                is_rested = slot.actor and time.monotonic() - slot.answered_at > JUST_NOW_SECONDS
                if is_rested and not await _answers(slot, PING_SECONDS):
                    self._pool.kill(slot)
                    continue
                try:
                    return await attempt(slot, losses)
                except LOSSES as error:
                    if on and isinstance(error, ray.exceptions.ObjectLostError):
                        raise  # only the work that made the object can make it again
                    losses += 1
                    if on or need is not WorkKind.TASK:
                        self._pool.kill(slot)
                except ray.exceptions.RayTaskError as error:  # its message holds the worker's traceback
                    cause = error.cause
                    if isinstance(cause, FileTrouble):
                        raise cause.args[0] from error
                    if not isinstance(cause, DeviceError):
                        raise (cause if isinstance(cause, KiterayError) else ModelError(one_line(cause))) from error
                    fault, losses = error, losses + 1
                    self._pool.kill(slot)
        if fault:
            raise ModelError(f"it was tried on {TRIES} workers, and broke their device: {fault.cause}") from fault
        raise ModelError(f"it crashed its worker {TRIES} times; if it lacks memory, try fewer --actors")

    async def _call(self, slot: Slot, method: Callable[..., Any], source: ModelSource, *arguments: Any) -> Any:
        call = slot.actor.call.remote(slot.heartbeat, method, self._sent(source), *arguments)
        return await self._watched(call, slot, source.name)

    async def _task(self, slot: Slot, name: str, function: Callable[..., Any], *arguments: Any, kept: int = 0) -> Any:
        """Run a task on a slot's cores, and return its result, or else references to the `kept` values in its list."""
        if slot in self._pool.transfers:
            task = self._pool.transfers.runner(slot).task.options(num_returns=kept + 1)
        else:
            on_its_node = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(slot.node, soft=True)
            task = ray_tasks.remote_task.options(scheduling_strategy=on_its_node, num_returns=kept + 1)
        started = task.remote(slot.heartbeat, self._pool.threads_for(slot), kept, function, *arguments)
        *references, call = started if kept else [started]
        result = await self._watched(call, slot, name, on_actor=False, unread=references)
        return references if kept else result

    async def _watched(
        self, call: ray.ObjectRef, slot: Slot, name: str, on_actor: bool = True, unread: Sequence[ray.ObjectRef] = ()
    ) -> Any:
        """Await a call, and stop it if it stalls or is no longer wanted. Warnings say `name`.

        `unread` are its other results, which stay in the object store.
        """
        try:
            result = await self._watchdog.result(call, slot.heartbeat, name)
        except (Exception, asyncio.CancelledError) as error:
            for reference in unread:
                reference.future()  # each holds the error too, and Ray prints one that was never asked for
            if isinstance(error, asyncio.CancelledError | Stalled):
                await self._stop(call, slot, on_actor)
            if isinstance(error, Stalled):
                advice = "if it is only slow, set KITERAY_TIMEOUT to more seconds"
                raise ModelError(f"it made no progress for {error}, and was stopped; {advice}") from None
            raise
        if on_actor:
            slot.answered_at = time.monotonic()
        return result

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
                if on_actor or slot in self._pool.transfers:
                    self._pool.kill(slot)
                else:
                    ray.cancel(call, force=True)
                delete_value(slot.heartbeat)

    async def _drivers_node(self) -> str | None:
        self._node_with_files = self._node_with_files or asyncio.create_task(node_with_files(self._pool.embedded))
        return await asyncio.shield(self._node_with_files)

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
