"""Reading images and making sure that they decode."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from kiteray.auditing.fingerprints import fingerprint
from kiteray.batches import batched
from kiteray.data.images.decode import StoredImage, as_unreadable
from kiteray.data.images.exposure import EIGHT_BITS, Levels, choose_background, hiding_backgrounds, measure_levels
from kiteray.data.images.image_files import Span
from kiteray.data.listing import Entry, Reader, Unreadable
from kiteray.data.sources.folders import FileReader
from kiteray.global_state import ignoring_warnings
from kiteray.keys import digest
from kiteray.settings import Rendering
from kiteray.store.features import FeatureTable
from kiteray.threads import image_threads

BATCH = 128
REVISION = 2  # raise it when an image's statistics or its fingerprint change
LEAST_DECODED_SIDE = 96


class ImageStats(NamedTuple):
    """An image's stored size, its `Levels`, and the backgrounds that would hide it."""

    width: float
    height: float
    low: float
    high: float
    white: float
    hiding: float

    @property
    def levels(self) -> Levels:
        return Levels(self.low, self.high, self.white)


class ImageFile(NamedTuple):
    """The bytes of an image that is known to decode."""

    digest: str
    data: bytes
    stats: ImageStats
    fingerprint: np.ndarray
    path: str | None = None
    """The local file that they were read from, if they are a whole one."""


Keep = Callable[[ImageFile], bytes | Span]
"""Puts an image's bytes where they stay while its sample or its holdout is in use."""


def in_memory(image: ImageFile) -> bytes:
    return image.data


def read_images(
    read: Reader, entries: Iterable[Entry], stats_cache: FeatureTable | None = None
) -> Iterator[tuple[Entry, ImageFile | Unreadable]]:
    """Yield every entry with its file, in the order that the source finds quickest.

    An image that is in `stats_cache` is not decoded again.
    """
    by_locator: dict[Any, list[Entry]] = {}
    for entry in entries:
        by_locator.setdefault(entry.locator, []).append(entry)
    for locator, result in read_contents(read(list(by_locator)), stats_cache):
        if isinstance(result, ImageFile) and isinstance(read, FileReader):
            result = result._replace(path=read.local_path(locator))
        yield from ((entry, result) for entry in by_locator[locator])


def read_contents(
    contents: Iterable[tuple[Any, bytes | Unreadable]], stats_cache: FeatureTable | None = None
) -> Iterator[tuple[Any, ImageFile | Unreadable]]:
    """Decode files that come with their names, a batch at a time."""
    with image_threads() as pool:
        for batch in batched(contents, BATCH):
            digests = {name: digest(data) for name, data in batch if isinstance(data, bytes)}
            files = {digests[name]: data for name, data in batch if isinstance(data, bytes)}
            decoded = _decode_files(files, stats_cache, pool)
            yield from (
                (name, data if isinstance(data, Unreadable) else decoded[digests[name]]) for name, data in batch
            )


def _decode_files(
    files: dict[str, bytes], stats_cache: FeatureTable | None, pool: ThreadPoolExecutor
) -> dict[str, ImageFile | Unreadable]:
    def image_file(key: str, row: np.ndarray) -> ImageFile:
        stats, fingerprint = np.split(row, [len(ImageStats._fields)])
        return ImageFile(key, files[key], ImageStats(*stats.tolist()), fingerprint.astype(np.float16))

    known = stats_cache.get(files) if stats_cache else {}
    unseen = [key for key in files if key not in known]
    with ignoring_warnings("PIL"):  # Pillow warns of damaged metadata, which is harmless
        found = dict(zip(unseen, pool.map(_measure, map(files.__getitem__, unseen)), strict=True))
    if stats_cache and (readable := {key: row for key, row in found.items() if isinstance(row, np.ndarray)}):
        stats_cache.add(list(readable), np.array(list(readable.values())))
    return {key: row if isinstance(row, Unreadable) else image_file(key, row) for key, row in (known | found).items()}


def _measure(data: bytes) -> np.ndarray | Unreadable:
    """Decode an image, and give its statistics and its fingerprint as one row."""
    try:
        with as_unreadable():
            stored = StoredImage(data, LEAST_DECODED_SIDE)
            levels = measure_levels(stored.values, stored.white) if stored.white else EIGHT_BITS
            hiding = hiding_backgrounds(stored.image)
            # The data set's rendering is not known yet, so the fingerprint is of the image at its own best.
            own = Rendering(levels[:2] if levels.low < levels.high else None, choose_background([hiding]))
            return np.concatenate([[*stored.stored_size, *levels, hiding], fingerprint(stored.render(own))], dtype="f4")
    except Unreadable as error:
        return error
