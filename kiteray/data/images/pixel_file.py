"""Decoded images in a file, from which training reads a batch at a time."""

from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from kiteray.store.location import naming_a_full_disk


class PixelFile:
    """Takes `len` and row indices as an array of n × size × size × 3 bytes does.

    It reads and does not map the file, since the mapped pages of random rows would add up to all of it.
    """

    def __init__(self, file: IO[bytes], size: int, rows: int = 0) -> None:
        self._file, self.size, self._rows = file, size, rows

    def __len__(self) -> int:
        return self._rows

    @property
    def path(self) -> Path:
        return Path(self._file.name)

    @property
    def row_bytes(self) -> int:
        return 3 * self.size**2

    def append(self, pixels: np.ndarray) -> None:
        self._file.seek(self._rows * self.row_bytes)
        self._file.write(np.ascontiguousarray(pixels).data)
        self._file.flush()
        self._rows += len(pixels)

    def count(self, rows: int) -> None:
        """Take in so many rows that `write_rows` has added at the end."""
        self._rows += rows

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        numbers = range(self._rows)[rows] if isinstance(rows, slice) else rows.tolist()
        pixels = np.empty((len(numbers), self.size, self.size, 3), np.uint8)
        for image, number in zip(pixels, numbers, strict=True):
            self._file.seek(number * self.row_bytes)
            self._file.readinto(image.data)  # type: ignore[attr-defined]
        return pixels

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the file's path, for another process on this machine."""
        return _reopened, (self._file.name, self.size, self._rows)

    def __del__(self) -> None:
        with suppress(OSError):  # a full disk has been reported by `append`
            self._file.close()


Pixels = np.ndarray | PixelFile


def write_rows(path: Path, start: int, pixels: np.ndarray) -> None:
    """Fill a part of a pixel file. Several processes may each do so at once."""
    with naming_a_full_disk(path.parent), path.open("r+b") as file:
        file.seek(start * pixels[0].nbytes)
        file.write(np.ascontiguousarray(pixels).data)


def _reopened(path: str, size: int, rows: int) -> PixelFile:
    return PixelFile(Path(path).open("rb"), size, rows)
