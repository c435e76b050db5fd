"""The listing that every kind of target becomes: its images' names and labels, and a way to get their bytes."""

import posixpath
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kiteray.settings import PixelRange
from kiteray.tasks import CLASSIFICATION
from kiteray.tasks.base import Label, Task

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing", "eval"], "test"),
}


class Unreadable(Exception):
    """One image cannot be used; the message says why."""


Reader = Callable[[Sequence[Any]], Iterator[tuple[Any, bytes | Unreadable]]]
"""A function that yields distinct locators with their content, in whichever order is quickest."""


class Entry(NamedTuple):
    """One image of a target. `locator` is what the listing's reader needs to find its bytes."""

    path: str
    label: Label | None
    locator: Any
    split: str | None = None
    group: str | None = None
    content_key: str | None = None
    """A digest of the content, for an image that has no name."""

    @property
    def draw_key(self) -> str:
        """The text that is hashed to give the image its place in a seeded draw."""
        return self.content_key or posixpath.basename(self.path)


@dataclass
class Listing:
    """A target's entries, its kind of task, and what the user should know about how it was read."""

    entries: list[Entry]
    read: Reader
    task: Task = CLASSIFICATION
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    label_columns: list[str] = field(default_factory=list)
    labels_from: str = ""
    """Ends the phrase `The labels come from`."""
    left_out: list[str] = field(default_factory=list)
    """Phrases such as "24 masks", for files that are not among the entries."""
    missing: set[Any] = field(default_factory=set)
    """The locators that are already known to have no file."""
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """Labels that cannot be used, such as a box outside its picture: a path, and the reason."""
    pixel_range: PixelRange = None
    """The range by which `read` has scaled arrays of over 8 bits."""
    origins: dict[str, dict[Any, str]] = field(default_factory=dict)
    """For each column such as the patient's, the ids of the images that have one, by their locators."""


def split_name(name: str) -> str:
    """The standard name of a split: `valid` and `dev` are both `val`."""
    return SPLIT_NAMES.get(name.casefold(), name.casefold())


def readable_name(name: str) -> str:
    """One spelling for a file's name: macOS decomposes accents, and Linux allows bytes that are not text."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())
