"""Checkpoints of partly trained networks, in files that are named for their content."""

from collections.abc import Collection
from contextlib import suppress

from kiteray.errors import ModelError
from kiteray.keys import digest
from kiteray.store.location import Location

MOST_BYTES, SUFFIX = 8 * 10**9, ".safetensors"


class MissingCheckpoint(ModelError):
    """A checkpoint was pruned or damaged."""


class Checkpoints:
    """A folder of checkpoints, each under the digest of its bytes."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder

    def add(self, data: bytes) -> str:
        name = digest(data)
        self._file(name).write(data)
        return name

    def get(self, name: str) -> bytes | None:
        """A checkpoint's bytes; None if it was removed, or is damaged."""
        with suppress(FileNotFoundError):
            data = self._file(name).read()
            return data if digest(data) == name else None
        return None

    def read(self, name: str) -> bytes:
        if (data := self.get(name)) is None:
            raise MissingCheckpoint("its checkpoint vanished from the cache; is that being pruned?")
        return data

    def discard(self, name: str) -> None:
        self._file(name).delete()

    def trim(self, spared: Collection[str | None] = ()) -> None:
        """Delete the oldest checkpoints, other than the `spared`, until the rest fit in `MOST_BYTES`."""
        files = [info for info in self._folder.files() if info.path.endswith(SUFFIX)]
        excess = sum(info.size for info in files) - MOST_BYTES
        for info in sorted(files, key=lambda info: info.mtime_ns):
            if excess > 0 and (name := info.base_name.removesuffix(SUFFIX)) not in spared:
                self.discard(name)
                excess -= info.size

    def names(self) -> set[str]:
        return {info.base_name.removesuffix(SUFFIX) for info in self._folder.files()}

    def _file(self, name: str) -> Location:
        return self._folder / f"{name}{SUFFIX}"
