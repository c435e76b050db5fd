"""Keeping as many actors as the work can use and the nodes can hold."""

import asyncio
import time
from dataclasses import replace

from kiteray.errors import ClusterError
from kiteray.execution import runtime
from kiteray.execution.actor import ModelActor
from kiteray.execution.layout import Layout
from kiteray.execution.ray_internals import ray
from kiteray.execution.scheduler import Scheduler, Slot
from kiteray.progress import Observer

SHARDS_WORTH_AN_ACTOR = 4
MOST_FAILED_STARTS = 3
AUTOSCALER_ANSWERS_IN_SECONDS = 20
NODES_ARRIVE_IN_SECONDS = 1200
PATIENCE_SECONDS = 30

RemoteActor = ray.remote(ModelActor)


class ActorPool:
    """Starts and kills actors. One gets work only once it is running, so nothing waits on one that has no node yet.

    Such an actor is how the autoscaler is asked for more, and the request ends with the actor.
    """

    def __init__(self, layout: Layout, embedded: bool, resident_bytes: int) -> None:
        self.layout, self.embedded, self.observer = layout, embedded, Observer()
        self.scheduler = Scheduler(self._start_actors)
        self._resident_bytes = resident_bytes
        self._starting: set[asyncio.Task[None]] = set()
        self._failed_starts = 0

    def kill(self, slot: Slot) -> None:
        if slot in self.scheduler.all:
            self.scheduler.all.remove(slot)
            _kill(slot.actor)

    def close(self) -> None:
        self.layout = replace(self.layout, most=0)  # work that is still winding down must start no actor
        for task in self._starting:
            task.cancel()
        for slot in list(self.scheduler.all):
            self.kill(slot)

    def _start_actors(self) -> None:
        running = len(self.scheduler.all)
        if running + len(self._starting) >= self.layout.most:
            return
        backlog = self.scheduler.backlog
        that_fit = min(self.layout.actors, running + backlog)
        with_growth = running + min(running, backlog // SHARDS_WORTH_AN_ACTOR)
        for _ in range(min(self.layout.most, max(that_fit, with_growth, 1)) - running - len(self._starting)):
            task = asyncio.create_task(self._start())
            self._starting.add(task)
            task.add_done_callback(self._started)

    def _started(self, task: asyncio.Task[None]) -> None:
        self._starting.discard(task)
        if task.cancelled():
            return
        if isinstance(error := task.exception(), Exception):
            self.scheduler.refuse_waiting(error)
        elif self.scheduler.backlog:
            self._start_actors()

    async def _start(self) -> None:
        layout = self.layout
        # An embedded Ray has no other tenants, and reserving its cores would stall the caller's other threads.
        options = RemoteActor.options(num_cpus=0 if self.embedded else layout.cores, num_gpus=layout.gpus)
        actor = options.remote(layout.threads, self._resident_bytes)
        node = asyncio.ensure_future(actor.node.remote())
        try:
            if await self._arrives(node):
                self.scheduler.add(Slot(actor, node.result()))
                self._failed_starts, actor = 0, None
        except ray.exceptions.RayError as error:
            self._failed_starts += 1
            if self._failed_starts >= MOST_FAILED_STARTS and not self.scheduler.all:
                cause = str(error).strip().splitlines()[-1]
                raise ClusterError(f"workers do not start; is this kiteray installed on every node? {cause}") from error
        finally:
            node.cancel()
            _kill(actor)

    async def _arrives(self, node: asyncio.Future[str]) -> bool:
        """Wait for an actor to start, or return False if the work runs out first. Raise if none can ever run."""
        stalled = hopeful = time.monotonic()
        warned = False
        while not (await asyncio.wait([node], timeout=2))[0]:
            now = time.monotonic()
            if not self.scheduler.backlog and len(self.scheduler.all) + len(self._starting) > self.layout.actors:
                return False
            if self.scheduler.all:
                stalled = hopeful = now
                continue
            has_room = any(map(self.layout.room_on, runtime.nodes()))
            if has_room or (now - stalled < NODES_ARRIVE_IN_SECONDS and runtime.nodes_are_coming()):
                hopeful = now
            if now - hopeful > AUTOSCALER_ANSWERS_IN_SECONDS:
                needs = "a GPU and a CPU" if self.layout.gpus else f"{self.layout.cores:g} CPU"
                raise ClusterError(f"no node of the cluster has {needs} for a worker, and none is being added")
            if now - stalled > PATIENCE_SECONDS and not warned:
                warned = True
                self.observer.warn(f"Waiting for {'other work to free the cluster' if has_room else 'a new node'}.")
        return True


def _kill(actor: object) -> None:
    if actor is not None and ray.is_initialized():
        ray.kill(actor)
