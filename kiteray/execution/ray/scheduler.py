"""Deciding which work runs next on each actor and each CPU worker."""

import asyncio
import math
import uuid
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from enum import IntFlag, auto
from typing import Any, NamedTuple


class WorkKind(IntFlag):  # for its hash, which is much quicker than a Flag's
    """The kinds of work that a slot may take. The first three go first, in this order."""

    TASK = auto()
    """Needs no model, as decoding and scoring do not."""
    DESCRIBING = auto()
    TRAINING = auto()
    SMALL_NETWORK = auto()
    LARGE_NETWORK = auto()


ALL_WORK = ~WorkKind(0)


class Affinity(NamedTuple):
    """The network that some work needs, and what an image costs it."""

    key: str
    gflops: float
    model: str = ""
    """Shared by a checkpoint and its twins. An actor that has loaded one of them draws the twins without loading."""
    kind: WorkKind = WorkKind.LARGE_NETWORK
    is_brief: bool = False
    """Whether one actor ends all this work before another could have loaded the network."""


SlotNeed = WorkKind | Affinity


@dataclass(eq=False)
class Slot:
    """Cores that do one piece of work at a time, with their running actor. A CPU worker has none."""

    actor: Any
    node: str
    threads: int = 1
    takes: WorkKind = ALL_WORK
    lender: "Slot | None" = None
    """The slot of the GPU actor that has reserved these cores, if they are lent."""
    resident: Affinity | None = None
    work: SlotNeed | None = None
    """What it was last handed out for."""
    answered_at: float = -math.inf
    """When its actor last ended a call."""
    heartbeat: str = field(default_factory=lambda: uuid.uuid4().hex)
    """The key under which the work on these cores posts its heartbeat."""


class Scheduler:
    """Hands out slots so that networks are loaded as seldom as possible.

    Tasks wait for a slot too. They neither starve behind actors that hold every CPU, nor compete with them for it.
    """

    def __init__(self, on_shortage: Callable[[], None] = lambda: None) -> None:
        self.all: list[Slot] = []
        self._free: list[Slot] = []
        self._waiting: dict[SlotNeed, deque[asyncio.Future[Slot]]] = {}
        self._backlog = Counter[WorkKind]()
        self._on_shortage, self._is_due = on_shortage, False

    def backlog(self, kinds: WorkKind = ALL_WORK) -> int:
        return sum(count for kind, count in self._backlog.items() if kind in kinds)

    def free(self, kind: WorkKind) -> list[Slot]:
        return [slot for slot in self._free if kind in slot.takes]

    def add(self, slot: Slot) -> None:
        self.all.append(slot)
        self._free.append(slot)
        self._dispatch()

    def remove(self, slot: Slot) -> None:
        """Give a slot no more work."""
        for slots in (self.all, self._free):
            if slot in slots:
                slots.remove(slot)

    def refuse_waiting(self, error: Exception) -> None:
        for queue in self._waiting.values():
            for granted in queue:
                if not granted.done():
                    granted.set_exception(error)
        self._waiting.clear()
        self._backlog.clear()

    @asynccontextmanager
    async def hold(self, need: SlotNeed = WorkKind.TASK, first: bool = False) -> AsyncIterator[Slot]:
        """A slot for work of a kind, or for work on one network."""
        loop = asyncio.get_running_loop()
        granted: asyncio.Future[Slot] = loop.create_future()
        queue = self._waiting.setdefault(need, deque())
        (queue.appendleft if first else queue.append)(granted)
        self._backlog[_kind(need)] += 1
        self._dispatch_soon()  # after the other requests of this turn, so that there is a choice
        try:
            yield await granted
        finally:
            if granted.cancelled():
                self._take(need, granted)
            elif granted.done() and not granted.exception():
                if granted.result() in self.all:
                    self._free.append(granted.result())
                self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._is_due = False
        while self._free and (match := self._best_match()):
            slot, need = match
            granted = self._take(need, self._waiting[need][0])
            if not granted.cancelled():
                self._free.remove(slot)
                slot.work = need
                slot.resident = need if isinstance(need, Affinity) else slot.resident
                granted.set_result(slot)
        if self._waiting:
            self._on_shortage()

    def _take(self, need: SlotNeed, granted: asyncio.Future[Slot]) -> asyncio.Future[Slot]:
        if granted in (queue := self._waiting.get(need, deque())):
            queue.remove(granted)
            self._backlog[_kind(need)] -= 1
            if not queue:
                del self._waiting[need]
        return granted

    def _best_match(self) -> tuple[Slot, SlotNeed] | None:
        for kind in (WorkKind.TASK, WorkKind.DESCRIBING, WorkKind.TRAINING):
            if kind in self._waiting and (slots := self.free(kind)):
                return (self._least_busy(slots) if kind is WorkKind.TRAINING else slots[0]), kind
        for slot in self._free:
            if slot.resident is not None and slot.resident in self._waiting:
                return slot, slot.resident
        for kind in (WorkKind.LARGE_NETWORK, WorkKind.SMALL_NETWORK):
            for slot in self.free(kind)[:1]:
                networks = [need for need in self._waiting if isinstance(need, Affinity) and need.kind is kind]
                begun = {each.work for each in self.all if each not in self._free}
                if networks := [need for need in networks if not (need.is_brief and need in begun)]:
                    return slot, self._neediest(slot, networks)
        return None

    def _least_busy(self, slots: list[Slot]) -> Slot:
        """Pick a slot on the node with the least work, since a trial uses the cores of the actors beside it."""
        busy = Counter(slot.node for slot in self.all if slot not in self._free)
        return min(slots, key=lambda slot: busy[slot.node])

    def _neediest(self, slot: Slot, networks: list[Affinity]) -> Affinity:
        """Pick a network that no actor holds, unless one that is held would outlast the rest unhelped."""
        holders = Counter(each.resident for each in self.all if each.takes is not WorkKind.TASK)
        left = {need: len(queue) * need.gflops for need, queue in self._waiting.items() if isinstance(need, Affinity)}
        each = {network: left[network] / holders[network] for network in networks if holders[network]}
        fair_share = sum(left.values()) / holders.total()
        late = [network for network in each if each[network] > fair_share and len(self._waiting[network]) > 1]
        unheld = [network for network in networks if not holders[network]]
        if late or not unheld:
            return max(late or each, key=each.__getitem__)
        # The slot's own model comes first, then the oldest that no other actor has begun.
        own, begun = slot.resident and slot.resident.model, {resident.model for resident in holders if resident}
        model = min(unheld, key=lambda network: (network.model != own, network.model in begun)).model
        return max((network for network in unheld if network.model == model), key=lambda network: network.gflops)


def _kind(need: SlotNeed) -> WorkKind:
    return need.kind if isinstance(need, Affinity) else need
