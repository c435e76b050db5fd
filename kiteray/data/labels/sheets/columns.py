"""Which columns of a table hold the images, labels, splits and groups."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from kiteray.data.images.decode import has_image_suffix
from kiteray.data.labels.groups.origins import is_plainly_origin, level_of, read_origins
from kiteray.data.labels.sheets.labelling import is_one_hot, without_uncertain
from kiteray.data.labels.sheets.rows import label_rows
from kiteray.data.listing import Entry, Listing, Reader, split_name
from kiteray.data.sources.folder_names import words_in
from kiteray.data.sources.folders import spread
from kiteray.errors import InputError, abbreviate
from kiteray.settings import TargetSettings
from kiteray.tables import FLAGS, UNNAMED, Table, all_numbers, plain_name, text_of
from kiteray.tasks.multi_label.flags import marks_uncertainty

IMAGE_NAMES = ("image", "img", "file_name", "file", "path", "file_path", "image_path", "img_path", "image_name")
ID_NAMES = ("id", "image_id", "id_code")
LABEL_NAMES = ("label", "labels", "class", "class_name", "category", "target")
OTHER_LABEL_NAMES = (
    *("class_id", "category_id", "label_id", "label_name", "classes", "tags", "choice"),
    *("diagnosis", "dx", "diagnostic", "finding", "finding_labels", "species", "breed"),
)
SPLIT_NAMES = ("split", "subset", "set", "partition", "data_set")
SPLIT_FLAGS = {"istrain": "train", "istraining": "train", "isvalid": "val", "isval": "val", "istest": "test"}
ORIGIN_WORDS = frozenset("patient subject case study series exam video session slide site id uid".split())  # noqa: SIM905
FILE_PROPERTY = re.compile(r"(image|img|file)?(width|height|size|bytes|channels|format|mode|ext|extension)|w|h")
NUMBERED_SPLITS = {"0": "train", "1": "val", "2": "test"}  # CelebA's partition
MOST_CHOICES = 12
DENSE_COLUMNS = {
    "detection": ("xmin", "x1", "bbox", "bbox_x", "bbox_x1", "boxes", "x_center"),
    "segmentation": ("encoded_pixels", "rle", "rle_mask", "segmentation"),
}


def choose_image_column(table: Table, settings: TargetSettings, exists: Callable[[str], bool] | None = None) -> str:
    """The name of the column that holds the images. `table` need only hold the first rows.

    Where no column has paths, `exists` tells which ids are those of images.
    """
    if settings.image_column:
        return table.named(settings.image_column)
    by_content = [column for column, cells in table.columns.items() if any(map(_is_image, cells[:100]))]
    by_name = table.matching(IMAGE_NAMES)
    stored = [column for column in by_content if not any(isinstance(cell, str) for cell in table.columns[column])]
    for candidates in (by_content, stored, [column for column in by_content if column in by_name]):
        if len(candidates) == 1:
            return candidates[0]
    by_name = by_name or table.matching(ID_NAMES)
    if exists and not by_content:
        found = {name: sum(map(exists, set(map(text_of, spread(cells, 500))))) for name, cells in table.columns.items()}
        best = [column for column, count in found.items() if count and count == max(found.values())]
        by_name = [column for column in by_name if 2 * found[column] > max(found.values())] or best or by_name
        by_name = [column for column in by_name if column in best] or by_name
    if not by_content and len(by_name) == 1:
        return by_name[0]
    raise _ambiguous_column(table, "image", by_content or list(table.columns))


def choose_other_columns(
    table: Table, image: str, settings: TargetSettings
) -> tuple[list[str], str | None, str | None]:
    """The names of the label columns, the split column and the group column."""
    group = _group_column(table, settings.group_column)
    labels = [table.named(name) for name in settings.label_column]
    splits = [column for column in split_columns(table) if column not in (*labels, group)]
    split = next(iter(splits), None)
    if not labels:
        masks = table.matching(DENSE_COLUMNS["segmentation"])
        spoken_for = (image, split, group, *masks, *_split_flags(table))
        rest = [column for column in table.columns if column not in spoken_for]
        if not all(level_of(name) is not None or names_origin(name) or _is_file_property(name) for name in rest):
            rest = [name for name in rest if not is_plainly_origin(name)]
        labels, are_plain = _label_columns(table, rest)
        if not are_plain and settings.needs_labels:
            raise _ambiguous_column(table, "label", labels)
        labels = labels if are_plain else []
    return labels, split, group


def _group_column(table: Table, name: str | None) -> str | None:
    if not name or (name.casefold() == "none" and not table.matching([name])):
        return None
    return table.named(name)


def split_columns(table: Table) -> list[str]:
    """The columns that name each row's split, and then those that flag it, as `is_valid` does."""
    return table.matching(SPLIT_NAMES) + _split_flags(table)


def row_splits(table: Table, column: str) -> list[str]:
    """Each row's split by one of the `split_columns`. Columns that flag splits are read together."""
    if plain_name(column) not in SPLIT_FLAGS:
        return list(map(split_name, table.texts(column)))
    flags = {SPLIT_FLAGS[plain_name(name)]: table.flags(name) for name in _split_flags(table)}
    rest = next((split for split in ("train", "test", "val") if split not in flags), "")
    return [next((split for split, own in flags.items() if own[row]), rest) for row in range(table.rows)]


def _split_flags(table: Table) -> list[str]:
    return [column for column in table.matching(SPLIT_FLAGS) if table.holds_flags(column)]


def _flag_columns(table: Table, columns: Sequence[str]) -> list[str]:
    return [
        column
        for column in columns
        if table.holds_flags(column) and not FLAGS.keys().isdisjoint(table.flag_texts(column)) and not _is_id(column)
    ]


def _label_columns(table: Table, columns: list[str]) -> tuple[list[str], bool]:
    """The columns that may hold the labels, and whether it is plain that exactly those do."""
    for names in (LABEL_NAMES, OTHER_LABEL_NAMES):
        if named := [column for column in table.matching(names) if column in columns]:
            return named, len(named) == 1
    flags = _flag_columns(table, columns)
    if len(flags) > 1:
        others = [name for name in columns if name not in flags and any(table.texts(name)) and not _is_id(name)]
        own = table.with_columns({name: table.columns[name] for name in flags})
        # Flags may be mere attributes beside the label, unless they are one-hot or graded as findings are.
        if not others or (len(flags) > len(others) and (is_one_hot(own) or marks_uncertainty(own))):
            return flags, True
    if len(columns) > 1 and all(map(UNNAMED.fullmatch, columns)):
        repeating = [column for column in columns if len(set(table.texts(column))) < table.rows]
        return (repeating or columns)[:1], True
    return columns, len(columns) == 1


def list_table(table: Table, image: str, images: Sequence[Entry], read: Reader, settings: TargetSettings) -> Listing:
    """List `images`, one for each row, with the table's labels, splits and groups."""
    label_columns, split, group = choose_other_columns(table, image, settings)
    named = table.with_columns(
        {column: table.columns[column] for column in label_columns} or {"": [None] * len(images)}
    )
    splits = row_splits(table, split) if split else None
    entries = [
        entry._replace(path=entry.path or table.where(row), split=(splits[row] if splits else None) or entry.split)
        for row, entry in enumerate(images)
    ]
    if group:
        entries = _with_groups(entries, table, group)
    if split and {entry.split for entry in entries} == NUMBERED_SPLITS.keys() and plain_name(split) == "partition":
        entries = [entry._replace(split=NUMBERED_SPLITS[entry.split or ""]) for entry in entries]

    notes: list[str] = []
    if len(label_columns) == 1 and not settings.task and table.holds_flags(label_columns[0]):
        [label] = label_columns
        named.columns[label], notes = without_uncertain(table, label, _flag_columns(table, list(table.columns)))
    listing = label_rows(named, entries, read, settings, has_boxes=dense_task(table) is not None)
    listing.notes += notes
    listing.label_columns = label_columns
    if label_columns:
        columns = f"the column{'s' if len(label_columns) > 1 else ''} {abbreviate(label_columns)}"
        listing.labels_from = f"{label_columns[0] if UNNAMED.fullmatch(columns[11:]) else columns} of {table.name}"
        others = table.columns.keys() - {image, split, group, *_split_flags(table), *label_columns}
        if not all(map(is_plainly_origin, others)) and not settings.label_column:
            listing.notes.insert(0, f"To use other labels than {columns}, pass --label-column.")
    listing.origins = read_origins(table, {entry.locator: row for row, entry in enumerate(entries)}, (image, group))
    return listing


def _with_groups(entries: Sequence[Entry], table: Table, column: str) -> list[Entry]:
    """Give the entries the groups in a column that the user named. A held-out split may lack them altogether."""
    groups = table.texts(column)
    grouped = {entry.split for entry, group in zip(entries, groups, strict=True) if group}
    for row, (entry, group) in enumerate(zip(entries, groups, strict=True)):
        if not group and (entry.split in grouped or entry.split not in ("val", "test")):
            raise InputError(f"{table.where(row)}: {column} is empty, and every image needs a group")
    return [entry._replace(group=group or None) for entry, group in zip(entries, groups, strict=True)]


def names_origin(column: str) -> bool:
    """Whether a column's name says that it holds groups or ids, and not classes."""
    words = set(words_in(column))
    is_label = not words.isdisjoint((*LABEL_NAMES, *OTHER_LABEL_NAMES))
    return not is_label and (not ORIGIN_WORDS.isdisjoint(words) or is_plainly_origin(column))


def _is_id(column: str) -> bool:
    is_marked = (
        not {"id", "uid"}.isdisjoint(words_in(column)) or is_plainly_origin(column) or plain_name(column) == "subject"
    )
    return is_marked and names_origin(column)


def _is_file_property(column: str) -> bool:
    return FILE_PROPERTY.fullmatch(plain_name(column)) is not None


def could_label(table: Table, column: str) -> bool:
    """Whether a column holds values that repeat, or measurements, and is not about the files or their origin."""
    if names_origin(column) or _is_file_property(column):
        return False
    texts = list(filter(None, table.texts(column)))
    distinct = set(texts)
    has_fractions = not all(number.is_integer() for number in all_numbers(distinct))
    return len(distinct) > 1 and (4 * len(distinct) <= 3 * len(texts) or has_fractions)


def label_choices(table: Table, columns: Sequence[str]) -> list[tuple[str, tuple[str, ...]]]:
    """The ways to take labels from these columns: a phrase for each, and the options that choose it."""
    choices: list[tuple[str, tuple[str, ...]]] = []
    columns = [column for column in columns if not _is_id(column)] or columns
    flags = _flag_columns(table, columns)
    if len(flags) > 1:
        options = tuple(word for column in flags for word in ("--label-column", column))
        choices.append((f"the flags {abbreviate(flags, 3)}", options))
    for column in sorted(columns, key=flags.__contains__):
        distinct = set(table.texts(column)) - {""}
        if 1 < len(distinct) <= max(2, table.rows / 2):
            choices.append((column, ("--label-column", column)))
        elif len(distinct) > 1 and all_numbers(distinct) and not names_origin(column):
            choices.append((column, ("--label-column", column, "--task", "regression")))
    return (choices or [(column, ("--label-column", column)) for column in columns])[:MOST_CHOICES]


def dense_task(table: Table) -> str | None:
    """`detection` or `segmentation`, if a table has columns for boxes or for masks."""
    return next((task for task, names in DENSE_COLUMNS.items() if table.matching(names)), None)


def _is_image(cell: Any) -> bool:
    if isinstance(cell, dict):
        return "bytes" in cell or "path" in cell
    if isinstance(cell, bytes) or hasattr(cell, "getbands") or getattr(cell, "ndim", 0) > 1:
        return True
    return has_image_suffix(text_of(cell))


class AmbiguousLabels(InputError):
    """Several columns of a table may hold its labels."""

    def __init__(self, message: str, columns: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.columns = columns


def _ambiguous_column(table: Table, role: str, candidates: Sequence[str]) -> InputError:
    if not candidates:
        return InputError(f"{table.name} has no column of {role}s; its columns are {abbreviate(table.columns, 12)}")
    message = f"{table.name}: name the {role}s' column with --{role}-column: {abbreviate(candidates, 12)}"
    return AmbiguousLabels(message, candidates) if role == "label" else InputError(message)
