"""A session, which owns the connection to Ray and the actors. Ray is not even imported until there is work."""

import asyncio
import gc
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from kiteray.errors import InputError
from kiteray.execution import cleanup
from kiteray.execution.executor import Executor
from kiteray.progress import Observer
from kiteray.settings import ExtractionSettings
from kiteray.store.home import scratch_folder

if TYPE_CHECKING:
    from kiteray.execution.ray.actor_pool import ActorPool

IN_PROCESS = "in-process"

Result = TypeVar("Result")


class Session:
    """Owns an event loop in a thread of its own, so that calls work the same in a script and a notebook."""

    def __init__(self, resident_bytes: int = 0) -> None:
        """Each actor keeps earlier networks up to `resident_bytes`."""
        self._resident_bytes = resident_bytes
        self._connection = ExitStack()
        self._scratch: Path | None = None
        self._connected: tuple[str | None, bool] | None = None
        self._pool: ActorPool | None = None
        self._work: Future[Any] | None = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="kiteray", daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        self._work = future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # on Ctrl-C

    @property
    def is_connected(self) -> bool:
        return self._connected is not None

    def cancel(self) -> None:
        """Make the `run` that another thread is in raise `CancelledError`."""
        if self._work:
            self._work.cancel()

    @contextmanager
    def as_current(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def executor(self, settings: ExtractionSettings, observer: Observer) -> Executor:
        """Make a run's executor, starting Ray if that is needed. Call this from a coroutine that this session runs."""
        if settings.address == IN_PROCESS:
            from kiteray.execution.in_process import InProcessExecutor

            return InProcessExecutor(settings, observer)
        from kiteray.execution.ray import runtime
        from kiteray.execution.ray.actor_pool import ActorPool
        from kiteray.execution.ray.ray_executor import RayExecutor

        if self._connected is None:
            self._connected = settings.address, self._connection.enter_context(runtime.connected(settings.address))
        address, embedded = self._connected
        if address != settings.address:
            raise InputError("all calls in one session must have the same address")
        if self._pool is None or not self._pool.suits(settings.device, settings.actors):
            self._close_pool()
            self._pool = ActorPool(settings.device, settings.actors, embedded, self._resident_bytes)
        self._pool.observer = observer
        return RayExecutor(self._pool, settings)

    def start_early(self, settings: ExtractionSettings, observer: Observer) -> bool:
        """Begin to start an embedded Ray and its actors, and return at once whether a new Ray is starting."""

        async def start() -> None:
            with suppress(Exception):  # the run's own executor meets the same fault, and reports it
                self.executor(settings, observer)
                assert self._pool
                self._pool.warm_up()

        if settings.address is not None:
            return False
        import_module("kiteray.execution.ray.ray_executor")  # here, since imports in two threads can deadlock
        from kiteray.execution.ray.patches import ray

        is_new = not ray.is_initialized()
        asyncio.run_coroutine_threadsafe(start(), self._loop)
        return is_new

    def scratch(self) -> Path:
        """Give a folder on this machine's disk that goes when the session ends, or when its process is killed."""
        parent = scratch_folder()
        if not (self._scratch and self._scratch.parent == parent and self._scratch.is_dir()):
            self._scratch = self._connection.enter_context(cleanup.temporary_folder(parent))
        return self._scratch

    def release_actors(self) -> None:
        self.run(self._stop_work())

    def close(self) -> None:
        self.release_actors()
        if self._connected:
            gc.collect()  # Ray crashes if this thread frees a reference while the other shuts it down
        self.run(self._disconnect())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _stop_work(self) -> None:
        self._close_pool()
        await cancel(asyncio.all_tasks() - {asyncio.current_task()})

    async def _disconnect(self) -> None:
        self._connection.close()

    def _close_pool(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool = None


_current: ContextVar[Session | None] = ContextVar("kiteray_session", default=None)


@contextmanager
def session() -> Iterator[Session]:
    """Keep Ray and the model actors alive across the calls that this thread makes in a `with` block.

    Returns:
        A context manager. One that is entered inside another does nothing.

    Raises:
        InputError: From a call in the block whose `address` differs from an earlier one's.

    Example:
        >>> import kiteray
        >>> with kiteray.session():
        ...     rankings = [kiteray.rank("./data", scores="ta", seed=seed) for seed in (0, 1)]
        >>> [ranking.settings["seed"] for ranking in rankings]
        [0, 1]
    """
    if outer := _current.get():
        yield outer
        return
    with closing(Session()) as own, own.as_current():
        yield own


def run_in_session(work: Callable[[Session], Coroutine[Any, Any, Result]]) -> Result:
    with session() as current:
        return current.run(work(current))


async def gather(work: Iterable[Coroutine[Any, Any, Result]]) -> list[Result]:
    """Like `asyncio.gather`, but the first failure stops the rest."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await cancel(tasks)


async def cancel(tasks: Iterable[Any]) -> None:
    unfinished = [task for task in tasks if task.cancel()]
    await asyncio.gather(*unfinished, return_exceptions=True)
