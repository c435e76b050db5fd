"""Label sheets in any of their formats, joined to the images that they name."""

import gzip
import io
import posixpath
import re
import zipfile
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from kiteray.data.images.decode import has_image_suffix
from kiteray.data.labels.sheets.columns import (
    ID_NAMES,
    IMAGE_NAMES,
    LABEL_NAMES,
    OTHER_LABEL_NAMES,
    choose_image_column,
    could_label,
    names_origin,
    row_splits,
    split_columns,
)
from kiteray.data.labels.sheets.json_sheets import parse_document
from kiteray.data.labels.sheets.lists import parse_list
from kiteray.data.limits import MAX_FILE_BYTES
from kiteray.data.listing import Entry, readable_name
from kiteray.data.sources.archives import DAMAGE
from kiteray.data.sources.folder_names import only_split_in
from kiteray.data.sources.folders import in_clutter, stem_of
from kiteray.data.sources.image_index import ImageIndex
from kiteray.errors import InputError
from kiteray.settings import TargetSettings
from kiteray.tables import JSON_SUFFIXES, TEXT_SUFFIXES, Table, decode_text, parse_table, plain_name, text_of

SHEET_SUFFIXES = (*TEXT_SUFFIXES, ".lst", ".xlsx", ".parquet")
PACKED = re.compile(r"(?<=\.(?:csv|tsv|txt))\.(?:zip|gz)$|(?<=\.json)\.(?:zip|gz)$", re.I)
LABEL_FILE = re.compile(r"label|ground.?truth|annotation|class|^train(ing)?$", re.I)
FOLDER_IMAGES = "image in the folder"
HEADINGS = frozenset(map(plain_name, (*IMAGE_NAMES, *ID_NAMES)))


@dataclass
class Sheet:
    """A table whose rows are joined to images."""

    path: str
    table: Table
    image_column: str
    matches: list[list[str]]
    """The files that each row may mean."""
    split: str | None = None
    """The split that the sheet's name or folder gives."""
    folder_column: str | None = None
    """The column that names the images' folders, in a sheet that was written with a row for each folder."""

    @cached_property
    def rows_by_file(self) -> dict[str, int]:
        return {files[0]: row for row, files in enumerate(self.matches) if len(files) == 1}

    def entries(self) -> list[Entry]:
        """An unlabelled entry for each row. One whose image was not found keeps the name that the row gives."""
        cells = self.table.columns[self.image_column]
        return [
            Entry(readable_name(files[0]), None, files[0]) if len(files) == 1 else file_entry(cell)
            for cell, files in zip(cells, self.matches, strict=True)
        ]

    def columns_like(self, labels: Mapping[str, Hashable]) -> list[str]:
        """The columns that sort the images as `labels` does."""

        def by_file(texts: Sequence[str]) -> dict[str, str]:
            return {file: texts[row] for file, row in self.rows_by_file.items()}

        return [column for column in self.table.columns if same_classes(by_file(self.table.texts(column)), labels)]

    def require_no_namesakes(self) -> None:
        for row, files in enumerate(self.matches):
            if len(files) > 1:
                raise InputError(
                    f"{self.table.where(row)}: {self.table.columns[self.image_column][row]} could be {files[0]} or "
                    f"{files[1]}; write the folders in the sheet, or give the right one as --image-root"
                )


def same_classes(first: Mapping[str, Hashable], second: Mapping[str, Hashable]) -> bool:
    """Whether two labellings sort the images that both cover in the same way, whatever they call the classes."""
    pairs = {(label, second[file]) for file, label in first.items() if file in second}
    return 0 < len(pairs) == len({label for label, _ in pairs}) == len({label for _, label in pairs})


def parse_sheet(name: str, data: bytes, index: ImageIndex) -> Table:
    """Read a sheet, which may lack a header. `index` is asked only about names that have no extension."""

    def is_record(first: Sequence[str], second: Sequence[str]) -> bool:
        if any(map(has_image_suffix, (*first, *second))):
            return any(map(has_image_suffix, first))
        are_folders = bool(second) and all(index.in_folder(row[0]) for row in (first, second))
        return plain_name(first[0]) not in HEADINGS and (index.holds(first[0]) or are_folders)

    name = unpacked_name(name)
    if name.lower().endswith(".xlsx"):
        _check_expansion(name, data)
    table = None
    if name.lower().endswith(".json"):
        table = parse_document(name, decode_text(name, data))
    elif not name.lower().endswith((*JSON_SUFFIXES, ".xlsx", ".parquet")):
        table = parse_list(name, decode_text(name, data), index.holds)
    return table or parse_table(name, data, is_record)


def unpacked_name(path: str) -> str:
    """A sheet's path without the `.zip` or `.gz` of a compressed one."""
    return PACKED.sub("", path)


def unpack(path: str, data: bytes) -> bytes:
    """A sheet's content, expanded if its name says that it is compressed."""
    if not PACKED.search(path):
        return data
    try:
        if path.lower().endswith(".gz"):
            content = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_FILE_BYTES + 1)
        else:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                [member] = (each for each in archive.infolist() if not (each.is_dir() or in_clutter(each.filename)))
                content = archive.open(member).read(MAX_FILE_BYTES + 1)
    except (*DAMAGE, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged or locked, or does not hold exactly one file; unpack it") from error
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} expands past the limit of {MAX_FILE_BYTES:,} bytes")
    return content


def _check_expansion(name: str, workbook: bytes) -> None:
    with suppress(*DAMAGE, ValueError), zipfile.ZipFile(io.BytesIO(workbook)) as archive:
        if sum(member.file_size for member in archive.infolist()) <= MAX_FILE_BYTES:
            return
    raise InputError(f"{name} is damaged, or expands past the limit of {MAX_FILE_BYTES:,} bytes; save it as CSV")


def join_sheet(path: str, table: Table, index: ImageIndex, settings: TargetSettings) -> Sheet:
    """Join a table to the images. `path` is its place among them, or its name alone if it lies elsewhere."""
    column = choose_image_column(table, settings, index.holds)
    split = only_split_in(posixpath.basename(path)) or index.split_of(path)
    splits = [split] * table.rows
    for heading in split_columns(table)[:1]:
        splits = [own or split for own in row_splits(table, heading)]
    names = [file_entry(cell).locator for cell in table.columns[column]]

    def cells(row: int) -> set[str]:
        return {text_of(own[row]) for heading, own in table.columns.items() if heading != column}

    return Sheet(path, table, column, index.join(names, posixpath.dirname(path), splits, cells), split)


def join_by_folder(path: str, table: Table, index: ImageIndex) -> Sheet | None:
    """Give each image the row that names its folder, if a column names a different folder in each row."""
    split = only_split_in(posixpath.basename(path)) or index.split_of(path)
    for column in table.columns:
        names = table.texts(column)
        if len(set(names)) < len(names):
            continue
        held = [index.in_folder(name, split) for name in names]
        if sum(map(bool, held)) < 2 or 2 * sum(map(len, held)) < _images_in(split, index):
            continue
        pairs = [(row, file) for row, files in enumerate(held) for file in files]
        columns = {name: [cells[row] for row, _ in pairs] for name, cells in table.columns.items()}
        lines = [table.lines[row] if table.lines else row + 1 for row, _ in pairs]
        spread = Table(table.name, {FOLDER_IMAGES: [file for _, file in pairs]} | columns, lines)
        return Sheet(path, spread, FOLDER_IMAGES, [[file] for _, file in pairs], split, column)
    return None


def _images_in(split: str | None, index: ImageIndex) -> int:
    return sum(index.split_of(path) == (split or "train") for path in index.paths)


def is_named_for_labels(path: str) -> bool:
    return LABEL_FILE.search(stem_of(unpacked_name(path))) is not None


def seems_to_label(table: Table) -> bool:
    """Whether a table sorts or measures things. A list of classes does not: it has one row for each."""
    names = table.matching((*LABEL_NAMES, *OTHER_LABEL_NAMES, "name"))
    lists_classes = bool(names) and not all(could_label(table, column) for column in names)
    if lists_classes and not any(names_origin(name) and plain_name(name) != "id" for name in table.columns):
        return False
    return len(table.columns) > 1 and any(could_label(table, column) for column in table.columns)


def file_entry(cell: object, folder: str = "") -> Entry:
    """An unlabelled entry for the path in a table's cell."""
    path = cell.get("path") if isinstance(cell, dict) else cell
    written = (text_of(path) if isinstance(path, int | float) else str(path or "")).strip().replace("\\", "/")
    locator = posixpath.normpath(posixpath.join(folder, written)) if written and "://" not in written else written
    return Entry(readable_name(locator), None, locator)
