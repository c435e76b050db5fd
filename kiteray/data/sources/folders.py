"""The files of a folder, local or remote, listed without opening any."""

import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from pyarrow import fs

from kiteray.batches import batched
from kiteray.data.images.decode import has_image_suffix
from kiteray.data.limits import MAX_FILE_BYTES
from kiteray.data.listing import Reader, Unreadable
from kiteray.store.location import Location

SYSTEM_NAMES = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__", "$recycle.bin"})
PARALLEL_READS = 16
TOO_LARGE = f"larger than the limit of {MAX_FILE_BYTES:,} bytes"

Item = TypeVar("Item")


@dataclass
class Tree:
    """The files of a folder or an archive, and a way to read them."""

    paths: list[str]
    """Relative, with forward slashes."""
    read: Reader
    empty_folders: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def images(self) -> list[str]:
        """The files with an image's extension or, where there are none, the files in folders that have no extension."""
        return list(filter(has_image_suffix, self.paths)) or [
            path for path in self.paths if "/" in path and has_no_suffix(path)
        ]

    @cached_property
    def others(self) -> list[str]:
        images = set(self.images) if len(self.images) < len(self.paths) else None
        return [path for path in self.paths if path not in images] if images is not None else []

    @cached_property
    def images_by_folder(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self.images:
            found.setdefault(path.rpartition("/")[0], []).append(path)
        return found

    def without(self, paths: Collection[str]) -> "Tree":
        return replace(self, paths=[path for path in self.paths if path not in paths]) if paths else self

    def contents(self, paths: Iterable[str]) -> dict[str, bytes]:
        """The bytes of those files that can be read."""
        wanted = list(dict.fromkeys(paths))
        return {path: data for path, data in self.read(wanted) if isinstance(data, bytes)} if wanted else {}


def has_no_suffix(path: str) -> bool:
    return "." not in path.rpartition("/")[2]


def stem_of(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def spread(items: Sequence[Item], count: int) -> Sequence[Item]:
    """Up to `count` items, evenly spaced."""
    return items[:: max(1, len(items) // count)][:count]


def is_clutter(name: str) -> bool:
    """Whether a name is a hidden file's, or one that an operating system leaves behind."""
    return name.startswith(".") or name.lower() in SYSTEM_NAMES


def in_clutter(path: str) -> bool:
    return any(is_clutter(part) for part in path.split("/") if part not in (".", ".."))


def list_folder(root: Location) -> Tree:
    tree = Tree([], FileReader(root))
    if root.is_local:
        _walk(root, tree)
    else:
        paths = (info.path.removeprefix(f"{root.path}/") for info in root.files(recursive=True))
        tree.paths = [path for path in paths if not in_clutter(path)]
    return tree


@dataclass(frozen=True)
class FileReader:
    """A reader whose locators are paths from `root`."""

    root: Location

    def __call__(self, paths: Sequence[str]) -> Iterator[tuple[str, bytes | Unreadable]]:
        with ThreadPoolExecutor(1 if self.root.is_local else PARALLEL_READS) as pool:
            for batch in batched(paths, 2 * PARALLEL_READS):
                yield from zip(batch, pool.map(self._content, batch), strict=True)

    def local_path(self, path: str) -> str | None:
        return (self.root / path).path if self.root.is_local else None

    def _content(self, path: str) -> bytes | Unreadable:
        if not path:
            return Unreadable("names no image")
        if self.root.is_local and "://" in path:
            return Unreadable("a URL, not a file; for images in a bucket, keep the manifest there too")
        try:
            location = self.root / path
            if self.root.is_local and location.info().type != fs.FileType.File:  # opening a pipe would hang
                raise FileNotFoundError
            with location.open() as file:
                return file.read() if file.size() <= MAX_FILE_BYTES else Unreadable(TOO_LARGE)
        except FileNotFoundError:
            return Unreadable("no such file")
        except (OSError, ValueError) as error:
            return Unreadable(f"cannot be read ({error})")


def _walk(root: Location, tree: Tree) -> None:
    seen = set()
    # Links wait until the real folders are done, so that a folder keeps its own name.
    real, linked = deque([""]), deque[str]()
    while real or linked:
        prefix = (real or linked).popleft()
        folder = f"{root.path}/{prefix}"
        if not (root / prefix).is_in_bounds:
            tree.warnings.append(f"Left out {prefix}, which links outside the data root.")
            continue
        try:
            resolved = os.path.realpath(folder)
            if resolved in seen or (prefix and f"{os.path.realpath(root.path)}/".startswith(f"{resolved}/")):
                continue
            seen.add(resolved)
            with os.scandir(folder) as found:
                children = [child for child in found if not is_clutter(child.name)]
        except OSError as error:
            tree.warnings.append(f"Could not list {folder}: {error.strerror}.")
            continue
        if not children:
            tree.empty_folders.append(prefix.rstrip("/"))
        for child in sorted(children, key=lambda child: child.name):
            is_link = child.is_symlink()
            if os.path.isdir(child) if is_link else child.is_dir():  # noqa: PTH112 - a link may loop
                (linked if is_link else real).append(f"{prefix}{child.name}/")
            else:
                tree.paths.append(prefix + child.name)
