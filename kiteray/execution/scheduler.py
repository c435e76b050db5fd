"""Deciding which work runs next on each actor's share of a node."""

import asyncio
import uuid
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Affinity(NamedTuple):
    """The network that some work needs, and what an image costs it."""

    key: str
    gflops: float


@dataclass(eq=False)
class Slot:
    """A running actor, with the cores that it holds."""

    actor: Any
    node: str
    threads: int = 1
    resident: Affinity | None = None
    heartbeat: str = field(default_factory=lambda: uuid.uuid4().hex)
    """The key under which the work on these cores posts its heartbeat."""


class Scheduler:
    """Hands out slots so that networks are loaded as seldom as possible.

    Tasks wait for a slot too, and run on its cores while its actor rests. They neither starve behind
    actors that hold every CPU, nor compete with them for it.
    """

    def __init__(self, on_shortage: Callable[[], None]) -> None:
        self.all: list[Slot] = []
        self._free: list[Slot] = []
        self._waiting: dict[Affinity | None, deque[asyncio.Future[Slot]]] = {}
        self._on_shortage = on_shortage

    @property
    def backlog(self) -> int:
        return sum(map(len, self._waiting.values()))

    def add(self, slot: Slot) -> None:
        self.all.append(slot)
        self._free.append(slot)
        self._dispatch()

    def refuse_waiting(self, error: Exception) -> None:
        for queue in self._waiting.values():
            for granted in queue:
                if not granted.done():
                    granted.set_exception(error)
        self._waiting.clear()

    @asynccontextmanager
    async def hold(self, network: Affinity | None = None, first: bool = False) -> AsyncIterator[Slot]:
        """A slot for work on `network`, or for work that needs none. Take it out of `all` to give it up."""
        loop = asyncio.get_running_loop()
        granted: asyncio.Future[Slot] = loop.create_future()
        queue = self._waiting.setdefault(network, deque())
        (queue.appendleft if first else queue.append)(granted)
        loop.call_soon(self._dispatch)  # after the other requests of this turn, so that there is a choice
        try:
            yield await granted
        finally:
            if granted.cancelled():
                self._take(network, granted)
            elif granted.done() and not granted.exception():
                if granted.result() in self.all:
                    self._free.append(granted.result())
                loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        while self._free and self._waiting:
            slot, network = self._best_match()
            granted = self._take(network, self._waiting[network][0])
            if not granted.cancelled():
                self._free.remove(slot)
                slot.resident = network or slot.resident
                granted.set_result(slot)
        if self._waiting:
            self._on_shortage()

    def _take(self, network: Affinity | None, granted: asyncio.Future[Slot]) -> asyncio.Future[Slot]:
        if granted in (queue := self._waiting.get(network, deque())):
            queue.remove(granted)
            if not queue:
                del self._waiting[network]
        return granted

    def _best_match(self) -> tuple[Slot, Affinity | None]:
        if None in self._waiting:
            return self._free[0], None
        for slot in self._free:
            if slot.resident is not None and slot.resident in self._waiting:
                return slot, slot.resident
        return self._free[0], self._neediest()

    def _neediest(self) -> Affinity:
        """Pick the oldest network that no actor holds, unless one that is held would outlast the rest unhelped."""
        holders = Counter(slot.resident for slot in self.all)
        left = {network: len(queue) * network.gflops for network, queue in self._waiting.items() if network}
        each = {network: work / holders[network] for network, work in left.items() if holders[network]}
        fair_share = sum(left.values()) / len(self.all)
        late = [network for network in each if each[network] > fair_share and len(self._waiting[network]) > 1]
        unheld = [network for network in left if not holders[network]]
        return unheld[0] if unheld and not late else max(late or each, key=each.__getitem__)
