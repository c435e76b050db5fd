"""Parquet files that hold images, one or many shards, with Hugging Face's class names."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kiteray.data.formats.manifests import image_reader
from kiteray.data.labels.groups.origins import origin_columns
from kiteray.data.labels.sheets.columns import choose_image_column, choose_other_columns, list_table, split_columns
from kiteray.data.labels.sheets.reader import file_entry
from kiteray.data.listing import Entry, Listing, Unreadable
from kiteray.data.sources.folder_names import split_in_name
from kiteray.errors import InputError, one_line
from kiteray.keys import digest
from kiteray.settings import TargetSettings
from kiteray.store.location import Location
from kiteray.tables import Table, all_numbers
from kiteray.tasks import CLASSIFICATION

BATCH_ROWS = 64


def list_parquet(root: Location, shards: Sequence[str], settings: TargetSettings) -> Listing:
    """List the shards at these paths under `root`. Their names give the split where no column does."""
    with _opened(root / shards[0]) as first:
        head = next(first.iter_batches(8), None)
    if head is None:
        raise InputError(f"{root / shards[0]} has no rows")
    name = shards[0] if len(shards) == 1 else str(root)
    first_rows = Table(name, {key: cells for key, cells in head.to_pydict().items() if not key.startswith("__")})
    image = choose_image_column(first_rows, settings)
    labels, _, group = choose_other_columns(first_rows, image, settings)
    needed = [*labels, *split_columns(first_rows)]
    optional = [column for column in (group, *origin_columns(first_rows)) if column and column != image]
    table = Table(name, {column: [] for column in (*needed, *optional)})
    images = []
    for shard in shards:
        with _opened(root / shard) as file:
            if missing := {image, *needed} - set(file.schema_arrow.names):
                raise InputError(f"{root / shard} lacks the column {missing.pop()!r} that {shards[0]} has")
            class_names = _class_names(file.schema_arrow)
            found = file.read([column for column in table.columns if column in file.schema_arrow.names]).to_pydict()
            for column, cells in table.columns.items():
                own = found.get(column, [None] * file.metadata.num_rows)
                cells += [_with_class_names(cell, class_names.get(column)) for cell in own]
            shard_split = split_in_name(shard) if len(shards) > 1 else None
            images += [entry._replace(split=shard_split) for entry in _entries(file, shard, image)]

    read_files = image_reader(root, settings)

    def read(locators: Sequence[Any]) -> Iterator[tuple[Any, bytes | Unreadable]]:
        rows: dict[str, dict[int, Any]] = {}
        on_disk: dict[str, list[Any]] = {}
        for locator in locators:
            rows.setdefault(locator[0], {})[locator[1]] = locator
        for shard, wanted in rows.items():
            with _opened(root / shard) as file:
                for row, cell in _cells(file, image, sorted(wanted)):
                    if isinstance(data := _bytes_in(cell), bytes):
                        yield wanted[row], data
                    else:
                        on_disk.setdefault(file_entry(cell).locator, []).append(wanted[row])
        for path, content in read_files(list(on_disk)):
            yield from ((locator, content) for locator in on_disk[path])

    table.columns |= {column: [] for column in first_rows.columns if column not in table.columns}  # named, but not read
    # Classes that the file names are classes even if their names are numbers.
    are_named = len(labels) == 1 and labels[0] in class_names and all_numbers(set(table.texts(labels[0])))
    task = settings.task or (CLASSIFICATION.name if are_named else None)
    return list_table(
        table, image, images, read, settings.model_copy(update={"label_column": tuple(labels), "task": task})
    )


def _with_class_names(value: Any, names: list[str] | None) -> Any:
    if names is None or value is None:
        return value
    if isinstance(value, list):
        return [_with_class_names(item, names) for item in value]
    return names[value] if isinstance(value, int) and 0 <= value < len(names) else None


@contextmanager
def _opened(location: Location) -> Iterator[pq.ParquetFile]:
    try:
        with location.open() as file:
            yield pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{location} is damaged, or not Parquet ({one_line(error)})") from error


def _entries(file: pq.ParquetFile, shard: str, image: str) -> Iterator[Entry]:
    kind = file.schema_arrow.field(image).type
    paths: list[Any] = [None] * file.metadata.num_rows
    if pa.types.is_struct(kind) and "path" in kind.names:
        paths = file.read([f"{image}.path"]).flatten().column(0).to_pylist()
    elif kind in (pa.string(), pa.large_string()):
        paths = file.read([image]).column(0).to_pylist()
    nameless = [row for row, path in enumerate(paths) if not path]
    keys = {row: digest(data) for row, cell in _cells(file, image, nameless) if (data := _bytes_in(cell))}
    for row, path in enumerate(paths):
        yield Entry(file_entry(path).path or f"{shard}:{row}", None, (shard, row), content_key=keys.get(row))


def _cells(file: pq.ParquetFile, column: str, rows: Sequence[int]) -> Iterator[tuple[int, Any]]:
    """The cells of these ascending rows, streamed from only the row groups that hold one."""
    wanted, end = np.array(rows, dtype=int), 0
    for group in range(file.num_row_groups):
        start, end = end, end + file.metadata.row_group(group).num_rows
        pending = wanted[np.searchsorted(wanted, start) : np.searchsorted(wanted, end)]
        batches = file.iter_batches(BATCH_ROWS, [group], [column], use_threads=False)
        while pending.size:
            cells = next(batches).column(0)
            here, pending = np.split(pending, [np.searchsorted(pending, start + len(cells))])
            yield from ((row, cells[row - start].as_py()) for row in here.tolist())
            start += len(cells)


def _bytes_in(cell: Any) -> bytes | None:
    data = cell.get("bytes") if isinstance(cell, dict) else cell
    return data if isinstance(data, bytes) else None


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    found = {}
    for column, feature in features.items():
        element = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(element, dict) and "names" in element:
            found[column] = element["names"]
    return found
