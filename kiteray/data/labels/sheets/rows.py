"""Labelling the rows of a table, of which one image may have several."""

from collections.abc import Sequence
from typing import Any

from kiteray.data.labels.sheets.labelling import read_labels
from kiteray.data.listing import Entry, Listing, Reader
from kiteray.errors import InputError
from kiteray.settings import TargetSettings
from kiteray.tables import Table
from kiteray.tasks import MULTI_LABEL, REGRESSION
from kiteray.tasks.multi_label.task import joined_tags

MOST_CONFLICTING = 0.05
"""Up to this share of images, rows that disagree are taken for mistakes and not for tags."""


def label_rows(
    table: Table, entries: Sequence[Entry], read: Reader, settings: TargetSettings, has_boxes: bool
) -> Listing:
    """Give each row's entry its label from `table`, which holds only label columns, and merge an image's rows."""
    task, labels, notes = read_labels(table, settings)
    listing = Listing([], read, task, notes)
    rows_of: dict[Any, list[int]] = {}
    for row, (entry, label) in enumerate(zip(entries, labels, strict=True)):
        is_merged = label is not None and entry.locator != ""
        rows_of.setdefault((entry.locator, entry.split) if is_merged else row, []).append(row)
    differing = [rows for rows in rows_of.values() if len(rows) > 1 and len({labels[row] for row in rows}) > 1]
    if len(rows_of) < len(entries):
        listing.notes.append(f"{table.name} has several rows for some images; each image counts once.")

    are_tags = has_boxes or not task.has_classes or len(differing) > max(1, MOST_CONFLICTING * len(rows_of))
    if differing and are_tags:
        first = differing[0]
        example = f"{table.where(first[1])}: {entries[first[0]].path} has several rows, with different labels"
        if task is REGRESSION:
            listing.warnings.append(f"{example}. A sample uses one of them.")
        elif settings.task and task.has_classes:
            raise InputError(f"{example}; keep one row for each image, or pass --task multi-label")
        else:
            listing.task = MULTI_LABEL
            listing.notes[-1] = f"{table.name} has several rows for an image, whose labels were joined as its tags."
            if task.has_classes:
                names: list[Any] = [task.names_in(label) if label is not None else None for label in labels]
            else:
                names = _whole_tags(table, labels)
            for rows in rows_of.values():
                tags = None if names[rows[0]] is None else joined_tags([names[row] for row in rows])
                listing.entries.append(entries[rows[0]]._replace(label=tags))
            return listing
    kept = sorted(row for rows in rows_of.values() for row in {labels[row]: row for row in reversed(rows)}.values())
    listing.entries = [entries[row]._replace(label=labels[row]) for row in kept]
    return listing


def _whole_tags(table: Table, labels: Sequence[Any]) -> list[Any]:
    """Each row's tags. Where rows part an image's tags, spaces do not: `traffic light` is one."""
    [column, *more] = table.columns
    if more or table.lists():
        return list(labels)
    return [
        (text,) if label and set(label) == set(text.split()) else label
        for text, label in zip(table.texts(column), labels, strict=True)
    ]
