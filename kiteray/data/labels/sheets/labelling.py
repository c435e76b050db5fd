"""Inferring the kind of task from a table's label columns, and reading the labels for it."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

from kiteray.data.labels.sheets.numeric_labels import FEW_CLASSES, stray_cell, task_of_numbers
from kiteray.errors import InputError
from kiteray.settings import TargetSettings
from kiteray.tables import UNKNOWN_FLAGS, Table, all_numbers, numeral
from kiteray.tasks import CLASSIFICATION, MULTI_LABEL, REGRESSION, TASKS
from kiteray.tasks.base import Label, Task
from kiteray.tasks.multi_label.flags import marks_uncertainty, read_flags, unknown_note
from kiteray.tasks.multi_label.task import SEPARATOR

WRITTEN_LIST = re.compile(r"""\[(['"].*['"])?\]""")  # as pandas writes a list into a cell


def read_labels(table: Table, settings: TargetSettings) -> tuple[Task, Sequence[Label | None], list[str]]:
    """Return the task, each row's label (None where it has none), and notes on what was inferred."""
    table = table.with_columns({column: list(map(_unpacked, cells)) for column, cells in table.columns.items()})
    for column, cells in table.columns.items():
        if any(isinstance(cell, dict) for cell in cells):
            raise InputError(
                f"{table.name}: {column} holds objects, not labels; boxes are read from COCO, VOC and YOLO files"
            )
    task, notes = (TASKS[settings.task], []) if settings.task else _infer_task(table.unwrapped(), settings.needs_labels)
    if task is MULTI_LABEL and (flags := table if len(table.columns) > 1 else table.spread()):
        notes += filter(None, [unknown_note(flags)])
    return task, task.read_labels(table), notes


def without_uncertain(table: Table, column: str, flag_columns: Sequence[str]) -> tuple[list[Any], list[str]]:
    """The cells of a lone label column of flags, with None for uncertain ones, and a note on those.

    Three classes may be numbered −1, 0 and 1, so −1 is uncertain only beside empty cells or other flags that use it.
    """
    cells = table.columns[column]
    texts = table.flag_texts(column)
    siblings = table.with_columns({name: table.columns[name] for name in flag_columns if name != column})
    is_graded = "" in texts or marks_uncertainty(siblings)
    flags = read_flags(table.with_columns({column: cells}))[column]
    unknown = [
        flag is None and bool(text) and (is_graded or text in UNKNOWN_FLAGS)
        for text, flag in zip(texts, flags, strict=True)
    ]
    if not any(unknown) or not {True, False} <= set(compress(flags, texts)):
        return cells, []
    note = (
        f"{sum(unknown):,} flags of {column} are uncertain, so they label nothing; --task classes makes them a class."
    )
    return [None if is_unknown else cell for cell, is_unknown in zip(cells, unknown, strict=True)], [note]


def _unpacked(cell: Any) -> Any:
    """A cell, or its list of labels if it is Label Studio's object for several choices."""
    if isinstance(cell, str) and cell.startswith('{"choices"'):
        with suppress(ValueError):
            cell = json.loads(cell)
    return cell["choices"] if isinstance(cell, dict) and "choices" in cell else cell


def is_one_hot(flags: Table) -> bool:
    """Whether each row that is not empty flags exactly one column."""
    rows = zip(*map(flags.flags, flags.columns), strict=True)
    texts = zip(*map(flags.texts, flags.columns), strict=True)
    return all(sum(row) == 1 for row, cells in zip(rows, texts, strict=True) if any(cells))


def _seems_to_hold_tags(distinct: set[str]) -> bool:
    if any(part.strip() in distinct for text in distinct for part in SEPARATOR.split(text)[1:]):
        return True
    parts = [part.strip() for text in distinct if ";" in text or "|" in text for part in SEPARATOR.split(text)]
    if len(set(parts)) < len(parts):  # commas are left out, since names such as "shark, white" share words too
        return True
    several = [text.split() for text in distinct if " " in text]
    words = {word for own in several for word in own}
    return any(distinct.issuperset(own) for own in several) or 0 < len(words) <= len(several)


def _infer_task(table: Table, must_be_sure: bool) -> tuple[Task, list[str]]:
    [column, *more] = table.columns
    if several := (table if more else table.spread()):
        if not all(map(several.holds_flags, several.columns)):
            return REGRESSION, []
        if is_one_hot(several):
            return CLASSIFICATION, ["Each row flags one column, so the columns are classes; see --task."]
        return MULTI_LABEL, []
    distinct = set(table.texts(column)) - {""}
    if table.lists() or (distinct and all(map(WRITTEN_LIST.fullmatch, distinct))):
        return MULTI_LABEL, []
    if all_numbers(distinct):
        return _infer_from_numbers(table, column, must_be_sure)
    if must_be_sure and (row := stray_cell(column, table.texts(column))) is not None:
        raise InputError(
            f"{table.where(row)}: {column} seems to measure something, but {table.texts(column)[row]!r} is not a "
            "number; write plain numbers or leave such cells empty, or pass --task classes",
            "task",
        )
    if _seems_to_hold_tags(distinct):
        return CLASSIFICATION, [f"Each cell of {column} was taken as one class; otherwise pass --task multi-label."]
    return CLASSIFICATION, []


def _infer_from_numbers(table: Table, column: str, must_be_sure: bool) -> tuple[Task, list[str]]:
    texts = [text for text in table.texts(column) if numeral(text)]
    numbers = all_numbers(texts)
    task, distinct = task_of_numbers(column, texts, numbers), set(numbers)
    if task is REGRESSION:
        return task, [f"{column} holds a quantity, so the task is regression; otherwise pass --task classes."]
    if task is None and must_be_sure:
        raise InputError(
            f"{table.name}: {column} holds {len(distinct):,} different numbers from {min(distinct):g} to "
            f"{max(distinct):g}, which may measure something or stand for classes; pass --task regression or "
            "--task classes",
            "task",
        )
    if len(distinct) <= FEW_CLASSES and (len(distinct) < 3 or distinct <= set(range(-1, len(distinct) + 1))):
        return CLASSIFICATION, []
    return CLASSIFICATION, [f"The numbers in {column} were taken as classes; otherwise pass --task regression."]
