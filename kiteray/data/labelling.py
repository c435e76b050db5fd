"""Inferring the kind of task from a table's label columns, and reading the labels for it."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from kiteray.errors import InputError
from kiteray.tables import MINUS_ONE, Table, all_numbers
from kiteray.tasks import CLASSIFICATION, MULTI_LABEL, REGRESSION, TASKS
from kiteray.tasks.base import Label, Task
from kiteray.tasks.multi_label import SEPARATOR

MOST_NUMERIC_CLASSES = 50
MOST_UNREMARKED_CLASSES = 20
WRITTEN_LIST = re.compile(r"""\[(['"].*['"])?\]""")  # as pandas writes a list into a cell


def read_labels(table: Table, task_name: str | None) -> tuple[Task, Sequence[Label | None], list[str]]:
    """Return the task, each row's label (None where it has none), and notes on what was inferred."""
    table = table.with_columns({column: list(map(_unpacked, cells)) for column, cells in table.columns.items()})
    for column, cells in table.columns.items():
        if any(isinstance(cell, dict) for cell in cells):
            raise InputError(
                f"{table.name}: {column} holds objects, not labels; boxes are read from COCO, VOC and YOLO files"
            )
    task, notes = (TASKS[task_name], []) if task_name else _infer_task(table.unwrapped())
    return task, task.read_labels(table), notes


def uncertainty_warnings(table: Table) -> list[str]:
    """A warning if columns of flags use −1 beside 0 or empty cells, where it is likely to mean "uncertain"."""
    if len(table.columns) < 2 or not all(map(table.holds_flags, table.columns)):
        return []
    texts = [text for column in table.columns for text in table.texts(column)]
    count = sum(map(texts.count, MINUS_ONE))
    if not count or {"", "0", "0.0"}.isdisjoint(texts):
        return []
    return [f"{table.name} has {count:,} flags of -1, which may mean uncertain. They count as no, as empty cells do."]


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


def _infer_task(table: Table) -> tuple[Task, list[str]]:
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
    numbers = all_numbers(distinct)
    has_fractions = not all(number.is_integer() for number in numbers)
    if has_fractions and len(distinct) > min(MOST_NUMERIC_CLASSES, table.rows / 2):
        return REGRESSION, [f"{column} holds numbers, so the task is regression; see --task."]
    if has_fractions or len(numbers) > MOST_UNREMARKED_CLASSES:
        return CLASSIFICATION, [f"The numbers in {column} were taken as classes; otherwise pass --task regression."]
    if _seems_to_hold_tags(distinct):
        return CLASSIFICATION, [f"Each cell of {column} was taken as one class; otherwise pass --task multi-label."]
    return CLASSIFICATION, []
