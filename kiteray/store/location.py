"""Files and folders, on this machine or in any file system that pyarrow opens from a URL."""

import errno
import os
import posixpath
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Self
from urllib.parse import quote

import pyarrow as pa
from pyarrow import fs

from kiteray.errors import InputError

PARTIAL_SUFFIX = ".partial"
UPLOAD_CHUNK_BYTES = 16 << 20


@dataclass(frozen=True)
class Location:
    """A file or folder, with the file system that holds it."""

    filesystem: fs.FileSystem
    path: str
    prefix: str = ""
    """What a URL has before `path`, such as `s3://`. It is empty for a local path."""
    boundary: str | None = None
    """A folder outside which nothing that is reached from here may be read, through links or otherwise."""
    label: str | None = field(default=None, compare=False)

    @classmethod
    def of(cls, where: "str | os.PathLike[str] | Location") -> "Location":
        """Parse a local path or a URL. Nothing has to exist there."""
        if isinstance(where, Location):
            return where
        text = os.fspath(where)
        scheme, is_url, rest = text.partition("://")
        if not is_url:
            return cls(fs.LocalFileSystem(), Path(text).expanduser().absolute().as_posix())
        authority = rest.partition("/")[0]
        if ":" in authority.rpartition("@")[0]:  # URLs are shown, and stored with runs
            raise InputError(f"keep credentials out of the {scheme}:// URL; give them in the environment")
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        try:
            if scheme in ("file", "local"):
                return cls(*fs.FileSystem.from_uri(text))
            filesystem, prefix = _connect(scheme, authority, endpoint if scheme == "s3" else None)
        except (ValueError, ImportError) as error:
            raise InputError(f"{text} is neither a local path nor a URL such as s3:// or gs:// ({error})") from error
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"cannot reach {text}: {error}") from error
        return cls(filesystem, f"{text}/".removeprefix(prefix).rstrip("/"), prefix)

    def __str__(self) -> str:
        return self.label or self.prefix + self.path

    def __truediv__(self, name: str) -> Self:
        """The location of `name` below this folder, unless `name` is an absolute path or a URL in the same store."""
        is_url = not self.is_local and name.startswith(self.prefix)
        joined = name.removeprefix(self.prefix) if is_url else posixpath.join(self.path, name)
        return replace(self, path=joined if self.is_local else posixpath.normpath(joined), label=None)

    def as_boundary(self) -> Self:
        """This folder, from which nothing outside it can be read."""
        return replace(self, boundary=self._resolved())

    def shown_as(self, label: str) -> Self:
        return replace(self, label=label)

    @property
    def is_in_bounds(self) -> bool:
        return self.boundary is None or PurePosixPath(self._resolved()).is_relative_to(self.boundary)

    @property
    def is_local(self) -> bool:
        return not self.prefix

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Self:
        return replace(self, path=posixpath.dirname(self.path), label=None)

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self._readable_path())

    def files(self, recursive: bool = False) -> list[fs.FileInfo]:
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        return [info for info in self.filesystem.get_file_info(selector) if info.is_file]

    def open(self) -> pa.NativeFile:
        return self.filesystem.open_input_file(self._readable_path())

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def delete(self) -> None:
        """Remove the file, unless another run has done so already."""
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path)

    def write(self, data: bytes) -> None:
        with self.writing() as file:
            file.write(data)

    @contextmanager
    def writing(self) -> Iterator[pa.NativeFile]:
        """Open a stream whose content appears at this location whole or not at all."""
        with self._writing_here() if self.is_local else self._uploading() as path, pa.OSFile(str(path), "wb") as file:
            yield file

    @contextmanager
    def _writing_here(self) -> Iterator[Path]:
        path = Path(self.path)
        partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
        with naming_a_full_disk(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                yield partial
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    @contextmanager
    def _uploading(self) -> Iterator[Path]:
        # pyarrow commits an upload whenever its stream is closed or freed, so only a finished file is sent.
        with naming_a_full_disk(tempfile.gettempdir()), tempfile.TemporaryDirectory(prefix="kiteray-") as folder:
            yield (whole := Path(folder, "upload"))
            fs.copy_files(str(whole), self.path, destination_filesystem=self.filesystem, chunk_size=UPLOAD_CHUNK_BYTES)

    def _resolved(self) -> str:
        return os.path.realpath(self.path) if self.is_local else posixpath.normpath(self.path)

    def _readable_path(self) -> bytes:
        if not self.is_in_bounds:
            raise PermissionError("outside the data root")
        return os.fsencode(self.path)


@contextmanager
def naming_a_full_disk(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Say where the disk is full when writing below `folder` fails for that reason, as the system does not."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        reason = f"{os.strerror(error.errno)} while writing in {os.fspath(folder)}"
        raise OSError(error.errno, f"{reason}; free some space there") from error


@cache
def _connect(scheme: str, authority: str, endpoint: str | None) -> tuple[fs.FileSystem, str]:
    """The file system of a bucket or a host, and what its URLs have before a path."""
    # pyarrow is not shown the path, whose spaces, %, ? and # are part of a name and no URL syntax.
    root = f"{scheme}://{authority}/"
    filesystem, top = fs.FileSystem.from_uri(f"{root}?endpoint_override={quote(endpoint)}" if endpoint else root)
    if top.rstrip("/") == authority:  # buckets are the top folders, so a manifest can name files in another
        return filesystem, f"{scheme}://"
    return fs.SubTreeFileSystem(top, filesystem), root
