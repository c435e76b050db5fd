"""Telling files of boxes and outlines by what they contain. They are searched, since parsing one can take minutes."""

import re
from typing import NamedTuple

YOLO_LINE = re.compile(rb"\s*(\d+)((?:[ \t]+-?[01](?:\.\d+)?(?:e-\d+)?|[ \t]+\d\.\d+e-\d+){4,})\s*")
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
    DenseFormat("CVAT", "segmentation", (b"<annotations", b"<polygon ")),
    DenseFormat("VIA", "segmentation", (b'"shape_attributes"',)),
    DenseFormat("Create ML", "detection", (b'"annotations"', b'"coordinates"')),
)


def dense_format(name: str, data: bytes) -> DenseFormat | None:
    if name.lower().endswith(".txt"):
        line = YOLO_LINE.fullmatch(data.strip().partition(b"\n")[0][:100_000])
        return DenseFormat("YOLO", "detection" if len(line[2].split()) < 6 else "segmentation") if line else None
    if name.lower().endswith((".json", ".xml")):
        return next((kind for kind in FORMATS if all(sign in data for sign in kind.signs)), None)
    return None


def object_names(name: str, data: bytes) -> set[bytes]:
    """The classes of the objects in the annotation file of one image."""
    if name.lower().endswith(".txt"):
        return {line.split()[0] for line in data.splitlines() if line.strip()}
    return {first or second for first, second in OBJECT_NAME.findall(data[max(0, data.find(b"<object")) :])}
