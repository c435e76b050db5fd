"""The images in some files, folders and archives, without labels, read one after another."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pyarrow import fs

from kiteray.data.formats.in_memory import encode
from kiteray.data.images.decode import unread_format
from kiteray.data.listing import Reader, Unreadable
from kiteray.data.sources.archives import ARCHIVE_SUFFIXES, list_archive
from kiteray.data.sources.folders import FileReader, Tree, list_folder
from kiteray.errors import InputError
from kiteray.settings import PixelRange
from kiteray.store.location import Location


class _Group(NamedTuple):
    """Files that one reader reads. Each is shown as `prefix` and its path."""

    prefix: str
    paths: list[str]
    read: Reader


class UnlabelledImages:
    """A listing that holds only names. Iterating yields each image's path with its bytes, or why it has none."""

    def __init__(self, sources: Sequence[Any], pixel_range: PixelRange = None) -> None:
        """A source is a path, or else an image in memory, which is read by the `pixel_range`."""
        self.warnings: list[str] = []
        self._groups = [
            group
            for number, source in enumerate(sources)
            for group in (
                self._list(os.fspath(source))
                if isinstance(source, str | os.PathLike)
                else [_in_memory(f"image {number}", source, pixel_range)]
            )
        ]

    def __len__(self) -> int:
        return sum(len(group.paths) for group in self._groups)

    def __iter__(self) -> Iterator[tuple[str, bytes | Unreadable]]:
        for prefix, paths, read in self._groups:
            for path, content in read(paths):
                yield (prefix + path).encode(errors="backslashreplace").decode(), content  # a name need not be UTF-8

    def _list(self, source: str) -> Iterator[_Group]:
        if not source:
            raise InputError("an image's path is empty")
        location, prefix = Location.of(source), f"{source.rstrip('/')}/"
        try:
            kind = location.info().type
        except (OSError, ValueError) as error:
            yield _unreadable(source, f"cannot be read ({error})")
            return
        if kind == fs.FileType.NotFound:
            groups = [_unreadable(source, "no such file")]
        elif kind == fs.FileType.Directory:
            tree = list_folder(location)
            self.warnings += tree.warnings
            groups = [_Group(prefix, sorted(_images(tree)), tree.read)]
            groups += [_archive(location / path, prefix + path) for path in sorted(filter(_is_archive, tree.paths))]
        elif kind == fs.FileType.File and _is_archive(source):
            groups = [_archive(location, source)]
        else:
            groups = [_Group(source.removesuffix(location.name), [location.name], FileReader(location.parent))]
        if not any(group.paths for group in groups):
            self.warnings.append(f"{source} holds no images.")
        yield from groups


def _is_archive(path: str) -> bool:
    return path.lower().endswith(ARCHIVE_SUFFIXES)


def _images(tree: Tree) -> list[str]:
    """List a tree's images, with those in formats that are not read, so that they are reported and not passed over."""
    return [*tree.images, *filter(unread_format, tree.others)]


def _in_memory(name: str, image: Any, pixel_range: PixelRange) -> _Group:
    return _Group("", [name], lambda _: iter([(name, encode(image, pixel_range))]))


def _unreadable(name: str, reason: str) -> _Group:
    return _Group("", [name], lambda _: iter([(name, Unreadable(reason))]))


def _archive(location: Location, name: str) -> _Group:
    try:
        tree = list_archive(location.shown_as("the archive"))
    except (InputError, OSError) as error:
        return _unreadable(name, str(error))
    return _Group(f"{name}/", [*_images(tree), *filter(_is_archive, tree.paths)], tree.read)
