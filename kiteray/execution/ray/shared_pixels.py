"""The decoded pixels that networks share through the object store."""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Hashable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any
from weakref import WeakValueDictionary

from kiteray.data.images.preprocessing import Geometry
from kiteray.execution.shards import Shard

KEPT_BYTES = 400 << 20

Key = tuple[Geometry, tuple[str, ...]]
Decode = Callable[[list[Geometry]], Awaitable[list[Any]]]
"""Decodes a shard on a worker, and gives a reference to its pixels for each geometry."""


class Decoder:
    """Has each shard decoded once, and keeps the latest references for the next network."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Key, Any] = OrderedDict()
        self._kept_bytes = 0
        self._expected = Counter[Geometry]()
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    @contextmanager
    def expecting(self, geometries: Collection[Geometry]) -> Iterator[None]:
        """Resize any large file that is decoded anyway to these geometries too, while their networks wait."""
        self._expected.update(geometries)
        try:
            yield
        finally:
            self._expected -= Counter(geometries)

    async def pixels(self, geometry: Geometry, shard: Shard, decode: Decode, holds_a_slot: bool) -> Any:
        """A reference to a shard's pixels. `decode` is called only if they are neither kept nor being decoded."""
        key = geometry, shard.images
        # A caller that holds a slot must not wait for one that needs a slot, as it could when the GPUs have failed.
        async with self._lock(key, holds_a_slot), AsyncExitStack() as for_others:
            await for_others.enter_async_context(self._lock(shard.images, holds_a_slot))
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
            geometries = [geometry, *self._others(geometry, shard)]
            if len(geometries) == 1:
                await for_others.aclose()  # other geometries have nothing to wait for
            references = await decode(geometries)
            for each, reference in zip(geometries, references, strict=True):
                self._keep((each, shard.images), reference)
            return references[0]

    def forget(self, geometry: Geometry, shard: Shard) -> None:
        """Drop pixels that may have been lost with their node."""
        self._drop((geometry, shard.images))

    def _others(self, geometry: Geometry, shard: Shard) -> list[Geometry]:
        # Resizing ahead pays only while the pixels weigh less than the files, and will still be kept when wanted.
        room = min(shard.files.nbytes // len(shard.files), KEPT_BYTES // shard.of_images) - _bytes(geometry)
        others = (each for each in self._expected if each != geometry and (each, shard.images) not in self._kept)
        return [each for each in others if (room := room - _bytes(each)) >= 0]

    def _keep(self, key: Key, reference: Any) -> None:
        self._drop(key)
        self._kept[key] = reference
        self._kept_bytes += _bytes(key[0], len(key[1]))
        while self._kept_bytes > KEPT_BYTES:
            self._drop(next(iter(self._kept)))

    def _drop(self, key: Key) -> None:
        if self._kept.pop(key, None) is not None:
            self._kept_bytes -= _bytes(key[0], len(key[1]))

    def _lock(self, *name: Hashable) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())


class ReadAhead:
    """Bounds the pixels that wait for a GPU. Networks that want the same pixels count once."""

    def __init__(self, least_shards: Callable[[], int]) -> None:
        self._least_shards = least_shards
        self._users = Counter[Key]()
        self._admitted: dict[Key, int] = {}
        self._locks: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()
        self._queue, self._freed = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def room_for(self, geometry: Geometry, shard: Shard) -> AsyncIterator[None]:
        key = geometry, shard.images
        self._users[key] += 1
        try:
            async with self._locks.setdefault(key, asyncio.Lock()):
                if key not in self._admitted:
                    await self._admit(key)
            yield
        finally:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key]
                self._admitted.pop(key, None)
                self._freed.set()

    async def _admit(self, key: Key) -> None:
        async with self._queue:
            while len(self._admitted) > self._least_shards() and sum(self._admitted.values()) >= KEPT_BYTES:
                self._freed.clear()
                await self._freed.wait()
            self._admitted[key] = _bytes(key[0], len(key[1]))


def _bytes(geometry: Geometry, images: int = 1) -> int:
    return 3 * geometry.size**2 * images
