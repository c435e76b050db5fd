"""Recognising labels in the files' names, where no folders give any."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from kiteray.data.labels.recognisers.reading import Evidence, Reading
from kiteray.data.labels.recognisers.sheet_sets import SheetSet, add_listed_splits
from kiteray.data.labels.sheets.reader import Sheet, same_classes
from kiteray.data.labels.survey import Survey
from kiteray.data.listing import Listing
from kiteray.errors import abbreviate

OPTIONS = ("--labels-from", "names")
LEAST_PER_CLASS = 3


def recognise(survey: Survey, sets: Sequence[SheetSet]) -> Iterator[Reading]:
    labels = _labels(survey)
    if labels:
        is_guess = _are_words(labels) and not any(same_classes(each.labels, labels) for each in sets)
        yield Reading(
            f"the classes {abbreviate(sorted(set(labels.values())), 3)} in the files' names",
            Evidence.GUESS if is_guess else Evidence.OFFER,
            lambda: read(survey, sets),
            OPTIONS,
        )


def contradict(survey: Survey, sheet: Sheet) -> bool:
    """Whether the files' names give classes that none of a sheet's columns gives."""
    labels = {} if survey.settings.needs_table else _labels(survey)
    return not labels.keys().isdisjoint(sheet.rows_by_file) and _are_words(labels) and not sheet.columns_like(labels)


def _are_words(labels: Mapping[str, str]) -> bool:
    # A number or a letter is as likely to be a patient's or a camera's.
    return all(sum(map(str.isalpha, label)) > 1 for label in set(labels.values()))


def _labels(survey: Survey) -> dict[str, str]:
    """The class in each training image's name, if nearly all have one and the folders give none."""
    if len(survey.classes) > 1:
        return {}
    listing = survey.by_names
    entries = [entry for entry in listing.entries if entry.split == "train"] or listing.entries
    counts = Counter(str(entry.label) for entry in entries if entry.label)
    common = {label: count for label, count in counts.items() if count >= LEAST_PER_CLASS}
    if len(common) < 2 or sum(common.values()) < 0.8 * len(entries):
        return {}
    return {entry.locator: str(entry.label) for entry in entries if entry.label in common}


def read(survey: Survey, sets: Sequence[SheetSet]) -> Listing:
    listing = survey.by_names
    add_listed_splits(listing, sets)
    return listing
