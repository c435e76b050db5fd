"""Writing predictions as they come, a batch at a time, as CSV, JSON or Parquet."""

import io
import json
import os
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from kiteray.batches import batched
from kiteray.results.predictions import PREDICTIONS_FORMAT, SkippedFile
from kiteray.store.location import Location
from kiteray.store.outputs import FORMULA_START
from kiteray.text import escape_controls

BATCHES_IN_ROW_GROUP = 256


def save_predictions(
    batches: Iterable[pa.RecordBatch], skipped: Sequence[SkippedFile], path: str | os.PathLike[str]
) -> None:
    """Write one or more batches, whole or not at all. `skipped` is read after the last of them."""
    suffix = Path(path).suffix.lower()
    with Location.of(path).writing() as file:
        if suffix == ".parquet":
            _write_parquet(batches, file)
            return
        with io.TextIOWrapper(file, encoding="utf-8", newline="") as text:
            if suffix == ".json":
                _write_json(batches, skipped, text)
            else:
                write_csv(batches, text)


def write_csv(batches: Iterable[pa.RecordBatch], stream: TextIO) -> None:
    """Write batches as CSV, with the items of a list parted by semicolons."""
    is_terminal = stream.isatty()
    for number, batch in enumerate(batches):
        rows = chain([] if number else [batch.column_names], map(dict.values, batch.to_pylist()))
        for line in (",".join(_quoted(_cell(value)) for value in row) for row in rows):
            print(escape_controls(line) if is_terminal else line, file=stream)
        stream.flush()


def _quoted(cell: str) -> str:
    """Quote a cell that needs it. Python 3.11's `csv` would let a carriage return begin a new row."""
    return '"' + cell.replace('"', '""') + '"' if re.search(r'[,"\r\n]', cell) else cell


def _cell(value: Any) -> str:
    if isinstance(value, list):  # in some countries a spreadsheet makes a cell of each item
        return ";".join(map(_cell, value))
    return re.sub(FORMULA_START, "'", value) if isinstance(value, str) else "" if value is None else str(value)


def _write_json(batches: Iterable[pa.RecordBatch], skipped: Sequence[SkippedFile], stream: TextIO) -> None:
    def write_list(rows: Iterable[dict[str, Any]]) -> None:
        for number, row in enumerate(rows):
            stream.write(f"{',' if number else ''}\n  {json.dumps(row, ensure_ascii=False)}")

    stream.write(f'{{"format": {PREDICTIONS_FORMAT}, "predictions": [')
    write_list(row for batch in batches for row in batch.to_pylist())
    stream.write('\n], "skipped": [')
    write_list(each.model_dump() for each in skipped)
    stream.write("\n]}\n")


def _write_parquet(batches: Iterable[pa.RecordBatch], file: pa.NativeFile) -> None:
    tables = map(pa.Table.from_batches, batched(batches, BATCHES_IN_ROW_GROUP))
    first = next(tables)
    schema = first.schema.with_metadata({"kiteray": json.dumps({"format": PREDICTIONS_FORMAT})})
    with pq.ParquetWriter(file, schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
