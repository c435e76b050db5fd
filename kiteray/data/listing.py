"""What every kind of target is read into: its images' names and labels, and a way to get their bytes."""

import posixpath
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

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
"""Takes distinct locators and yields each with its content, in whichever order is quickest."""


class Entry(NamedTuple):
    path: str
    label: Label | None
    locator: Any
    split: str | None = None
    group: str | None = None
    content_key: str | None = None
    """Stands in for the name of an image that has none."""

    @property
    def draw_key(self) -> str:
        return self.content_key or posixpath.basename(self.path)


@dataclass
class Listing:
    entries: list[Entry]
    read: Reader
    task: Task = CLASSIFICATION
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    label_columns: list[str] = field(default_factory=list)


def split_name(name: str) -> str:
    return SPLIT_NAMES.get(name.casefold(), name.casefold())


def readable_name(name: str) -> str:
    """One spelling for a file's name: macOS decomposes accents, and Linux allows bytes that are not text."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())
