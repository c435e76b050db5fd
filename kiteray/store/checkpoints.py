"""Checkpoints of partly trained networks, in files that are named for their content."""

from contextlib import suppress

from kiteray.errors import ModelError
from kiteray.keys import digest
from kiteray.store.location import Location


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

    def _file(self, name: str) -> Location:
        return self._folder / f"{name}.safetensors"
