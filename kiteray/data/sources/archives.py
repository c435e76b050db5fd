"""Zip and tar archives, read in place. No member is ever written to disk."""

import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple, Self

from pyarrow import ArrowException

from kiteray.data.limits import MAX_ARCHIVE_MEMBERS, MAX_EXPANDED_BYTES, MAX_EXPANSION, MAX_FILE_BYTES
from kiteray.data.listing import Unreadable
from kiteray.data.sources.folders import TOO_LARGE, Tree, in_clutter
from kiteray.errors import InputError, one_line
from kiteray.store.location import Location

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
ARCHIVE_SUFFIXES = (".zip", *TAR_SUFFIXES)
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError, KeyError, ArrowException)


class Member(NamedTuple):
    """A file in an archive: its place in stored order, its expanded size, and the library's record of it."""

    position: int
    size: int
    handle: Any


class OpenArchive(NamedTuple):
    """What an open zip and an open tar have in common."""

    members: Iterator[tuple[str, bool, int, Any]]
    """Name, whether it is a folder, size and handle."""
    open: Callable[[Any], IO[bytes] | None]


def list_archive(location: Location) -> Tree:
    """List an archive's files, and refuse one that is past the limits."""
    opener = _tar if location.name.lower().endswith(TAR_SUFFIXES) else _zip
    most_bytes = min(MAX_EXPANDED_BYTES, max(MAX_FILE_BYTES, MAX_EXPANSION * location.info().size))
    members: dict[str, Member] = {}
    folders, expanded = set(), 0
    try:
        with opener(location) as archive:
            for position, (name, is_folder, size, handle) in enumerate(archive.members):
                _check_count(location, position + 1)
                expanded += size
                if expanded > most_bytes:
                    raise InputError(f"{location} expands past its limit of {most_bytes:,} bytes; unpack it")
                path = posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")
                if is_folder and not in_clutter(path):
                    folders.add(path)
                elif not in_clutter(path):
                    members[path] = Member(position, size, handle)
    except UnicodeDecodeError as error:
        raise InputError(f"{location} has file names that are not UTF-8; unpack it instead") from error
    except DAMAGE as error:
        raise InputError(f"{location} is damaged, or not an archive ({one_line(error)})") from error

    def read(paths: Sequence[str]) -> Iterator[tuple[str, bytes | Unreadable]]:
        yield from ((path, Unreadable("not in the archive")) for path in paths if path not in members)
        if members.keys().isdisjoint(paths):  # opening a zip parses its whole directory
            return
        with opener(location) as archive:
            # In stored order, a compressed tar is read in one pass.
            for path in sorted(members.keys() & paths, key=lambda path: members[path].position):
                yield path, _content(archive, members[path])

    empty = folders - {posixpath.dirname(path) for path in (*members, *folders)}
    return Tree(list(members), read, sorted(empty))


def in_archive(path: str) -> bool:
    return any(folder.lower().endswith(ARCHIVE_SUFFIXES) for folder in path.split("/")[:-1])


def with_archives(root: Location, tree: Tree) -> Tree:
    """A folder's tree, with each archive in it shown as a folder of the same name."""
    inner: dict[str, Tree] = {}
    for path in sorted(path for path in tree.paths if path.lower().endswith(ARCHIVE_SUFFIXES)):
        inner[path] = list_archive((root / path).shown_as(f"{root}/{path}"))
        _check_count(root, sum(len(own.paths) for own in inner.values()))
    archive_of = {f"{name}/{member}": name for name, own in inner.items() for member in own.paths}

    def read(paths: Sequence[str]) -> Iterator[tuple[str, bytes | Unreadable]]:
        members: dict[str, list[str]] = {}
        for path in filter(archive_of.__contains__, paths):
            members.setdefault(archive_of[path], []).append(path[len(archive_of[path]) + 1 :])
        yield from tree.read([path for path in paths if path not in archive_of])
        for name, wanted in members.items():
            yield from ((f"{name}/{member}", data) for member, data in inner[name].read(wanted))

    return Tree([*(path for path in tree.paths if path not in inner), *archive_of], read, warnings=tree.warnings)


def _check_count(location: Location, members: int) -> None:
    if members > MAX_ARCHIVE_MEMBERS:
        raise InputError(f"{location} has more than the limit of {MAX_ARCHIVE_MEMBERS:,} members; unpack it")


def _content(archive: OpenArchive, member: Member) -> bytes | Unreadable:
    if member.size > MAX_FILE_BYTES:
        return Unreadable(TOO_LARGE)
    try:
        file = archive.open(member.handle)
        return file.read(member.size) if file else Unreadable("a link or a special file")
    except (*DAMAGE, NotImplementedError) as error:
        return Unreadable(f"cannot be read from the archive ({one_line(error)})")


@contextmanager
def _zip(location: Location) -> Iterator[OpenArchive]:
    with location.open() as file:
        # ZipFile parses its whole directory before it tells the count, which the end record holds.
        if end := zipfile._EndRecData(file):  # type: ignore[attr-defined]
            _check_count(location, end[zipfile._ECD_ENTRIES_TOTAL])  # type: ignore[attr-defined]
        with zipfile.ZipFile(file, metadata_encoding="utf-8") as archive:
            infos = archive.infolist()
            if any(info.flag_bits & 1 for info in infos):
                raise InputError(f"{location} needs a password; unpack it instead")
            members = ((info.filename, info.filename.endswith(("/", "\\")), info.file_size, info) for info in infos)
            yield OpenArchive(members, archive.open)


class _StrictInfo(tarfile.TarInfo):
    """A header that raises when damaged. tarfile would take it for the end, and silently lose the rest."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from error


@contextmanager
def _tar(location: Location) -> Iterator[OpenArchive]:
    with location.open() as file, tarfile.open(fileobj=file, tarinfo=_StrictInfo) as archive:
        yield OpenArchive(
            ((info.name, info.isdir(), info.size, info) for info in archive),
            lambda info: archive.extractfile(info) if info.isfile() or info.islnk() else None,
        )
