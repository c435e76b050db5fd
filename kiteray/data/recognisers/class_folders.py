"""Recognising folders that are classes."""

from collections.abc import Iterator, Sequence

from kiteray.data.folder_names import only_split_in
from kiteray.data.layout import list_by_layout
from kiteray.data.listing import Listing
from kiteray.data.recognisers.reading import Evidence, Reading
from kiteray.data.sheet_sets import SheetSet, add_listed_labels, add_listed_splits
from kiteray.data.survey import Survey
from kiteray.errors import abbreviate

OPTIONS = ("--labels-from", "folders")


def recognise(survey: Survey, sets: Sequence[SheetSet]) -> Iterator[Reading]:
    classes = survey.classes
    if 1 < len(classes) <= len(survey.tree.images) / 2:
        evidence = Evidence.PLAIN if survey.has_plain_classes else Evidence.DOUBTFUL
        yield Reading(f"the folders {abbreviate(classes, 3)} as classes", evidence, lambda: read(survey, sets), OPTIONS)
    elif len(classes) < 2 and not survey.masks and not sets:
        entries = list_by_layout(survey.tree, trust_names=True).entries
        names = sorted({str(entry.label) for entry in entries if entry.label})
        if len(names) > 1 and not any(map(only_split_in, names)):
            yield Reading(f"the folders {abbreviate(names, 3)} as classes", Evidence.OFFER, options=OPTIONS)


def read(survey: Survey, sets: Sequence[SheetSet]) -> Listing:
    listing = survey.by_folders
    if sets:
        add_listed_labels(listing, sets)
        add_listed_splits(listing, sets)
    return listing
