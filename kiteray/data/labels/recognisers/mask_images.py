"""Recognising a segmentation set by its masks."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import dropwhile

from kiteray.data.labels.dense.mask_sets import list_masks
from kiteray.data.labels.mask_search import MASK_FOLDER, Masks, find_any_masks, find_unnamed_masks
from kiteray.data.labels.recognisers.reading import Evidence, Reading
from kiteray.data.labels.recognisers.sheet_sets import SheetSet
from kiteray.data.labels.survey import Survey
from kiteray.data.listing import SPLIT_NAMES

# Names of folders that hold one patient, place or video. A WordNet id such as n01440764 is a class.
CASE_NAME = re.compile(r"(?<![n\d])\d{4}|^(tile|scene|seq|sequence|area|region|clip)[\W_]*\d+$", re.I)


def recognise(survey: Survey, sets: Sequence[SheetSet]) -> Iterator[Reading]:
    if found := survey.masks or _among_classes(survey):
        are_cases = all(map(CASE_NAME.search, survey.classes))
        are_extras = survey.has_plain_classes and not are_cases and all(map(_are_extras, found))
        yield _reading(survey, found, Evidence.DOUBTFUL if are_extras else Evidence.PLAIN)


def search(survey: Survey) -> list[Reading]:
    """Look for masks by their pixels alone. That opens files, so it is for a target in which nothing else is found."""
    found = [] if survey.masks else find_any_masks(survey.tree)
    return [_reading(survey, found, Evidence.PLAIN)] if found else []


def _reading(survey: Survey, found: Sequence[Masks], evidence: Evidence) -> Reading:
    paths = [path for masks in found for path in masks.paths]
    saw, pictures = f"{len(paths):,} masks, such as {paths[0]}", max(len(masks.paths) for masks in found)
    return Reading(saw, evidence, partial(list_masks, survey, found), dense_task="segmentation", pictures=pictures)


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
