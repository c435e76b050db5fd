"""Inferring the kind of task from a table's label columns, and reading the labels for it."""

import re
from collections.abc import Sequence

from kiteray.errors import InputError
from kiteray.tables import FLAGS, Table, all_numbers
from kiteray.tasks import CLASSIFICATION, MULTI_LABEL, REGRESSION, TASKS
from kiteray.tasks.base import Label, Task
from kiteray.tasks.multi_label import SEPARATOR

MOST_NUMERIC_CLASSES = 50
MOST_UNREMARKED_CLASSES = 20
WRITTEN_LIST = re.compile(r"""\[(['"].*['"])?\]""")  # as pandas writes a list into a cell


def read_labels(table: Table, task_name: str | None) -> tuple[Task, Sequence[Label | None], list[str]]:
    """Return the task, each row's label (None where it has none), and notes on what was inferred."""
    for column, cells in table.columns.items():
        if any(isinstance(cell, dict) for cell in cells):
            raise InputError(f"{table.name}: {column} holds objects, not labels")
    task, notes = (TASKS[task_name], []) if task_name else _infer_task(table.unwrapped())
    return task, task.read_labels(table), notes


def _infer_task(table: Table) -> tuple[Task, list[str]]:
    [column, *more] = table.columns
    if several := (table if more else table.spread()):
        values = {text.lower() for column in several.columns for text in several.texts(column)} - {""}
        return MULTI_LABEL if values <= FLAGS.keys() else REGRESSION, []
    distinct = set(table.texts(column)) - {""}
    if table.lists() or (distinct and all(map(WRITTEN_LIST.fullmatch, distinct))):
        return MULTI_LABEL, []
    numbers = all_numbers(distinct)
    has_fractions = not all(number.is_integer() for number in numbers)
    if has_fractions and len(distinct) > min(MOST_NUMERIC_CLASSES, table.rows / 2):
        return REGRESSION, [f"{column} holds numbers, so the task is regression; see --task."]
    if has_fractions or len(numbers) > MOST_UNREMARKED_CLASSES:
        return CLASSIFICATION, [f"The numbers in {column} were taken as classes; otherwise pass --task regression."]
    if any(part.strip() in distinct for text in distinct for part in SEPARATOR.split(text)[1:]):
        return CLASSIFICATION, [f"Each cell of {column} was taken as one class; otherwise pass --task multi-label."]
    return CLASSIFICATION, []
