"""The life of Ray and the pool. Neither starts, nor is Ray imported, until there is work for them."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from kiteray.cluster.layout import plan_layout

if TYPE_CHECKING:
    from kiteray.cluster.pool import Pool
    from kiteray.cluster.runtime import Runtime

Result = TypeVar("Result")


class Session:
    """Owns an event loop in a thread of its own, so that verbs work the same in a script and a notebook."""

    def __init__(self) -> None:
        self._runtime: Runtime | None = None
        self._pool: Pool | None = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="kiteray", daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # on Ctrl-C

    def pool(self, actors: int | None) -> "Pool":
        """For coroutines that this session runs."""
        from kiteray.cluster.pool import Pool
        from kiteray.cluster.runtime import Runtime

        self._runtime = self._runtime or Runtime()
        layout = plan_layout(self._runtime.resources(), actors)
        if self._pool is None or self._pool.layout != layout:
            if self._pool:
                self._pool.close()
            self._pool = Pool(layout)
        return self._pool

    def close(self) -> None:
        self.run(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _shut_down(self) -> None:
        await _cancel(asyncio.all_tasks() - {asyncio.current_task()})
        if self._pool:
            self._pool.close()
        if self._runtime:
            self._runtime.close()


_current: ContextVar[Session | None] = ContextVar("kiteray_session", default=None)


@contextmanager
def session() -> Iterator[Session]:
    """Keep Ray and the extractors alive across the calls in a `with` block."""
    if outer := _current.get():
        yield outer
        return
    own = Session()
    token = _current.set(own)
    try:
        yield own
    finally:
        _current.reset(token)
        own.close()


def run_in_session(work: Callable[[Session], Coroutine[Any, Any, Result]]) -> Result:
    with session() as current:
        return current.run(work(current))


async def together(work: Iterable[Coroutine[Any, Any, Result]]) -> list[Result]:
    """Like `asyncio.gather`, but the first failure stops the rest."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await _cancel(tasks)


async def _cancel(tasks: Iterable[Any]) -> None:
    unfinished = [task for task in tasks if task.cancel()]
    await asyncio.gather(*unfinished, return_exceptions=True)
