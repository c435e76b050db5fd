"""Recognising a segmentation set by its masks."""

from collections.abc import Iterator, Sequence
from itertools import dropwhile

from kiteray.data.listing import SPLIT_NAMES
from kiteray.data.masks import MASK_FOLDER, Masks
from kiteray.data.recognisers.reading import Evidence, Reading
from kiteray.data.sheet_sets import SheetSet
from kiteray.data.survey import Survey


def recognise(survey: Survey, sets: Sequence[SheetSet]) -> Iterator[Reading]:
    if not survey.masks:
        return
    count = sum(len(masks.paths) for masks in survey.masks)
    evidence = Evidence.DOUBTFUL if survey.has_plain_classes and all(map(_are_extras, survey.masks)) else Evidence.PLAIN
    yield Reading(f"{count:,} masks, such as {survey.masks[0].paths[0]}", evidence, dense_task="segmentation")


def _are_extras(masks: Masks) -> bool:
    """Whether masks may be an extra to folders of classes: they are marked, and have no splits of their own."""
    folders = masks.paths[0].lower().split("/")[:-1]
    below = list(dropwhile(lambda name: not MASK_FOLDER.search(name), folders))[1:]
    return masks.sign != "stem" and SPLIT_NAMES.keys().isdisjoint(below)
