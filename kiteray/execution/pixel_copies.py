"""Copies of the driver's pixel files, for actors on other machines. They travel a block at a time."""

import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kiteray.data.pixel_file import PixelFile
from kiteray.execution.scheduler import Slot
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
        self._copies: dict[PixelFile, PixelCopy] = {}
        self._sent = defaultdict[tuple[Slot, PixelFile], int](int)

    def name(self, file: PixelFile) -> PixelCopy:
        return self._copies.setdefault(file, PixelCopy(self._run, len(self._copies)))

    def lacking(self, slot: Slot, file: PixelFile) -> Iterator[slice]:
        """Yield the rows of each block that the actor lacks. Each must have arrived before the next is asked for."""
        rows = max(1, BLOCK_BYTES // file.row_bytes)
        for start in range(self._sent[slot, file], len(file), rows):
            yield slice(start, start + rows)
            self._sent[slot, file] = start + rows


class PixelKeeper:
    """On an actor, holds the latest run's copies in files without names, which end with the process."""

    def __init__(self) -> None:
        self._files: dict[PixelCopy, PixelFile] = {}

    def add(self, copy: PixelCopy, start: int, pixels: np.ndarray) -> None:
        if copy not in self._files:
            self._files = {each: file for each, file in self._files.items() if each.run == copy.run}
            self._files[copy] = PixelFile(tempfile.TemporaryFile(), pixels.shape[1])  # noqa: SIM115
        if start == len(self._files[copy]):  # a block comes twice if its call was cancelled too late
            with naming_a_full_disk(tempfile.gettempdir()):
                self._files[copy].append(pixels)

    def resolve(self, argument: Any) -> Any:
        """Replace a `PixelCopy` by its file. Any other argument is returned as it is."""
        return self._files[argument] if isinstance(argument, PixelCopy) else argument
