"""A limit on the work in flight that grows with the pool."""

import asyncio

from kiteray.execution.executor import Executor

POLL_SECONDS = 0.05


class Room:
    """Admits, in order, one piece of work for each actor that fits now, and one more to wait for the next."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self._inside, self._queue = executor, 0, asyncio.Lock()

    async def __aenter__(self) -> None:
        async with self._queue:
            while self._inside > max(1, self._executor.layout.actors):
                await asyncio.sleep(POLL_SECONDS)
            self._inside += 1

    async def __aexit__(self, *_: object) -> None:
        self._inside -= 1
