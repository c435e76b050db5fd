"""Recognising labels in the files' names, where no folders give any."""

from collections import Counter
from collections.abc import Iterator, Sequence

from kiteray.data.file_names import list_by_names
from kiteray.data.listing import Listing
from kiteray.data.recognisers.reading import Evidence, Reading
from kiteray.data.sheet_sets import SheetSet, add_listed_splits
from kiteray.data.survey import Survey
from kiteray.errors import abbreviate

LEAST_PER_CLASS = 3


def recognise(survey: Survey, sets: Sequence[SheetSet]) -> Iterator[Reading]:
    if len(survey.classes) > 1:
        return
    listing = list_by_names(survey.tree, survey.index)
    entries = [entry for entry in listing.entries if entry.split == "train"] or listing.entries
    counts = Counter(str(entry.label) for entry in entries if entry.label)
    common = {label: count for label, count in counts.items() if count >= LEAST_PER_CLASS}
    if len(common) > 1 and sum(common.values()) >= 0.8 * len(entries):
        # A number or a letter is as likely to be a patient's or a camera's.
        are_words = all(sum(map(str.isalpha, label)) > 1 for label in common)
        yield Reading(
            f"the classes {abbreviate(sorted(common), 3)} in the files' names",
            Evidence.GUESS if are_words else Evidence.OFFER,
            lambda: read(survey, sets),
            ("--labels-from", "names"),
        )


def read(survey: Survey, sets: Sequence[SheetSet]) -> Listing:
    listing = list_by_names(survey.tree, survey.index)
    add_listed_splits(listing, sets)
    return listing
