"""Recognising a segmentation set by its masks."""

from collections.abc import Iterator, Sequence

from kiteray.data.recognisers.class_folders import has_plain_classes
from kiteray.data.recognisers.reading import Evidence, Reading
from kiteray.data.sheet_sets import SheetSet
from kiteray.data.survey import Survey


def recognise(survey: Survey, sets: Sequence[SheetSet]) -> Iterator[Reading]:
    if not survey.masks:
        return
    # Masks that are marked as such are an extra in folders of classes. Unmarked ones are the pictures' equals.
    are_marked = all(masks.sign != "stem" for masks in survey.masks)
    if not (are_marked and has_plain_classes(survey)):
        count = sum(len(masks.paths) for masks in survey.masks)
        yield Reading(f"{count:,} masks, such as {survey.masks[0].paths[0]}", Evidence.PLAIN, dense_task="segmentation")
