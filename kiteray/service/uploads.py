"""Uploaded archives: those that come with a run, and those that are kept so that several requests can name them."""

import secrets
import shutil
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import IO

from kiteray.data.sources.archives import ARCHIVE_SUFFIXES
from kiteray.service.schemas import Refusal
from kiteray.store.home import data_folder
from kiteray.store.location import Location

KEPT_PREFIX = "kept-"
KEPT_SECONDS = 3600


@dataclass
class Upload:
    """An archive in the home folder's `uploads`."""

    file: str
    """Its name there, which the service chose."""
    name: str
    """The name that its sender gave it."""
    used: float = field(default_factory=time.monotonic)

    @classmethod
    def named(cls, stem: str, name: str) -> "Upload":
        suffix = next((suffix for suffix in ARCHIVE_SUFFIXES if name.lower().endswith(suffix)), None)
        if suffix is None:
            raise Refusal(422, "file", f"upload an archive, with a name that ends in {', '.join(ARCHIVE_SUFFIXES)}")
        return cls(stem + suffix, PurePosixPath(name).name[-200:])

    @property
    def location(self) -> Location:
        return (data_folder() / "uploads" / self.file).as_boundary().shown_as(self.name)

    def write(self, content: IO[bytes]) -> None:
        with self.location.writing() as kept:
            shutil.copyfileobj(content, kept, 1 << 20)


class KeptUploads:
    """The uploads that requests can name by id, each until it has gone unused for an hour."""

    def __init__(self, most: int, files_in_use: Callable[[], Collection[str | None]]) -> None:
        self._most, self._files_in_use = most, files_in_use
        self._by_id: dict[str, Upload] = {}
        self._lock = threading.RLock()

    def require_room(self) -> None:
        with self._lock:
            self.sweep()
            if len(self._by_id) >= self._most:
                message = f"{len(self._by_id)} uploads are kept, which is the limit; try again later"
                raise Refusal(429, "file", message, {"Retry-After": "300"})

    def add(self, name: str, content: IO[bytes]) -> str:
        """Store an archive, and return its id."""
        upload_id = secrets.token_hex(8)
        with self._lock:
            self.require_room()
            self._by_id[upload_id] = upload = Upload.named(KEPT_PREFIX + upload_id, name)
        try:
            upload.write(content)
        except OSError:
            self.remove(upload_id)
            raise
        return upload_id

    def get(self, upload_id: str) -> Upload:
        with self._lock:
            if upload_id not in self._by_id:
                raise Refusal(422, "upload", "this upload is no longer kept; send the archive again")
            self._by_id[upload_id].used = time.monotonic()
            return self._by_id[upload_id]

    def remove(self, upload_id: str) -> None:
        with self._lock:
            self._by_id.pop(upload_id, None)
            self.sweep()

    def sweep(self) -> None:
        """Delete the files that no id names any more, such as those from before a restart, unless a run needs them."""
        with self._lock, suppress(OSError):
            oldest = time.monotonic() - KEPT_SECONDS
            self._by_id = {name: upload for name, upload in self._by_id.items() if upload.used > oldest}
            needed = {*self._files_in_use(), *(upload.file for upload in self._by_id.values())}
            for info in (folder := data_folder() / "uploads").files():
                if info.base_name.startswith(KEPT_PREFIX) and info.base_name not in needed:
                    (folder / info.base_name).delete()
