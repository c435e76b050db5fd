"""The decoded images that training reads, in scratch files of a bounded size."""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import Sequence

import numpy as np

from kiteray.data.holdout import Part
from kiteray.data.images.image_files import ImageFiles
from kiteray.data.images.pixel_file import PixelFile
from kiteray.data.images.preprocessing import Geometry
from kiteray.execution.engine import Engine
from kiteray.training.schedules import Images

MOST_BYTES = 2 << 30


def most_at_once(geometry: Geometry) -> int:
    """Count the training images that one call may be given, which leaves room for the validation images."""
    return MOST_BYTES * 3 // 4 // (3 * geometry.size**2)


class PixelStore:
    """Decodes an image for an input size when it is first needed, and drops the sizes that were used longest ago."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._files: OrderedDict[Geometry, tuple[PixelFile, dict[str, int]]] = OrderedDict()
        self._locks: dict[Geometry, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def images(self, geometry: Geometry, *parts: Part) -> tuple[PixelFile, Sequence[Images]]:
        """Give a file that holds these parts' images, and each part's place in it."""
        files = ImageFiles.joined(part.files for part in parts)
        async with self._locks[geometry]:
            kept = self._files.pop(geometry, None)
            if not kept or len(kept[1].keys() | files.keys()) * kept[0].row_bytes > MOST_BYTES:
                kept = self._engine.pixel_file(geometry.size), {}
            pixels, rows = kept
            if missing := [image for image in files if image not in rows]:
                room = MOST_BYTES - (len(pixels) + len(missing)) * pixels.row_bytes
                while self._files and sum(len(each) * each.row_bytes for each, _ in self._files.values()) > room:
                    self._files.popitem(last=False)
                await self._engine.decode_into(pixels, files.only(missing), geometry)
                rows |= {image: row for row, image in enumerate(missing, len(rows))}
            self._files[geometry] = kept
        return pixels, [Images(np.array([rows[image] for image in part.entries]), part.labels) for part in parts]
