"""Telling files of boxes and outlines by what they contain. They are searched, since parsing one can take minutes."""

import codecs
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from kiteray.errors import InputError

UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]{0,99}encoding=["']([\w-]+)""")
MOST_LINE_BYTES = 1 << 20
OBJECT_NAME = re.compile(rb'<name>([^<]*)</name>|"label": *"([^"]*)"')


class DenseFormat(NamedTuple):
    """A format that gives each image boxes or outlines."""

    name: str
    task: str
    signs: tuple[bytes, ...] = ()


FORMATS = (
    DenseFormat("COCO", "detection", (b'"categories"', b'"image_id"', b'"bbox"')),
    DenseFormat("COCO", "segmentation", (b'"categories"', b'"image_id"', b'"segmentation"')),
    DenseFormat("Pascal VOC", "detection", (b"<annotation", b"<object")),
    DenseFormat("LabelMe", "segmentation", (b'"shapes"', b'"polygon"')),
    DenseFormat("LabelMe", "detection", (b'"shapes"', b'"points"')),
    DenseFormat("Label Studio", "detection", (b'"rectanglelabels"',)),
    DenseFormat("Label Studio", "segmentation", (b'"polygonlabels"',)),
    DenseFormat("Label Studio", "segmentation", (b'"brushlabels"',)),
    DenseFormat("CVAT", "detection", (b"<annotations", b"<box ")),
    *(DenseFormat("CVAT", "segmentation", (b"<annotations", tag)) for tag in (b"<polygon ", b"<mask ", b"<ellipse ")),
    DenseFormat("VIA", "segmentation", (b'"shape_attributes"',)),
    DenseFormat("Create ML", "detection", (b'"annotations"', b'"coordinates"')),
)


def dense_format(name: str, data: bytes) -> DenseFormat | None:
    if name.lower().endswith(".txt"):
        return _yolo_format(annotation_text(data[:MOST_LINE_BYTES]))
    if name.lower().endswith((".json", ".xml")):
        data = annotation_text(data).encode() if data.startswith(UTF_16) else data
        return next((kind for kind in FORMATS if all(sign in data for sign in kind.signs)), None)
    return None


def annotation_text(data: bytes) -> str:
    """Decode a file as its first bytes declare, or else as UTF-8. Pass what is used of it to `require_utf8`."""
    declared = DECLARED_ENCODING.match(data)
    encoding = "utf-16" if data.startswith(UTF_16) else declared[1].decode() if declared else "utf-8-sig"
    with suppress(LookupError, ValueError):  # XML may declare an encoding that does not exist
        return data.decode(encoding, "replace")
    return data.decode("utf-8-sig", "replace")


def is_utf8(text: str) -> bool:
    """Whether some of `annotation_text`'s result was decoded as it was written."""
    return "\N{REPLACEMENT CHARACTER}" not in text and "\0" not in text


def require_utf8(path: str, texts: Iterable[str]) -> None:
    """Refuse a file if any of these parts of it is garbled. A stray byte elsewhere, as in a comment, does no harm."""
    if not all(map(is_utf8, texts)):
        raise InputError(f"{path} is not UTF-8 text; save the file as UTF-8")


def _yolo_format(text: str) -> DenseFormat | None:
    """YOLO's, if the first line is a class number and shares of the picture, with at most an id or an angle more."""
    with suppress(ValueError, IndexError):
        number, *values = map(float, text.strip().splitlines()[0].split())
        if len(values) > 4:
            values = values[1:] if len(values) == 5 and values[0] > 1 and values[0].is_integer() else values[:-1]
        # A keypoint's flag may be 2.
        are_shares = all(abs(value) < 2 or (value == 2 and index > 3) for index, value in enumerate(values))
        if number.is_integer() and number >= 0 and len(values) >= 4 and are_shares:
            return DenseFormat("YOLO", "detection" if len(values) < 5 else "segmentation")
    return None


def object_names(name: str, data: bytes) -> set[bytes]:
    """The classes of the objects in the annotation file of one image."""
    if name.lower().endswith(".txt"):
        return {line.split()[0].encode() for line in annotation_text(data).splitlines() if line.strip()}
    return {first or second for first, second in OBJECT_NAME.findall(data[max(0, data.find(b"<object")) :])}
