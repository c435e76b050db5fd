"""Decoding tasks, and the pixels that networks share through the object store."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from kiteray.data.decode import PixelRange
from kiteray.data.pixels import pixel_batch, pixel_batches
from kiteray.data.preprocessing import Geometry
from kiteray.execution.scheduler import Slot

KEPT_BYTES = 400 << 20


class Decoder:
    """Starts a task to decode each shard, and keeps the latest references for the next network."""

    def __init__(self, pixel_range: PixelRange, start_task: Callable[..., Any]) -> None:
        self._pixel_range, self._start_task = pixel_range, start_task
        self._kept: OrderedDict[tuple[Geometry, tuple[str, ...]], Any] = OrderedDict()
        self._expected = Counter[Geometry]()

    @contextmanager
    def expecting(self, geometries: Collection[Geometry]) -> Iterator[None]:
        """Resize any large file that is decoded anyway to these geometries too, while their networks wait."""
        self._expected.update(geometries)
        try:
            yield
        finally:
            self._expected -= Counter(geometries)

    def pixels(self, slot: Slot, geometry: Geometry, shard: Mapping[str, bytes], of_images: int, afresh: bool) -> Any:
        """A reference to the pixels of a shard, which is one of `of_images`."""
        images, files = tuple(shard), list(shard.values())
        if afresh or (geometry, images) not in self._kept:
            # Resizing ahead pays only while the pixels weigh less than the files, and will still be kept when wanted.
            room = min(sum(map(len, files)) // len(files), KEPT_BYTES // of_images) - _bytes(geometry)
            others = (each for each in self._expected if each != geometry and (each, images) not in self._kept)
            geometries = [geometry, *(each for each in others if (room := room - _bytes(each)) >= 0)]
            arguments = (self._pixel_range, slot.threads)
            if len(geometries) > 1:
                found = self._start_task(slot, pixel_batches, files, geometries, *arguments, returns=len(geometries))
            else:
                found = [self._start_task(slot, pixel_batch, files, geometry, *arguments)]
            self._kept.update(zip(((each, images) for each in geometries), found, strict=True))
        self._kept.move_to_end((geometry, images))
        reference = self._kept[geometry, images]
        while sum(_bytes(kept) * len(names) for kept, names in self._kept) > KEPT_BYTES:
            self._kept.popitem(last=False)
        return reference


def _bytes(geometry: Geometry) -> int:
    return 3 * geometry.size**2
