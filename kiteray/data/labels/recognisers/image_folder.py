"""Recognising a Hugging Face image folder, whose metadata files name the images from their own folders."""

import posixpath
from collections.abc import Iterator, Sequence
from functools import partial

from kiteray.data.labels.recognisers import label_sheets, named_files
from kiteray.data.labels.recognisers.reading import Evidence, Reading
from kiteray.data.labels.recognisers.sheet_sets import SheetSet
from kiteray.data.labels.sheets.columns import LABEL_NAMES, OTHER_LABEL_NAMES, AmbiguousLabels, list_table, names_origin
from kiteray.data.labels.sheets.reader import Sheet, file_entry
from kiteray.data.labels.survey import Survey
from kiteray.data.listing import SPLIT_NAMES, Entry, Listing
from kiteray.data.sources.folder_names import storage_among
from kiteray.tables import Table

METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


def recognise(survey: Survey, sets: Sequence[SheetSet]) -> Iterator[Reading]:
    if sheets := [sheet for sheet in survey.sheets if is_metadata(sheet)]:
        has_boxes = bool(sheets[0].table.matching(["objects"])) and not survey.settings.label_column
        if has_boxes and not sheets[0].table.matching(LABEL_NAMES):
            yield Reading(f"objects in {sheets[0].path}", Evidence.PLAIN, dense_task="detection")
        else:
            options = ("--labels", survey.argument_for(sheets[0].path))
            saw = f"labels in {sheets[0].path}"
            has_labels = bool(sheets[0].table.matching((*LABEL_NAMES, *OTHER_LABEL_NAMES)))
            # Otherwise it is one more sheet, which competes with the names as any does.
            if has_labels or not named_files.contradict(survey, sheets[0]):
                yield Reading(saw, Evidence.STANDARD, partial(read, survey, sheets), options, is_stated=True)


def is_metadata(sheet: Sheet) -> bool:
    if posixpath.basename(sheet.path) not in METADATA_NAMES:
        return False
    return 2 * sum(entry.locator in sheet.rows_by_file for entry in _entries(sheet)) > len(sheet.rows_by_file)


def read(survey: Survey, sheets: Sequence[Sheet]) -> Listing:
    images = [_with_split(entry) for sheet in sheets for entry in _entries(sheet)]
    table, settings = Table.joined([sheet.table for sheet in sheets]), survey.settings
    folders = [posixpath.basename(posixpath.dirname(entry.path)) for entry in images]
    is_sorted = len(set(folders) - storage_among(set(folders))) > 1
    alike = sheets[0].columns_like({entry.locator: name for entry, name in zip(images, folders, strict=True)})
    is_sorted = is_sorted and not (alike and all(map(names_origin, alike)))
    if by_folder := is_sorted and not (settings.label_column or table.matching(LABEL_NAMES)):
        table.columns = table.columns | {"label": folders}
    try:
        listing = list_table(table, sheets[0].image_column, images, survey.tree.read, settings)
    except AmbiguousLabels as error:
        raise label_sheets.column_refusal(sheets[0], error.columns, survey) from error
    if by_folder:
        listing.labels_from = "the folders' names"
        listing.notes = [f"For labels from a column of {table.name}, give --label-column."]
        if likely := table.matching(OTHER_LABEL_NAMES):
            listing.warnings.append(f"The labels are the folders' names, and not the column {likely[0]}.")
    listed = {entry.locator for entry in images}
    listing.entries += (_with_split(file_entry(path)) for path in survey.tree.images if path not in listed)
    return listing


def _entries(sheet: Sheet) -> list[Entry]:
    return [file_entry(cell, posixpath.dirname(sheet.path)) for cell in sheet.table.columns[sheet.image_column]]


def _with_split(entry: Entry) -> Entry:
    """The entry with the split that one of its two outermost folders names, if any."""
    folders = posixpath.dirname(entry.path).casefold().split("/")[:2]
    return entry._replace(split=next((SPLIT_NAMES[name] for name in folders if name in SPLIT_NAMES), None))
