"""Which columns of a table hold the images, labels, splits and groups."""

from collections.abc import Sequence
from typing import Any

from kiteray.data.decode import has_image_suffix
from kiteray.data.labelling import read_labels
from kiteray.data.listing import Entry, Listing, Reader, split_name
from kiteray.errors import InputError, abbreviate
from kiteray.settings import TargetSettings
from kiteray.tables import Table, text_of

IMAGE_NAMES = ("image", "img", "file_name", "file", "path", "file_path", "image_path", "img_path", "image_name")
ID_NAMES = ("id", "image_id", "id_code")
LABEL_NAMES = ("label", "labels", "class", "class_name", "category", "target")
SPLIT_NAMES = ("split", "subset", "set", "partition")


def choose_image_column(table: Table, settings: TargetSettings) -> str:
    """The name of the column that holds the images. `table` need only hold the first rows."""
    if settings.image_column:
        return table.named(settings.image_column)
    if headings := [column for column in table.columns if has_image_suffix(column)]:
        raise InputError(f"{table.name} starts with {headings[0]!r}: add a header row, such as path,label")
    by_content = [column for column, cells in table.columns.items() if any(map(_is_image, cells[:100]))]
    by_name = table.matching(IMAGE_NAMES)
    stored = [column for column in by_content if not any(isinstance(cell, str) for cell in table.columns[column])]
    for candidates in (by_content, stored, [column for column in by_content if column in by_name]):
        if len(candidates) == 1:
            return candidates[0]
    if not by_content and len(by_name := by_name or table.matching(ID_NAMES)) == 1:
        return by_name[0]
    raise _ambiguous_column(table, "image", by_content or list(table.columns))


def choose_other_columns(
    table: Table, image: str, settings: TargetSettings
) -> tuple[list[str], str | None, str | None]:
    """The names of the label columns, the split column and the group column."""
    group = table.named(settings.group_column) if settings.group_column else None
    labels = [table.named(name) for name in settings.label_column]
    split = next((column for column in table.matching(SPLIT_NAMES) if column not in (*labels, group)), None)
    if not labels:
        rest = [column for column in table.columns if column not in (image, split, group)]
        labels = [column for column in table.matching(LABEL_NAMES) if column in rest] or rest
        if len(labels) != 1 and settings.needs_labels:
            raise _ambiguous_column(table, "label", labels)
        labels = labels if len(labels) == 1 else []
    return labels, split, group


def list_table(table: Table, image: str, images: Sequence[Entry], read: Reader, settings: TargetSettings) -> Listing:
    """List `images`, one for each row, with the table's labels, splits and groups."""
    label_columns, split, group = choose_other_columns(table, image, settings)
    named = {column: table.columns[column] for column in label_columns}
    task, labels, notes = read_labels(
        Table(table.name, named or {"": [None] * len(images)}, table.lines), settings.task
    )

    if len(table.columns.keys() - {image, split, group}) > len(label_columns) > 0:
        notes.insert(0, f"The labels come from the column {abbreviate(label_columns)}; see --label-column.")
    entries = []
    for row, (entry, label) in enumerate(zip(images, labels, strict=True)):
        own_split = split_name(text_of(table.columns[split][row])) if split else None
        own_group = text_of(table.columns[group][row]) if group else None
        if own_group == "":
            raise InputError(f"{table.where(row)}: {group} is empty, and every image needs a group")
        path = entry.path or table.where(row)
        entries.append(entry._replace(path=path, label=label, split=own_split or entry.split, group=own_group))
    return Listing(entries, read, task, notes, label_columns=label_columns)


def _is_image(cell: Any) -> bool:
    if isinstance(cell, dict):
        return "bytes" in cell or "path" in cell
    if isinstance(cell, bytes) or hasattr(cell, "getbands") or getattr(cell, "ndim", 0) > 1:
        return True
    return has_image_suffix(text_of(cell))


def _ambiguous_column(table: Table, role: str, candidates: Sequence[str]) -> InputError:
    if not candidates:
        return InputError(f"{table.name} has no column of {role}s; its columns are {abbreviate(table.columns, 12)}")
    return InputError(f"{table.name}: name the {role}s' column with --{role}-column: {abbreviate(candidates, 12)}")
