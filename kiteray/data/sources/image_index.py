"""Finding the image that a cell of a sheet means: by its path, its name or its stem."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from urllib.parse import unquote

from kiteray.data.images.decode import has_image_suffix, unread_format
from kiteray.data.listing import readable_name
from kiteray.data.sources.folder_names import split_of_folders

MOST_NAMESAKES = 2000
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts it before an uploaded file's name


class ImageIndex:
    """The images below one folder. They are listed only when one is first asked for."""

    def __init__(self, list_images: Callable[[], Sequence[str]]) -> None:
        self._list_images = list_images
        self._tails: dict[int, dict[str, list[str]]] = {}
        self._splits: dict[str, str | None] = {}

    @cached_property
    def paths(self) -> frozenset[str]:
        return frozenset(self._list_images())

    def holds(self, written: str) -> bool:
        return bool(self._by_tail(written)[0])

    def in_folder(self, written: str, split: str | None = None) -> list[str]:
        """The images below the one folder whose path ends with `written`, in `split` if there are several."""
        found = list(self._by_folder.get(_folder_key(written), {}).values())
        if len(found) > 1:
            found = [files for files in found if self.split_of(files[0]) == (split or "train")]
        return found[0] if len(found) == 1 else []

    def split_of(self, path: str) -> str | None:
        """The split that an image's folders name, apart from those that hold every image."""
        folder = path.rpartition("/")[0]
        if folder not in self._splits:
            self._splits[folder] = split_of_folders(folder.split("/")[self._wrappers :])
        return self._splits[folder]

    def join(
        self, names: Sequence[str], folder: str, splits: Sequence[str | None], cells: Callable[[int], set[str]]
    ) -> list[list[str]]:
        """The files that each row may mean: one, none, or several between which nothing decides.

        Args:
            names: The rows' paths, names or stems.
            folder: The sheet's own folder.
            splits: Each row's split, where the sheet gives one.
            cells: Gives the texts of a row, one of which may name the image's folder.
        """
        found, lengths = [], []
        for row, name in enumerate(names):
            exact = posixpath.normpath(posixpath.join(folder, name))
            files, length = ([exact], 1000) if exact in self.paths else self._by_tail(name)
            if length == 1 and splits[row] in self._folder_splits:
                files = self._in_split(files, splits[row])
            if 1 < len(files) <= MOST_NAMESAKES:
                files = _narrowed(files, name, folder, cells(row))
            found.append(files)
            lengths.append(length)
        found = self._in_common_folder(found)
        # Two names for one file mean that one of them has lost its own.
        claims: dict[str, dict[str, int]] = {}
        for name, files, length in zip(names, found, lengths, strict=True):
            if len(files) == 1:
                claims.setdefault(files[0], {})[name] = length

        def is_best(name: str, file: str) -> bool:
            return all(length < claims[file][name] for other, length in claims[file].items() if other != name)

        return [
            files if len(files) != 1 or is_best(name, files[0]) else []
            for name, files in zip(names, found, strict=True)
        ]

    def _in_split(self, files: list[str], split: str | None) -> list[str]:
        """The files in a split's own folder or, failing that, those that a validation list may take from training."""
        if len(files) > MOST_NAMESAKES:
            return files
        allowed = (None, "train") if split == "val" else (None,)
        own = [file for file in files if self.split_of(file) == split]
        return own or [file for file in files if self.split_of(file) in allowed]

    def _in_common_folder(self, found: list[list[str]]) -> list[list[str]]:
        """Decide between namesakes by the one folder that holds an image for every row, if there is one."""
        if all(len(files) < 2 for files in found) or any(len(files) > MOST_NAMESAKES for files in found):
            return found
        counts = Counter(folder for files in found for folder in set(map(posixpath.dirname, files)))
        best = (
            [folder for folder, count in counts.items() if count == max(counts.values())] if len(counts) < 999 else []
        )
        best = [folder for folder in best if self.split_of(f"{folder}/") == "train"] or best
        if len(best) != 1 or counts[best[0]] < 0.95 * sum(map(bool, found)):
            return found
        return [[file for file in files if posixpath.dirname(file) == best[0]] for files in found]

    def _by_tail(self, written: str) -> tuple[list[str], int]:
        """The files whose paths end most like `written`, and how many of its parts they share."""
        for parts in _spellings(written):
            files, length = self._tail(1).get(parts[-1], []), 1
            if not files:
                continue
            while length < len(parts) and (longer := self._tail(length + 1).get("/".join(parts[-length - 1 :]))):
                files, length = longer, length + 1
            # A missing cat/1.jpg is not dog/1.jpg, where there is a folder named cat.
            if length < len(parts) and (other := parts[-length - 1]) in self._folder_names:
                files = [file for file in files[:MOST_NAMESAKES] if other in _parts(file)[:-1]]
            return files, length
        return [], 0

    def _tail(self, length: int) -> dict[str, list[str]]:
        if length not in self._tails:
            self._tails[length] = {}
            for path in sorted(self.paths):
                if len(parts := _parts(path)) >= length:
                    self._tails[length].setdefault("/".join(parts[-length:]), []).append(path)
        return self._tails[length]

    @cached_property
    def _by_folder(self) -> dict[str, dict[str, list[str]]]:
        """For each end of a folder's path, the folders that end so, with the images below them."""
        below: dict[str, list[str]] = {}
        for path in sorted(self.paths):
            folder = path
            while folder := folder.rpartition("/")[0]:
                below.setdefault(folder, []).append(path)
        found: dict[str, dict[str, list[str]]] = {}
        for folder, files in below.items():
            parts = _folder_key(folder).split("/")
            for start in range(len(parts)):
                found.setdefault("/".join(parts[start:]), {})[folder] = files
        return found

    @cached_property
    def _folders(self) -> set[str]:
        return {path.rpartition("/")[0] for path in self.paths}

    @cached_property
    def _folder_names(self) -> set[str]:
        return {name for folder in self._folders for name in readable_name(folder).casefold().split("/")} - {"", ".."}

    @cached_property
    def _folder_splits(self) -> set[str | None]:
        return {self.split_of(f"{folder}/") for folder in self._folders} - {None}

    @cached_property
    def _wrappers(self) -> int:
        return len(posixpath.commonprefix([folder.split("/") for folder in self._folders]))


def _parts(path: str) -> list[str]:
    """A path's folders and stem in one spelling. A number loses its leading zeros, as it does in a spreadsheet."""
    parts = readable_name(path).casefold().split("/")
    stem = parts[-1].rpartition(".")[0] if has_image_suffix(path) or unread_format(path) else parts[-1]
    parts[-1] = (stem.lstrip("0") or "0") if stem.isdigit() else stem
    return parts


def _folder_key(folder: str) -> str:
    return "/".join(_parts(posixpath.normpath(folder.replace("\\", "/"))))


def _spellings(written: str) -> list[list[str]]:
    if not written:
        return []
    if written.endswith(".0") and written[:-2].isdigit():  # pandas writes whole numbers so beside an empty cell
        return [_parts(written), _parts(written[:-2])]
    if not any(sign in written for sign in "%?-"):
        return [_parts(written)]
    *folders, stem = _parts(unquote(written.replace("?d=", "").partition("?")[0]))
    return [_parts(written), [*folders, stem], [*folders, *_parts(UPLOAD_PREFIX.sub("", stem))]]


def _narrowed(files: list[str], written: str, folder: str, cells: set[str]) -> list[str]:
    name = posixpath.basename(written)
    tests: tuple[Callable[[str], bool], ...] = (
        lambda file: file.startswith(f"{folder}/"),
        lambda file: name in (own := posixpath.basename(file), own.rpartition(".")[0]),
        lambda file: file.rpartition(".")[0] == posixpath.join(folder, written),
        lambda file: not cells.isdisjoint(file.split("/")[:-1]),
    )
    for test in tests:
        files = list(filter(test, files)) or files
    return files
