"""Lists whose fields are parted by spaces, such as lines of `path label`."""

import re
from collections.abc import Callable

from kiteray.data.images.decode import SUFFIXES
from kiteray.errors import InputError
from kiteray.tables import Table, as_number, unnamed_columns

PATH = rf"(?P<image>[^\t,;|]+?\.(?:{'|'.join(sorted(SUFFIXES))}))"
REST = r"(?: +(?P<rest>[^\s,;|][^\t]*))?"
PATH_FIRST = re.compile(PATH + REST, re.I)
NUMBER_FIRST = re.compile(rf"(?P<rest>\d+) +{PATH}", re.I)
STEM_FIRST = re.compile(rf"(?P<image>[^\s,;|]+){REST}")
LINES_TRIED = 50
MOST_HEADER_LINES = 2


def parse_list(name: str, text: str, is_image: Callable[[str], bool]) -> Table | None:
    """Read a list with an image on each line, or return None if the text is not one."""
    lines = [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1)]
    lines = [(number, line) for number, line in lines if line and not line.startswith("#")]
    tried = [line for _, line in lines[MOST_HEADER_LINES:LINES_TRIED] or lines[-1:]]
    pattern = next((each for each in (NUMBER_FIRST, PATH_FIRST, STEM_FIRST) if all(map(each.fullmatch, tried))), None)
    if pattern is None or not tried:
        return None

    def names_image(line: str) -> bool:
        found = pattern.fullmatch(line)
        return found is not None and (pattern is not STEM_FIRST or is_image(found["image"]))

    if not any(map(names_image, tried)):
        return None
    start = next(row for row, (_, line) in enumerate(lines) if row == MOST_HEADER_LINES or names_image(line))
    header, images, rests = lines[start - 1][1].split() if start else [], [], []
    for number, line in lines[start:]:
        if not (found := pattern.fullmatch(line)):
            raise InputError(f"{name}, line {number}: {line[:80]!r} does not name an image as the other lines do")
        images.append(found["image"].strip('"'))
        rests.append(found["rest"] or "")
    return Table(name, {"image": images} | _columns(rests, header), [number for number, _ in lines[start:]])


def _columns(rests: list[str], header: list[str]) -> dict[str, list[str]]:
    """What follows the images: a column for each field if those are numbers or have headings, and else one label."""
    rows = [rest.split() for rest in rests]
    [width, *others] = set(map(len, rows))
    if not any(rows):
        return {}
    has_headings = bool(header) and as_number(header[-1]) is None and len(set(header)) == len(header)
    is_named = has_headings and len(header) - width in (0, 1)  # CelebA gives the images' column no heading
    if others or not (is_named or all(as_number(field) is not None for row in rows[:LINES_TRIED] for field in row)):
        return {unnamed_columns(2)[1]: rests}
    names = header[-width:] if is_named else unnamed_columns(width + 1)[1:]
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
