"""Recognising a segmentation set by its masks."""

from collections.abc import Iterator, Sequence
from itertools import dropwhile

from kiteray.data.listing import SPLIT_NAMES
from kiteray.data.masks import MASK_FOLDER, Masks, find_unnamed_masks
from kiteray.data.recognisers.reading import Evidence, Reading
from kiteray.data.sheet_sets import SheetSet
from kiteray.data.survey import Survey


def recognise(survey: Survey, sets: Sequence[SheetSet]) -> Iterator[Reading]:
    if not (found := survey.masks or _among_classes(survey)):
        return
    count = sum(len(masks.paths) for masks in found)
    evidence = Evidence.DOUBTFUL if survey.has_plain_classes and all(map(_are_extras, found)) else Evidence.PLAIN
    yield Reading(f"{count:,} masks, such as {found[0].paths[0]}", evidence, dense_task="segmentation")


def _among_classes(survey: Survey) -> list[Masks]:
    """The masks that pass for one of two classes. They stay in the survey, so that the user can insist on that."""
    if len(survey.classes) != 2:
        return []
    entries = survey.by_folders.entries
    by_class = {name: [entry.locator for entry in entries if entry.label == name] for name in survey.classes}
    return [masks] if (masks := find_unnamed_masks(survey.tree, by_class)) else []


def _are_extras(masks: Masks) -> bool:
    """Whether masks may be an extra to folders of classes: they are marked, and have no splits of their own."""
    folders = masks.paths[0].lower().split("/")[:-1]
    below = list(dropwhile(lambda name: not MASK_FOLDER.search(name), folders))[1:]
    return masks.sign != "stem" and SPLIT_NAMES.keys().isdisjoint(below)
