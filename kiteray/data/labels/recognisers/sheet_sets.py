"""Sheets that label one data set together, such as train.csv and val.csv, and the listing that they give."""

import posixpath
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from kiteray.data.labels.sheets.columns import (
    NUMBERED_SPLITS,
    AmbiguousLabels,
    choose_other_columns,
    list_table,
    row_splits,
    split_columns,
)
from kiteray.data.labels.sheets.reader import Sheet, same_classes
from kiteray.data.labels.survey import Survey
from kiteray.data.listing import Entry, Listing, Unreadable, readable_name
from kiteray.data.sources.folder_names import SPLIT_WORDS, words_in
from kiteray.data.sources.folders import stem_of
from kiteray.errors import InputError, abbreviate
from kiteray.settings import TargetSettings
from kiteray.tables import Table, text_of


@dataclass
class SheetSet:
    """Sheets of one kind for different images, with the training split's first."""

    sheets: list[Sheet]
    settings: TargetSettings

    def __post_init__(self) -> None:
        if self.first.folder_column and not self.settings.group_column:
            self.settings = self.settings.model_copy(update={"group_column": self.first.folder_column})

    @property
    def first(self) -> Sheet:
        return self.sheets[0]

    @cached_property
    def label_columns(self) -> list[str]:
        """Empty where the sheets have no labels, or it is not plain which columns hold them."""
        try:
            return choose_other_columns(self.first.table, self.first.image_column, self.settings)[0]
        except InputError:
            return []

    @cached_property
    def rival_columns(self) -> Sequence[str]:
        """The columns that may hold the labels, where it is not plain which do."""
        try:
            choose_other_columns(self.first.table, self.first.image_column, self.settings)
        except InputError as error:
            return error.columns if isinstance(error, AmbiguousLabels) else ()
        return ()

    @cached_property
    def labelled(self) -> list[Sheet]:
        """The sheets that have labels. A test sheet may lack the columns, or hold one stand-in value."""
        own = [(sheet, set(_cells(sheet, self.label_columns).values())) for sheet in self.sheets[1:]]
        return [self.first, *(sheet for sheet, values in own if len(values) > (sheet.split == "test"))]

    @cached_property
    def labels(self) -> dict[str, tuple[str, ...]]:
        """The label cells of each image that has any."""
        return {file: cells for sheet in self.labelled for file, cells in _cells(sheet, self.label_columns).items()}

    @cached_property
    def splits(self) -> dict[str, str]:
        """Each image's split, if the sheets part the images into a training split and others."""
        found: dict[str, str] = {}
        for sheet in self.sheets:
            texts = [sheet.split or "train"] * sheet.table.rows
            columns = split_columns(sheet.table)
            if not columns and "partition" in words_in(stem_of(sheet.path)):
                columns = [column for column in sheet.table.columns if column != sheet.image_column]
            for column in columns[:1]:
                texts = row_splits(sheet.table, column)
                if "partition" in f"{column} {sheet.path}".lower():
                    texts = [NUMBERED_SPLITS.get(text, text) for text in texts]
            found |= {file: texts[row] for file, row in sheet.rows_by_file.items() if texts[row]}
        return found if {"train"} < set(found.values()) else {}


def sheet_sets(sheets: Sequence[Sheet], settings: TargetSettings) -> list[SheetSet]:
    """Gather the sheets whose names differ only in a split or a folder, and which name different images."""

    def order(sheet: Sheet) -> tuple[int, bool, str]:
        return ("train", None, "val", "test").index(sheet.split), "trainval" in sheet.path, sheet.path

    sets: dict[Hashable, list[list[Sheet]]] = {}
    for sheet in sorted(sheets, key=order):
        name = tuple(word for word in words_in(posixpath.basename(sheet.path)) if word not in SPLIT_WORDS)
        alike = sets.setdefault(name, [])
        fitting = next((own for own in alike if all(_are_apart(sheet, other) for other in own)), None)
        if fitting is None:
            alike.append([sheet])
        else:
            fitting.append(sheet)
    return [SheetSet(own, settings) for alike in sets.values() for own in alike]


def list_sheets(found: SheetSet, survey: Survey) -> Listing:
    """List the images that the sheets name, and after them, without labels, those that they do not."""
    sheets, column = found.labelled, found.first.image_column
    tables, images, missing = [], [], set()
    for sheet in sheets:
        sheet.require_no_namesakes()
        columns = {column if name == sheet.image_column else name: own for name, own in sheet.table.columns.items()}
        tables.append(sheet.table.with_columns(columns))
        entries = sheet.entries()
        missing |= {entry.locator for entry, files in zip(entries, sheet.matches, strict=True) if not files}
        own_split = (sheet.split or "train") if len({each.split for each in sheets}) > 1 else None
        images += [entry._replace(split=own_split) for entry in entries]
    table, settings = Table.joined(tables), found.settings
    if not table.columns.keys() - {column, settings.group_column, *split_columns(table)}:
        classes = {entry.locator: entry.label for entry in survey.by_folders.entries}
        table = table.with_columns(table.columns | {"folder": [classes.get(entry.locator) for entry in images]})

    def read(paths: Sequence[str]) -> Iterator[tuple[str, bytes | Unreadable]]:
        # A row that matched no image must not reach a file of that name, such as one outside the target.
        yield from ((path, Unreadable("no such file")) for path in paths if path not in survey.index.paths)
        yield from survey.tree.read([path for path in paths if path in survey.index.paths])

    listing = list_table(table, column, images, read, settings)
    listed = {entry.locator for entry in images}
    others = [Entry(readable_name(path), None, path) for path in sorted(survey.index.paths - listed)]
    if not any(entry.split for entry in listing.entries):
        splits = {survey.index.split_of(path) for path in listed - missing}
        if None not in splits:
            fallback = "train" if "train" in splits else min(filter(None, splits))
            listing.entries = [
                entry._replace(split=fallback if entry.locator in missing else survey.index.split_of(entry.locator))
                for entry in listing.entries
            ]
    if any(entry.split for entry in listing.entries):
        others = [entry._replace(split=survey.index.split_of(entry.locator)) for entry in others]
    listing.entries += others
    listing.missing = missing - survey.index.paths
    if folders := found.first.folder_column:
        listing.notes.append(f"Each row of {table.name} labels all the images in the folder that {folders} names.")
    listing.warnings += survey.tree.warnings
    return listing


def add_listed_splits(listing: Listing, sets: Sequence[SheetSet]) -> None:
    """Give a listing that has no splits those of the target's lists, unless the lists differ, as folds do."""
    parting = [each for each in sets if each.splits]
    if not parting or any(each.splits != parting[0].splits for each in parting):
        return
    splits, labelled = parting[0].splits, [entry for entry in listing.entries if entry.label is not None]
    if any(entry.split for entry in labelled) or 2 * sum(entry.locator in splits for entry in labelled) <= len(
        labelled
    ):
        return
    listing.entries = [entry._replace(split=splits.get(entry.locator)) for entry in listing.entries]
    names = abbreviate(sheet.path for sheet in parting[0].sheets)
    listing.notes.append(f"The splits come from {names}; --split all joins them.")


def add_listed_labels(listing: Listing, sets: Sequence[SheetSet]) -> None:
    """Label from sheets the images that lie in no class's folder, as ImageNet's validation images do."""
    known = {entry.locator: entry.label for entry in listing.entries if entry.label is not None}
    classes = set(known.values())
    for each in sets:
        names = {cells: known[file] for file, cells in each.labels.items() if file in known}
        if names and not same_classes(each.labels, known):
            continue
        # Kaggle's ImageNet writes the class before the boxes.
        found = {
            file: names.get(cells) or (cells[0] if cells[0] in classes else cells[0].partition(" ")[0])
            for file, cells in each.labels.items()
            if file not in known
        }
        if found and classes.issuperset(found.values()):
            listing.entries = [
                entry._replace(label=entry.label or found.get(entry.locator)) for entry in listing.entries
            ]
            used = (sheet.path for sheet in each.sheets if not found.keys().isdisjoint(sheet.rows_by_file))
            listing.labels_from += f", and for {len(found):,} images {abbreviate(used)}"
            known |= found


def _cells(sheet: Sheet, columns: Sequence[str]) -> dict[str, tuple[str, ...]]:
    own = [
        sheet.table.with_columns({name: sheet.table.columns[name]}) for name in columns if name in sheet.table.columns
    ]
    cells = [cells for table in own for cells in table.unwrapped().columns.values()]
    found = {file: tuple(text_of(column[row]) for column in cells) for file, row in sheet.rows_by_file.items()}
    return {file: texts for file, texts in found.items() if any(texts)}


def _are_apart(sheet: Sheet, other: Sheet) -> bool:
    shared = len(sheet.rows_by_file.keys() & other.rows_by_file.keys())
    return 10 * shared <= min(len(sheet.rows_by_file), len(other.rows_by_file))
