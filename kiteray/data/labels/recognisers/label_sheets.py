"""Recognising sheets and lists that give the images' labels."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial

from kiteray.data.labels.groups.origins import is_plainly_origin
from kiteray.data.labels.recognisers import named_files
from kiteray.data.labels.recognisers.reading import Evidence, Reading, command, refusal
from kiteray.data.labels.recognisers.sheet_sets import SheetSet, add_listed_splits, list_sheets
from kiteray.data.labels.sheets.columns import (
    ID_NAMES,
    IMAGE_NAMES,
    LABEL_NAMES,
    OTHER_LABEL_NAMES,
    AmbiguousLabels,
    choose_other_columns,
    could_label,
    dense_task,
    label_choices,
    names_origin,
)
from kiteray.data.labels.sheets.reader import Sheet, is_named_for_labels, same_classes
from kiteray.data.labels.survey import Survey, UnreadableSheet
from kiteray.data.listing import Listing, split_name
from kiteray.data.sources.folders import stem_of
from kiteray.errors import InputError, abbreviate
from kiteray.tables import UNNAMED, Table, all_numbers

CLASS_MAP = re.compile(r"^(label|class|cat|idx|index).*(map|names|ind(ex|ices)|_to_)", re.I)
SPLIT_FILE = re.compile(r"partition|fold", re.I)


def recognise(survey: Survey, sets: Sequence[SheetSet]) -> Iterator[Reading]:
    by_folder: dict[str, Hashable] = {}
    if (sets or survey.problems) and len(survey.classes) > 1 and not survey.settings.needs_table:
        by_folder = {entry.locator: entry.label for entry in survey.by_folders.entries if entry.label}
    labelling = _distinct([each for each in sets if _may_hold_labels(each)], survey)
    for each in labelling:
        if not (by_folder and _adds_nothing(each, by_folder)):
            yield _reading(each, survey, sets, by_folder)
    if not any(map(_is_named_for_labels, labelling)):
        for table in survey.unjoined:
            if not _names_the_classes(table, survey.classes):
                column = next(iter(table.matching((*IMAGE_NAMES, *ID_NAMES)) or table.columns))
                saw = (
                    f"labels in {table.name}, which names none of the images: its column {column} starts with "
                    f"{table.texts(column)[0]!r}, and the images with {survey.tree.images[0]!r}"
                )
                yield Reading(saw, Evidence.PLAIN)
    for problem in survey.problems:
        is_likely = is_named_for_labels(problem.path)
        if is_likely or not by_folder:
            evidence = Evidence.DOUBTFUL if is_likely else Evidence.OFFER
            options = ("--labels", survey.argument_for(problem.path))
            yield Reading(f"a sheet that cannot be read ({problem.error})", evidence, partial(_raise, problem), options)


def read(found: SheetSet, survey: Survey, sets: Sequence[SheetSet]) -> Listing:
    try:
        listing = list_sheets(found, survey)
    except AmbiguousLabels as error:
        raise column_refusal(found.first, error.columns, survey) from error
    add_listed_splits(listing, sets)
    return listing


def column_refusal(sheet: Sheet, columns: Sequence[str], survey: Survey) -> InputError:
    """An error that gives a command for each column that may hold the labels."""
    options = ("--labels", survey.settings.labels or survey.argument_for(sheet.path))
    choices = [(name, command(survey.source, *options, *more)) for name, more in label_choices(sheet.table, columns)]
    return refusal(f"{sheet.table.name} has several columns that may hold the labels.", choices)


def _reading(found: SheetSet, survey: Survey, sets: Sequence[SheetSet], by_folder: Mapping[str, Hashable]) -> Reading:
    first, names = found.first, abbreviate((sheet.table.name for sheet in found.labelled), 3)
    options = ("--labels", survey.argument_for(first.path))
    task = dense_task(first.table)
    has_several_rows = len(first.rows_by_file) < sum(len(files) == 1 for files in first.matches)
    if task and (has_several_rows or task == "segmentation") and not survey.settings.needs_table:
        evidence = Evidence.DOUBTFUL if by_folder and not found.labels else Evidence.PLAIN
        saw = f"{'boxes' if task == 'detection' else 'masks'} in {names}"
        return Reading(saw, evidence, None, options if found.labels else (), task)
    if not by_folder and not survey.settings.needs_table and _names_say_the_same(found, survey):
        saw = f"labels in {names}, and the same in the files' names"
        return Reading(saw, Evidence.PLAIN, partial(named_files.read, survey, sets), options, is_stated=True)
    is_plain = _is_named_for_labels(found)
    if not by_folder:
        # A sheet with patients in it may only describe them, so it yields to one that is named for labels.
        others = first.table.columns.keys() - {first.image_column, found.settings.group_column, *found.label_columns}
        is_plain = is_plain or (bool(found.labels) and not any(map(is_plainly_origin, others)))
    elif any(map(names_origin, first.columns_like(by_folder))):
        is_plain = True  # the sheet itself says that the folders are no classes
    elif survey.has_plain_classes:
        touched = {by_folder[file] for file in first.rows_by_file if file in by_folder}
        beside = sum(label in touched for label in by_folder.values())
        is_plain = is_plain and 2 * sum(len(sheet.rows_by_file) for sheet in found.sheets) >= beside
    evidence = Evidence.PLAIN if is_plain else Evidence.DOUBTFUL
    if _misses_training_images(found, survey):
        names, is_plain, evidence = f"{names}, for held-out images only", False, Evidence.OFFER
    elif not _is_named_for_labels(found) and named_files.contradict(survey, first):
        is_plain, evidence = False, Evidence.GUESS
    variants = label_choices(first.table, found.rival_columns)
    listing = partial(read, found, survey, sets)
    return Reading(f"labels in {names}", evidence, listing, options, is_stated=is_plain, variants=variants)


def _is_named_for_labels(found: SheetSet) -> bool:
    """Whether a sheet's name says that it holds labels, or a column's does and its ids are no mere row numbers."""
    table, are_numbers = found.first.table, all(map(str.isdigit, found.first.table.texts(found.first.image_column)))
    has_column = bool(table.matching((*LABEL_NAMES, *OTHER_LABEL_NAMES)))
    return is_named_for_labels(found.first.path) or (has_column and not are_numbers)


def _names_the_classes(table: Table, classes: Sequence[str]) -> bool:
    """Whether a column holds the folders' names as labels, as after the images were sorted and renamed."""
    columns = (column for column in table.columns if not names_origin(column))
    return len(classes) > 1 and any(set(classes) <= set(table.texts(column)) for column in columns)


def _names_say_the_same(found: SheetSet, survey: Survey) -> bool:
    """Whether the files' names give names to the classes that a list with no header only numbers."""
    cells = {cell for own in found.labels.values() for cell in own}
    if len(found.label_columns) != 1 or not UNNAMED.fullmatch(found.label_columns[0]) or not all_numbers(cells):
        return False
    by_name = {entry.locator: entry.label for entry in survey.by_names.entries if entry.label}
    return by_name.keys() >= found.labels.keys() and same_classes(found.labels, by_name)


def _may_hold_labels(found: SheetSet) -> bool:
    first, settings = found.first, found.settings
    try:
        choose_other_columns(first.table, first.image_column, settings)
    except AmbiguousLabels:
        return True
    except InputError:  # it lacks a column that was asked for, or has none to spare
        is_grouping = settings.group_column and first.table.matching([settings.group_column])
        return bool(is_grouping or dense_task(first.table))
    if settings.label_column or dense_task(first.table):
        return True
    if CLASS_MAP.search(stem_of(first.path)) and all(map(str.isdigit, first.table.texts(first.image_column))):
        return False  # its numbers are the classes', and fit numbered images only by chance
    if found.splits and SPLIT_FILE.search(stem_of(first.path)) and len(first.table.columns) == 2:
        return False
    values = set(found.labels.values())
    if not values:
        return any(len(files) > 1 for files in first.matches)
    if len(found.label_columns) > 1:  # flags, whose rows may well all differ
        return len(values) > 1
    # A list of class names, or of numbers for the images, has a different value in each row. So has a measurement.
    numbers = all_numbers(cell for cells in values for cell in cells)
    is_numbering = UNNAMED.fullmatch(found.label_columns[0]) and all(number.is_integer() for number in numbers)
    return len(values) > 1 and (
        len(values) < len(found.labels) or settings.needs_table or bool(numbers and not is_numbering)
    )


def _is_held_out(found: SheetSet, survey: Survey) -> bool:
    splits = {found.first.split or survey.index.split_of(file) for file in found.first.rows_by_file}
    return bool(splits) and splits <= {"val", "test"}


def _misses_training_images(found: SheetSet, survey: Survey) -> bool:
    """Whether a sheet labels only held-out images, though training images are here and are to be ranked."""
    if survey.settings.needs_table or split_name(survey.settings.split or "") in ("val", "test"):
        return False
    others = survey.index.paths - found.first.rows_by_file.keys()
    return _is_held_out(found, survey) and any(survey.index.split_of(file) == "train" for file in others)


def _distinct(sets: Sequence[SheetSet], survey: Survey) -> list[SheetSet]:
    """Drop the sheets that repeat others, that name few images by chance, or that label only held-out images."""

    def covered(found: SheetSet) -> int:
        return sum(len(sheet.rows_by_file) or sum(map(bool, sheet.matches)) for sheet in found.labelled)

    sets = [each for each in sets if not _is_held_out(each, survey)] or sets
    kept: list[SheetSet] = []
    for each in sorted(sets, key=lambda each: (not each.splits, -covered(each))):
        if 4 * covered(each) >= max(map(covered, sets)) and not any(
            same_classes(each.labels, other.labels) and 2 * len(each.labels.keys() & other.labels) > len(each.labels)
            for other in kept
        ):
            kept.append(each)
    return kept


def _adds_nothing(found: SheetSet, by_folder: Mapping[str, Hashable]) -> bool:
    """Whether the sheets say of the images in class folders no more than those folders do."""
    table, rows = found.first.table, {file: row for file, row in found.first.rows_by_file.items() if file in by_folder}
    touched = {by_folder[file] for file in rows}
    if not rows or (len(touched) == len(found.sheets) == 1 and not _is_named_for_labels(found)):
        return True
    if (columns := found.label_columns or found.rival_columns) and all(map(is_plainly_origin, columns)):
        return True  # it only groups them
    if found.labels:
        own = {file: cells for file, cells in found.labels.items() if file in by_folder}
        return same_classes(own, by_folder) or all(by_folder[file] in cells[0].split() for file, cells in own.items())
    alike = [column for column in found.first.columns_like(by_folder) if not names_origin(column)]
    if not table.matching((*LABEL_NAMES, *OTHER_LABEL_NAMES)) or set(alike).isdisjoint(found.rival_columns):
        # A column that repeats the folders may be a patient's or a site's, with the labels beside it.
        return bool(alike) and not any(could_label(table, name) for name in found.rival_columns if name not in alike)
    return True


def _raise(problem: UnreadableSheet) -> Listing:
    raise problem.error
