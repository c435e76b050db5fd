"""Who runs next on each actor's share of the machine."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class Slot:
    actor: Any = None
    resident: str | None = None


class Slots:
    """Hands out slots so that networks are loaded as seldom as possible.

    Tasks wait for a slot too, and run on its cores while its actor rests. They neither starve behind
    actors that hold every CPU, nor compete with them for it.
    """

    def __init__(self, count: int) -> None:
        self.all = [Slot() for _ in range(count)]
        self._free = list(self.all)
        self._waiting: dict[str | None, deque[asyncio.Future[Slot]]] = {}

    @asynccontextmanager
    async def hold(self, network: str | None = None) -> AsyncIterator[Slot]:
        """A slot for work on `network`, or for work that needs none."""
        loop = asyncio.get_running_loop()
        granted: asyncio.Future[Slot] = loop.create_future()
        self._waiting.setdefault(network, deque()).append(granted)
        loop.call_soon(self._dispatch)  # after the other requests of this turn, so that there is a choice
        try:
            yield await granted
        finally:
            if granted.done() and not granted.cancelled():
                self._free.append(granted.result())
                loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        while self._free and self._waiting:
            slot, network = self._best_match()
            queue = self._waiting[network]
            granted = queue.popleft()
            if not queue:
                del self._waiting[network]
            if not granted.cancelled():
                self._free.remove(slot)
                slot.resident = network or slot.resident
                granted.set_result(slot)

    def _best_match(self) -> tuple[Slot, str | None]:
        if None in self._waiting:
            return self._free[0], None
        for slot in self._free:
            if slot.resident in self._waiting:
                return slot, slot.resident
        # Start on the oldest network that no actor holds; failing that, help the one with most left.
        holders = Counter(slot.resident for slot in self.all)
        unheld = (network for network in self._waiting if not holders[network])
        network = next(unheld, None) or max(self._waiting, key=lambda key: len(self._waiting[key]) / holders[key])
        return self._free[0], network
