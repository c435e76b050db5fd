"""The pool of extractors, and the Ray tasks that borrow their cores."""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from pickle import PicklingError
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from kiteray.cluster.extractor import Extractor, SentSource
from kiteray.cluster.layout import Layout
from kiteray.cluster.runtime import ray
from kiteray.cluster.slots import Slot, Slots
from kiteray.errors import KiterayError, ModelError, one_line
from kiteray.models.names import ModelSource

TRIES = 3
Result = TypeVar("Result")

RemoteExtractor = ray.remote(Extractor)


# Retries are bounded, because Ray would repeat a task that is killed for memory without end.
@ray.remote(num_cpus=0, max_retries=TRIES - 1)
def _task(threads: int, function: Callable[..., Any], *arguments: Any) -> Any:
    with threadpool_limits(threads):
        return function(*arguments)


class Pool:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._slots = Slots(layout.actors)

    def send(self, source: ModelSource) -> SentSource:
        import_paths = [str(Path(path).absolute()) for path in sys.path] if source.is_code else []
        try:
            return SentSource(ray.put(source), import_paths)
        except (TypeError, PicklingError) as error:
            raise ModelError(f"it cannot be sent to a worker; use a python: factory ({one_line(error)})") from None

    async def call(
        self,
        method: str,
        *arguments: Any,
        network: str | None = None,
        last_argument: Callable[[], ray.ObjectRef] | None = None,
    ) -> Any:
        """Run an extractor's method, on a new actor if one dies. `last_argument` is made on its cores."""
        for _ in range(TRIES):
            async with self._slots.hold(network) as slot:
                if slot.actor is None:
                    options = {"num_cpus": self.layout.cores, "num_gpus": self.layout.gpus}
                    slot.actor = RemoteExtractor.options(**options).remote(self.layout.threads)
                made = [last_argument()] if last_argument else []
                try:
                    return await unwrapped(getattr(slot.actor, method).remote(*arguments, *made))
                except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError):
                    _retire(slot)
        raise ModelError(f"it crashed its worker {TRIES} times; it may need more memory, so try --actors 1")

    async def compute(self, function: Callable[..., Result], *arguments: Any) -> Result:
        async with self._slots.hold():
            return await unwrapped(self.start(function, *arguments))

    def start(self, function: Callable[..., Any], *arguments: Any) -> ray.ObjectRef:
        """Start a task at once, for a caller that holds a slot."""
        return _task.remote(self.layout.threads, function, *arguments)

    def close(self) -> None:
        for slot in self._slots.all:
            _retire(slot)


async def unwrapped(reference: Awaitable[Result]) -> Result:
    """A remote result, or its failure without Ray's wrapping."""
    try:
        return await reference
    except ray.exceptions.RayTaskError as error:
        raise (error.cause if isinstance(error.cause, KiterayError) else ModelError(one_line(error.cause))) from None
    except ray.exceptions.WorkerCrashedError:
        raise ModelError(f"its task crashed {TRIES} times; try a smaller --probe-size") from None


def _retire(slot: Slot) -> None:
    if slot.actor is not None and ray.is_initialized():
        ray.kill(slot.actor)
    slot.actor = slot.resident = None
