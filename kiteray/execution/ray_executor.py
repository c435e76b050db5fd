"""Calls to the extractors, and the Ray tasks that borrow their cores, repeated when a worker is lost."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from kiteray.errors import KiterayError, ModelError, one_line
from kiteray.execution.actor_pool import ActorPool
from kiteray.execution.layout import Layout
from kiteray.execution.runtime import ray
from kiteray.execution.scheduler import Affinity, Slot

TRIES = 3
LOSSES = (
    ray.exceptions.RayActorError,
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.ObjectLostError,
)
Result = TypeVar("Result")


# Retries are bounded, because Ray would repeat a task that is killed for memory without end.
@ray.remote(num_cpus=0, max_retries=1)
def _task(threads: int, function: Callable[..., Any], *arguments: Any) -> Any:
    with threadpool_limits(threads):
        return function(*arguments)


class Pool:
    def __init__(self, layout: Layout, embedded: bool, resident_bytes: int) -> None:
        self.actors = ActorPool(layout, resident_bytes)
        self.embedded = embedded

    @property
    def layout(self) -> Layout:
        return self.actors.layout

    async def call(self, method: str, *arguments: Any) -> Any:
        return await self.attempt(lambda slot, _: getattr(slot.actor, method).remote(*arguments))

    async def compute(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return await self.attempt(lambda slot, _: self.start_task(slot, function, *arguments))

    def share(self, value: Any) -> ray.ObjectRef:
        """For an argument that many calls take."""
        return ray.put(value)

    def start_task(self, slot: Slot, function: Callable[..., Any], *arguments: Any, returns: int = 1) -> Any:
        """A reference, or a list of them if it `returns` several values."""
        beside_the_actor = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(slot.node, soft=True)
        task = _task.options(scheduling_strategy=beside_the_actor, num_returns=returns)
        return task.remote(self.layout.threads, function, *arguments)

    async def attempt(
        self, start: Callable[[Slot, bool], Awaitable[Result]], network: Affinity | None = None
    ) -> Result:
        """`start` gets a slot, and whether an earlier try was lost."""
        lost = 0
        while lost < TRIES:
            async with self.actors.scheduler.hold(network, first=lost > 0) as slot:
                began = False
                try:
                    await slot.actor.node.remote()  # an actor that died while idle is not this work's fault
                    began = True
                    return await start(slot, lost > 0)
                except LOSSES:
                    lost += began
                    self.actors.kill(slot)
                except ray.exceptions.RayTaskError as error:
                    cause = error.cause
                    raise (cause if isinstance(cause, KiterayError) else ModelError(one_line(cause))) from None
        raise ModelError(f"it crashed its worker {TRIES} times; if it lacks memory, try fewer --actors")
