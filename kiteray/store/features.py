"""A feature table: one vector for each image, in Arrow files that are named for their content."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kiteray.errors import KiterayError
from kiteray.keys import digest
from kiteray.store.location import Location

FORMAT = 1
SUFFIX = ".arrow"


class MissingRows(KiterayError):
    """A file of a feature table was pruned or damaged after its rows were counted on."""


class FeatureTable:
    """Vectors by image digest. Files are added or removed only whole, so runs can share a table without locks."""

    def __init__(self, folder: Location, about: Mapping[str, str]) -> None:
        self._folder = folder
        self._metadata = {"format": str(FORMAT), **about}
        self._file_of: dict[str, str] | None = None
        self._is_trusted = True

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_file_of": None}  # a worker is sent the table's place, and not its index

    def lacking(self, images: Iterable[str]) -> list[str]:
        """The images that no file lists. No vector is read, so damage may go unnoticed."""
        file_of = self._index()
        return [image for image in images if image not in file_of]

    def stored(self, images: Iterable[str]) -> "StoredRows":
        file_of = self._index()
        return StoredRows(self, sorted({file_of[image] for image in images if image in file_of}))

    def distrust(self) -> None:
        """From now on, list only the rows of files that are intact, though that takes reading them whole."""
        self._file_of, self._is_trusted = None, False

    def get(self, images: Iterable[str]) -> dict[str, np.ndarray]:
        """The intact rows that the table holds for these image digests."""
        file_of = self._index()
        by_file: dict[str, set[str]] = {}
        for image in images:
            if image in file_of:
                by_file.setdefault(file_of[image], set()).add(image)
        found: dict[str, np.ndarray] = {}
        for name, wanted in by_file.items():
            found |= {image: row for image, row in self._rows(name) if image in wanted}
        return found

    def add(self, images: Sequence[str], rows: np.ndarray) -> None:
        self.enter(images, self.write(images, rows))

    def enter(self, images: Sequence[str], name: str) -> None:
        """Add to the index a file that has been written, here or by a worker."""
        self._index().update(dict.fromkeys(images, name))

    def write(self, images: Sequence[str], rows: np.ndarray) -> str:
        """Write a file of rows, and return its name."""
        vectors = pa.FixedSizeListArray.from_arrays(rows.astype(np.float32).ravel(), rows.shape[1])
        table = pa.table({"image": images, "features": vectors}, metadata=self._metadata)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table)
        data = sink.getvalue().to_pybytes()
        name = digest(data) + SUFFIX
        (self._folder / name).write(data)
        return name

    def _index(self) -> dict[str, str]:
        if self._file_of is None:
            names = sorted(info.base_name for info in self._folder.files() if info.base_name.endswith(SUFFIX))
            intact = names if self._is_trusted else filter(self._intact_bytes, names)
            self._file_of = {image: name for name in intact for image in self._images_in(name)}
        return self._file_of

    def _images_in(self, name: str) -> list[str]:
        try:
            with (self._folder / name).open() as file:
                table = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(included_fields=[0])).read_all()
            table.validate(full=True)
            return table["image"].to_pylist() if table.schema.metadata[b"format"] == b"%d" % FORMAT else []
        except (OSError, pa.ArrowException, LookupError, TypeError, ValueError):
            self._intact_bytes(name)
            return []

    def _rows(self, name: str) -> Iterable[tuple[str, np.ndarray]]:
        data = self._intact_bytes(name)
        if data is None:
            return ()
        table = pa.ipc.open_file(data).get_batch(0)
        rows = table["features"].flatten().to_numpy().reshape(len(table), -1)
        return zip(table["image"].to_pylist(), rows, strict=True)

    def _intact_bytes(self, name: str) -> bytes | None:
        """A file's content, unless it was pruned meanwhile or is damaged; a damaged file is removed."""
        with suppress(FileNotFoundError):
            data = (self._folder / name).read()
            if digest(data) + SUFFIX == name:
                return data
            (self._folder / name).delete()
        return None


class StoredRows(NamedTuple):
    """The files of a table that hold some images' rows. It is what the driver passes on in place of the rows."""

    table: FeatureTable
    files: list[str]

    def read(self, images: Sequence[str]) -> np.ndarray:
        """The rows of these images, in order, or raise `MissingRows`."""
        wanted = set(images)
        found = {image: row for name in self.files for image, row in self.table._rows(name) if image in wanted}
        if len(found) < len(wanted):
            raise MissingRows("features vanish from the cache as soon as they are stored; is it being pruned?")
        return np.stack([found[image] for image in images])
