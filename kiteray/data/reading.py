"""Reading images and making sure that they decode."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from kiteray.batches import batched
from kiteray.data.decode import PixelRange, decode
from kiteray.data.folders import FileReader
from kiteray.data.image_files import Span
from kiteray.data.listing import Entry, Reader, Unreadable
from kiteray.global_state import ignoring_warnings
from kiteray.keys import digest
from kiteray.store.features import FeatureTable

BATCH = 128


class ImageStats(NamedTuple):
    """An image's stored size, whether it has over 8 bits a channel, and if so its brightness from 0 to 255."""

    width: float
    height: float
    deep: float
    mean: float
    brightest: float


class ImageFile(NamedTuple):
    """The bytes of an image that is known to decode."""

    digest: str
    data: bytes
    stats: ImageStats
    path: str | None = None
    """The local file that they were read from, if they are a whole one."""


Keep = Callable[[ImageFile], bytes | Span]
"""Puts an image's bytes where they stay while its sample or its holdout is in use."""


def in_memory(image: ImageFile) -> bytes:
    return image.data


def read_images(
    read: Reader, entries: Iterable[Entry], pixel_range: PixelRange, stats_cache: FeatureTable | None = None
) -> Iterator[tuple[Entry, ImageFile | Unreadable]]:
    """Yield every entry with its file, in the order that the source finds quickest.

    An image that is in `stats_cache` is not decoded again.
    """
    by_locator: dict[Any, list[Entry]] = {}
    for entry in entries:
        by_locator.setdefault(entry.locator, []).append(entry)
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for batch in batched(read(list(by_locator)), BATCH):
            digests = {locator: digest(data) for locator, data in batch if isinstance(data, bytes)}
            files = {digests[locator]: data for locator, data in batch if isinstance(data, bytes)}
            decoded = _decode_files(files, pixel_range, stats_cache, pool)
            for locator, data in batch:
                result = data if isinstance(data, Unreadable) else decoded[digests[locator]]
                if isinstance(result, ImageFile) and isinstance(read, FileReader):
                    result = result._replace(path=read.local_path(locator))
                yield from ((entry, result) for entry in by_locator[locator])


def exposure_warning(image_stats: Iterable[ImageStats]) -> str | None:
    """A warning if images of over 8 bits fill only a small part of their range, or overflow it."""
    deep = np.array([(stats.mean, stats.brightest) for stats in image_stats if stats.deep])
    if not deep.size:
        return None
    mean, brightest = np.median(deep, axis=0)
    shade = "black" if brightest < 24 else "white" if mean > 240 else None
    return shade and (
        f"Images of more than 8 bits come out nearly {shade}. "
        "Give their black and white values, as in --pixel-range 0 4095."
    )


def _decode_files(
    files: dict[str, bytes], pixel_range: PixelRange, stats_cache: FeatureTable | None, pool: ThreadPoolExecutor
) -> dict[str, ImageFile | Unreadable]:
    def stats(data: bytes) -> ImageStats | Unreadable:
        try:
            image, (width, height), deep = decode(data, pixel_range, least_side=32)
        except Unreadable as error:
            return error
        values = np.asarray(image.getchannel("G")) if deep else np.zeros(1)
        return ImageStats(width, height, deep, float(values.mean()), float(values.max()))

    known = {key: ImageStats(*row.tolist()) for key, row in stats_cache.get(files).items()} if stats_cache else {}
    unseen = [key for key in files if key not in known]
    with ignoring_warnings("PIL"):  # Pillow warns of damaged metadata, which is harmless
        found = dict(zip(unseen, pool.map(stats, map(files.__getitem__, unseen)), strict=True))
    if stats_cache and (readable := {key: row for key, row in found.items() if isinstance(row, ImageStats)}):
        stats_cache.add(list(readable), np.array(list(readable.values())))
    return {
        key: ImageFile(key, files[key], row) if isinstance(row, ImageStats) else row
        for key, row in (known | found).items()
    }
