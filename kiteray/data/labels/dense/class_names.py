"""Reading the files that name a data set's classes: `classes.txt`, `class_dict.csv` and the like."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from kiteray.data.labels.dense_formats import annotation_text
from kiteray.data.sources.folders import Tree

CLASS_FILE = re.compile(
    r"(^|/)([^/]*(class|colou?r|palette|labelmap|label_map|2label|objectinfo)[^/]*|labels?|names|categories)"
    r"\.(txt|csv|tsv|json)$|\.(names|labels)$",
    re.I,
)
BACKGROUND_NAME = re.compile(r"_*(background|bg|none|unlabell?ed)_*", re.I)
HEX = re.compile(r"#([0-9a-f]{6})\b", re.I)
NUMBER = re.compile(r"(?<![^\s,;:(\[])-?\d{1,9}(?:\.\d+)?(?![^\s,;:)\]])")
MOST_FILES = 20
MOST_BYTES = 1 << 20


class ClassNames(NamedTuple):
    """The names that one file gives to numbers, to colours (as 0xRRGGBB), or to both."""

    path: str
    by_number: dict[int, str]
    by_colour: dict[int, str]
    is_list: bool = False
    """Whether the numbers are only the lines' positions."""


def find_class_names(tree: Tree, paths: list[str] | None = None) -> Iterator[ClassNames]:
    """Read these files, or else those that are named like lists of classes."""
    for path, text in small_texts(tree, paths or list(filter(CLASS_FILE.search, tree.others))):
        lines = [line for line in map(str.strip, _lines(path, text)) if line and not line.startswith("# ")]
        found = ClassNames(path, {}, {})
        for line in lines:
            _read_line(line, found)
        # A header is the one line without numbers. Names such as `type 2` do not make a list into a table.
        is_table = max(len(found.by_number), len(found.by_colour)) >= max(2, len(lines) - 1)
        yield found if is_table else ClassNames(path, dict(enumerate(lines)), {}, is_list=True)


def renumbered(names: Mapping[int, str], used: set[int], path: str, warnings: list[str]) -> dict[int, str] | None:
    """Shift the names' numbers if they start at 0 and the objects' at 1, or the reverse. A warning says so."""
    first = min(names, default=None)
    if first not in (0, 1) or used <= names.keys() or BACKGROUND_NAME.fullmatch(names[first]):
        return None
    start = 1 - first
    shifted = {number - first + start: name for number, name in names.items()}
    if not used <= shifted.keys():
        return None
    warnings.append(
        f"The objects' class numbers start at {start}, and those of the names in {path} at {first}, so class {start} "
        f"was read as {shifted[start]}, and so on."
    )
    return shifted


def small_texts(tree: Tree, paths: list[str]) -> Iterator[tuple[str, str]]:
    """Read the outermost of some small files."""
    paths = sorted(paths, key=lambda path: (path.count("/"), path))[:MOST_FILES]
    contents = tree.contents(paths)
    for path in paths:
        if 0 < len(contents.get(path, b"")) <= MOST_BYTES:
            yield path, annotation_text(contents[path])


def _lines(path: str, text: str) -> list[str]:
    """A text's lines. A JSON list or object becomes one line for each item."""
    if not path.lower().endswith(".json"):
        return text.replace('"', "").splitlines()
    with suppress(ValueError, TypeError, RecursionError):
        content = json.loads(text)
        inner = content.get("classes", content.get("labels")) if isinstance(content, dict) else None
        content = inner if isinstance(inner, list | dict) else content
        return [_flat(item) for item in (content.items() if isinstance(content, dict) else content)]
    return []


def _flat(value: Any) -> str:
    if isinstance(value, dict):
        value = [value[key] for key in ("name", "title", "id", "color") if key in value]
    return ",".join(map(_flat, value)) if isinstance(value, list | tuple) else str(value)


def _read_line(line: str, found: ClassNames) -> None:
    """Read a line such as `sky,128,128,128`, `3 road`, `car:0,0,142::` or `water,#e2a929`."""
    numbers = NUMBER.findall(line)
    texts = (text.strip(" ()[]") for text in re.split(r"[\t,;:]", NUMBER.sub("", HEX.sub("", line))))
    if not (name := next(filter(None, texts), None)):
        return
    whole = [int(number) for number in numbers if "." not in number]
    if colour := HEX.search(line):
        found.by_colour[int(colour[1], 16)] = name
    elif len(whole) == len(numbers) >= 3 and all(0 <= value < 256 for value in whole[-3:]):
        found.by_colour[int.from_bytes(whole[-3:])] = name
        whole = whole[:-3]
    if whole:
        found.by_number[whole[0]] = name
