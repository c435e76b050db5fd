"""A file or folder, on this machine or in S3."""

import os
import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Self

import pyarrow as pa
from pyarrow import fs

from kiteray.errors import InputError

PARTIAL_SUFFIX = ".partial"


@dataclass(frozen=True)
class Location:
    filesystem: fs.FileSystem
    path: str
    boundary: str | None = None
    """A folder outside which nothing that is reached from here may be read, through links or otherwise."""
    label: str | None = field(default=None, compare=False)

    @classmethod
    def of(cls, where: "str | os.PathLike[str] | Location") -> "Location":
        if isinstance(where, Location):
            return where
        text = os.fspath(where)
        if not text.startswith("s3://"):
            if "://" in text:
                raise InputError(f"{text}: only local paths and s3:// are supported")
            return cls(fs.LocalFileSystem(), Path(text).expanduser().absolute().as_posix())
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        path = text.removeprefix("s3://").rstrip("/")
        try:
            return cls(_s3(path.partition("/")[0], endpoint), path)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"cannot reach {text}: {error}") from None

    def __str__(self) -> str:
        return self.label or (self.path if self.is_local else f"s3://{self.path}")

    def __truediv__(self, name: str) -> Self:
        """`name` below this folder, or itself if it is absolute."""
        is_url = not self.is_local and name.startswith("s3://")
        joined = name.removeprefix("s3://") if is_url else posixpath.join(self.path, name)
        return replace(self, path=joined if self.is_local else posixpath.normpath(joined), label=None)

    def as_boundary(self) -> Self:
        return replace(self, boundary=self._resolved())

    def shown_as(self, label: str) -> Self:
        return replace(self, label=label)

    @property
    def is_in_bounds(self) -> bool:
        return self.boundary is None or PurePosixPath(self._resolved()).is_relative_to(self.boundary)

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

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
        self.filesystem.delete_file(self.path)

    def write(self, data: bytes) -> None:
        with self.writing() as file:
            file.write(data)

    @contextmanager
    def writing(self) -> Iterator[pa.NativeFile]:
        """A stream whose content appears here whole or not at all."""
        if not self.is_local:  # an S3 object appears only once its upload is complete
            with self.filesystem.open_output_stream(self.path, compression=None) as file:
                yield file
            return
        path = Path(self.path)
        partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with pa.OSFile(str(partial), "wb") as file:
                yield file
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def _resolved(self) -> str:
        return os.path.realpath(self.path) if self.is_local else posixpath.normpath(self.path)

    def _readable_path(self) -> bytes:
        if not self.is_in_bounds:
            raise PermissionError("outside the data root")
        return os.fsencode(self.path)


@cache
def _s3(bucket: str, endpoint: str | None) -> fs.S3FileSystem:
    if endpoint:
        return fs.S3FileSystem(endpoint_override=endpoint)
    return fs.S3FileSystem(region=fs.resolve_s3_region(bucket))
