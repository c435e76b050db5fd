"""Copies of the driver's pixel files, for actors on other machines. They travel a block at a time."""

import tempfile
import uuid
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from kiteray.data.images.pixel_file import PixelFile
from kiteray.execution.ray.scheduler import Slot
from kiteray.store.location import naming_a_full_disk

BLOCK_BYTES = 32 << 20


class PixelCopy(NamedTuple):
    """Stands for an actor's copy of a pixel file in a call's arguments."""

    run: str
    number: int


class PixelSender:
    """On the driver, knows how much of each of one run's pixel files every actor has."""

    def __init__(self) -> None:
        self._run = uuid.uuid4().hex
        self._numbers = count()
        self._copies = WeakKeyDictionary[PixelFile, PixelCopy]()
        self._sent = WeakKeyDictionary[PixelFile, dict[Slot, int]]()

    def name(self, file: PixelFile) -> PixelCopy:
        return self._copies.setdefault(file, PixelCopy(self._run, next(self._numbers)))

    def in_use(self) -> list[PixelCopy]:
        return list(self._copies.values())

    def lacking(self, slot: Slot, file: PixelFile) -> Iterator[slice]:
        """Yield the rows of each block that the actor lacks. Each must have arrived before the next is asked for."""
        rows, sent, end = max(1, BLOCK_BYTES // file.row_bytes), self._sent.setdefault(file, {}), len(file)
        for start in range(sent.get(slot, 0), end, rows):
            yield slice(start, stop := min(start + rows, end))
            sent[slot] = stop


class PixelKeeper:
    """On an actor, holds the copies that are in use in files without names, which end with the process."""

    def __init__(self) -> None:
        self._files: dict[PixelCopy, PixelFile] = {}

    def add(self, copy: PixelCopy, start: int, pixels: np.ndarray, in_use: list[PixelCopy]) -> None:
        if copy not in self._files:
            self._files = {each: file for each, file in self._files.items() if each in in_use}
            self._files[copy] = PixelFile(tempfile.TemporaryFile(), pixels.shape[1])  # noqa: SIM115
        known = len(self._files[copy]) - start  # rows come twice if their call was cancelled too late
        if known < len(pixels):
            with naming_a_full_disk(tempfile.gettempdir()):
                self._files[copy].append(pixels[known:])

    def resolve(self, argument: Any) -> Any:
        """Replace a `PixelCopy` by its file. Any other argument is returned as it is."""
        return self._files[argument] if isinstance(argument, PixelCopy) else argument
