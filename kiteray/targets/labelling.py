"""From a table's label columns to classes, sets of labels or numbers."""

import re
from collections.abc import Sequence
from typing import Any

from kiteray.errors import InputError
from kiteray.settings import Task
from kiteray.tables import FLAGS, Table, as_number, numeral, text_of
from kiteray.targets.listing import Label

Labelling = tuple[Task, Sequence[Label | None], list[str]]
"""The task, each row's label (None where it has none), and notes on what was inferred."""

MOST_NUMERIC_CLASSES = 50
MOST_UNREMARKED_CLASSES = 20
SEPARATOR = re.compile("[;|,]")
WRITTEN_LIST = re.compile(r"""\[(['"].*['"])?\]""")  # as pandas writes a list into a cell


def read_labels(table: Table, task: Task | None) -> Labelling:
    [column, *more] = table.columns
    if more:
        return _from_columns(table, task)
    cells = table.columns[column]
    if any(isinstance(cell, dict) for cell in cells):
        raise InputError(f"{table.name}: {column} holds objects, not labels")
    if any(isinstance(cell, list | tuple) for cell in cells):
        return _from_lists(table, column, task)
    if task == "regression":
        return _regression(table, [])
    texts = table.texts(column)
    distinct = set(texts) - {""}
    if task == "multi-label" or (task is None and distinct and all(map(WRITTEN_LIST.fullmatch, distinct))):
        return "multi-label", [_label_set(part.strip(" []'\"") for part in SEPARATOR.split(text)) for text in texts], []
    notes = []
    numbers = _numbers(distinct) if task is None else []
    has_fractions = not all(number.is_integer() for number in numbers)
    if has_fractions and len(distinct) > min(MOST_NUMERIC_CLASSES, len(texts) / 2):
        return _regression(table, [f"{column} holds numbers, so the task is regression; see --task."])
    if has_fractions or len(numbers) > MOST_UNREMARKED_CLASSES:
        notes.append(f"The numbers in {column} were taken as classes; otherwise pass --task regression.")
    elif task is None and any(part.strip() in distinct for text in distinct for part in SEPARATOR.split(text)[1:]):
        notes.append(f"Each cell of {column} was taken as one class; otherwise pass --task multi-label.")
    return "classes", [text or None for text in texts], notes


def _numbers(texts: set[str]) -> list[float]:
    """Empty unless every text is a number or marks a missing one."""
    numbers = [as_number(text.replace(",", ".")) for text in map(numeral, texts) if text]
    return [] if None in numbers else [number for number in numbers if number is not None]


def _from_columns(table: Table, task: Task | None) -> Labelling:
    if task == "classes":
        raise InputError("classes come from one label column; several make a multi-label or regression task")
    values = {text.lower() for column in table.columns for text in table.texts(column)} - {""}
    if task == "regression" or (task is None and not values <= FLAGS.keys()):
        return _regression(table, [])
    flags = {column: table.flags(column) for column in table.columns}
    rows = zip(*flags.values(), strict=True)
    return ("multi-label", [_label_set(name for name, on in zip(flags, row, strict=True) if on) for row in rows], [])


def _from_lists(table: Table, column: str, task: Task | None) -> Labelling:
    cells = table.columns[column]
    rows = [list(cell) if isinstance(cell, list | tuple) else [cell] for cell in cells]
    widths = {len(row) for row, cell in zip(rows, cells, strict=True) if cell is not None}
    values = {text_of(value).lower() for row in rows for value in row} - {""}
    has_fractions = not all(number.is_integer() for number in _numbers(values))
    if widths == {1} and task != "multi-label":
        return read_labels(Table(table.name, {column: [row[0] for row in rows]}, table.lines), task)
    if len(widths) == 1 and (task == "regression" or values <= FLAGS.keys() or has_fractions):
        [width] = widths
        spread = {str(index): [row[index % len(row)] for row in rows] for index in range(width)}
        return _from_columns(Table(table.name, spread, table.lines), task)
    if task not in (None, "multi-label"):
        raise InputError(f"{table.name}: {column} holds lists of labels, which make a multi-label task")
    return "multi-label", [None if row == [None] else _label_set(row) for row in rows], []


def _regression(table: Table, notes: list[str]) -> Labelling:
    rows: Any = zip(*map(table.numbers, table.columns), strict=True)
    return "regression", [None if None in row else row for row in rows], notes


def _label_set(names: Any) -> tuple[str, ...]:
    return tuple(sorted({text_of(name) for name in names} - {""}))
