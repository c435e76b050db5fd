"""Labels in the files' own names, as in `cat.12.jpg`, `great_pyrenees_7.jpg` or `3_120.jpg`."""

import re

from kiteray.data.labels.groups.augmented import source_stem
from kiteray.data.listing import Entry, Listing, readable_name
from kiteray.data.sources.folder_names import is_storage, words_in
from kiteray.data.sources.folders import Tree
from kiteray.data.sources.image_index import ImageIndex

NUMBERS_AROUND = re.compile(r"^\d+[\W_]+|(?<![\W\d_])[\W\d_]+$")
FIRST_NUMBER = re.compile(r"(\d+)[\W_]+\d")
# What cameras and programs call any picture.
DEVICE_WORDS = frozenset(
    [
        "dsc",
        "dscn",
        "dscf",
        "dcim",
        "pxl",
        "gopr",
        "mvimg",
        "pano",
        "vid",
        "wa",
        "screenshot",
        "frame",
        "photo",
        "pic",
        "scan",
        "download",
    ]
)


def list_by_names(tree: Tree, index: ImageIndex) -> Listing:
    """List a tree's images by their names without the numbers, or else by the first of several numbers."""
    paths = [readable_name(path) for path in tree.images]
    stems = list(map(source_stem, paths))
    labels = [NUMBERS_AROUND.sub("", stem) for stem in stems]
    real = {label for label in set(labels) if _is_class_name(label)}
    if len(real) > 1:
        found = [label if label in real else None for label in labels]
    else:
        found = [number[1] if (number := FIRST_NUMBER.match(stem)) else None for stem in stems]
    entries = [
        Entry(path, label, locator, index.split_of(locator))
        for path, label, locator in zip(paths, found, tree.images, strict=True)
    ]
    example = next((f", such as {entry.label} from {entry.path}" for entry in entries if entry.label), "")
    return Listing(entries, tree.read, warnings=list(tree.warnings), labels_from=f"the files' names{example}")


def _is_class_name(label: str) -> bool:
    words = [word for word in words_in(label) if not word.isdigit()]
    return bool(words) and words[0] not in DEVICE_WORDS and not is_storage(label)
