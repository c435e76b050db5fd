"""Tables as users save them: CSV, TSV, JSON Lines, Excel and Parquet. Every cell of delimited text stays text."""

import csv
import io
import json
import math
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import pyarrow as pa

from kiteray.errors import InputError, abbreviate, did_you_mean, one_line
from kiteray.global_state import ignoring_warnings
from kiteray.store.location import Location

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_SUFFIXES)
DELIMITERS = "\t;,|"
SAMPLED_ROWS = 200
MISSING_NUMBERS = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "unknown"}
USUAL_HEADINGS = set("path file filename image label class model target dataset accuracy score".split())  # noqa: SIM905
MINUS_ONE = ("-1", "-1.0", "-1,0", "-1.00", "−1")
FLAGS = {
    **dict.fromkeys(("0", "0.0", "0,0", "0.00", "false", "no", "n", *MINUS_ONE), False),
    **dict.fromkeys(("1", "1.0", "1,0", "1.00", "+1", "true", "yes", "y", "x", "✓", "✔"), True),
}
UNKNOWN_FLAGS = {"u", "unk", "uncertain", "unsure", "missing", "<na>", *MISSING_NUMBERS} - {"-"}
UNNAMED = re.compile(r"column \d+")
AMBIGUOUS_COMMA = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")

IsRecord = Callable[[Sequence[str], Sequence[str]], bool]
"""Says, given a table's first two rows, whether the first is data and not a header."""


@dataclass
class Table:
    """Columns of cells by name. `name` and `lines` let an error point at a cell."""

    name: str
    columns: dict[str, list[Any]]
    lines: Sequence[int] | None = None
    """Each row's line in the file, where it has lines."""
    files: Sequence[str] | None = None
    """Each row's file, where the table joins several."""

    @classmethod
    def joined(cls, tables: Sequence["Table"]) -> "Table":
        """The rows of several tables, with empty cells in the columns that one of them lacks."""
        if len(tables) == 1:
            return replace(tables[0])
        names = dict.fromkeys(name for table in tables for name in table.columns)
        return cls(
            abbreviate((table.name for table in tables), 3),
            {name: [cell for own in tables for cell in own.columns.get(name, [None] * own.rows)] for name in names},
            [line for table in tables for line in table.lines or range(1, table.rows + 1)],
            [table.name for table in tables for _ in range(table.rows)],
        )

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def where(self, row: int) -> str:
        name = self.files[row] if self.files else self.name
        return f"{name}, line {self.lines[row]}" if self.lines else f"{name}, row {row + 1}"

    def with_columns(self, columns: dict[str, list[Any]]) -> "Table":
        return replace(self, columns=columns)

    def matching(self, names: Iterable[str]) -> list[str]:
        """The columns with one of these names, in any case and with any word separator."""
        wanted = {plain_name(name) for name in names}
        return [column for column in self.columns if plain_name(column) in wanted]

    def named(self, name: str) -> str:
        """The column that a user means by `name`, or an `InputError` that suggests one."""
        found = [name] if name in self.columns else self.matching([name])
        if len(found) != 1:
            hint = did_you_mean(name, self.columns) or f"; its columns are {abbreviate(self.columns, 12)}"
            raise InputError(f"{self.name} has no column {name!r}{hint}")
        return found[0]

    def one_of(self, *names: str) -> str:
        """The column with the first of these names that the table has."""
        return self.named(next((name for name in names if self.matching([name])), names[0]))

    def texts(self, column: str) -> list[str]:
        return [text_of(cell) for cell in self.columns[column]]

    def holds_flags(self, column: str) -> bool:
        """Whether each cell of a column is a flag, a mark for an unknown one, or empty."""
        return all(map(_is_flag, map(_flag_text, self.columns[column])))

    def flag_texts(self, column: str) -> list[str]:
        """A column's cells as `FLAGS` and `UNKNOWN_FLAGS` spell them, or empty."""
        texts = list(map(_flag_text, self.columns[column]))
        for row, text in enumerate(texts):
            if not _is_flag(text):
                raise InputError(f"{self.where(row)}: {column} holds {text!r}, not 0, 1, -1, true, false or unknown")
        return texts

    def flags(self, column: str) -> list[bool]:
        """Whether each cell of a column says yes."""
        return [FLAGS.get(text, False) for text in self.flag_texts(column)]

    def numbers(self, column: str) -> list[float | None]:
        """The column's values, None where a cell is empty. A decimal comma counts where it is unambiguous."""
        texts = list(map(numeral, self.texts(column)))
        with_comma = [text for text in texts if "," in text]
        decimal_comma = not any("." in text for text in texts) and not all(
            AMBIGUOUS_COMMA.fullmatch(text) for text in with_comma
        )
        numbers: list[float | None] = []
        for row, text in enumerate(texts):
            number = as_number(text.replace(",", ".") if decimal_comma else text)
            if text and number is None:
                fix = "; write it with a decimal point and no separator for thousands" if "," in text else ""
                raise InputError(f"{self.where(row)}: {column} holds {text!r}, which is not a number{fix}")
            numbers.append(number)
        return numbers

    def lists(self) -> list[list[Any]] | None:
        """Each cell as a list, if the table is one column that holds lists."""
        [cells, *more] = self.columns.values()
        if more or not any(isinstance(cell, list | tuple) for cell in cells):
            return None
        return [list(cell) if isinstance(cell, list | tuple) else [cell] for cell in cells]

    def unwrapped(self) -> "Table":
        """The table with lists of one value replaced by that value, if it holds no other lists."""
        rows = self.lists()
        if not rows or any(len(row) != 1 for row in rows):
            return self
        return self.with_columns({column: [row[0] for row in rows] for column in self.columns})

    def spread(self, any_values: bool = False) -> "Table | None":
        """A table with a column for each place in `lists`, if they are equally long and hold flags or fractions."""
        rows = self.lists() or []
        widths = {len(row) for row in rows if row != [None]}
        values = {text_of(value).lower() for row in rows for value in row} - {""}
        is_numeric = values - UNKNOWN_FLAGS <= FLAGS.keys() or not all(
            number.is_integer() for number in all_numbers(values)
        )
        if len(widths) != 1 or widths == {0} or not (any_values or is_numeric):
            return None
        columns = {str(index): [row[index % len(row)] for row in rows] for index in range(widths.pop())}
        return self.with_columns(columns)

    def require_no_lists(self) -> None:
        if self.lists():
            [column] = self.columns
            raise InputError(f"{self.name}: {column} holds lists of labels, which make a multi-label task")


def text_of(cell: object) -> str:
    """A cell as trimmed text; empty for a missing value."""
    if type(cell) is str and cell.isascii():  # most cells, and a sheet may have millions
        return cell.strip()
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return unicodedata.normalize("NFC", str(cell)).strip()


def _flag_text(cell: object) -> str:
    text = text_of(cell).lower()
    return "" if text == "-" else text  # a dash is how people write an empty cell


def _is_flag(text: str) -> bool:
    return not text or text in FLAGS or text in UNKNOWN_FLAGS


def numeral(text: str) -> str:
    """A spreadsheet's number with a plain minus and no percent sign; empty where it marks a missing value."""
    return "" if text.casefold() in MISSING_NUMBERS else text.replace("−", "-").removesuffix("%").strip()


def as_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def all_numbers(texts: Iterable[str]) -> list[float]:
    """The numbers that these texts spell; empty unless each is a number or marks a missing one."""
    numbers = [as_number(text.replace(",", ".")) for text in map(numeral, texts) if text]
    return [] if None in numbers else [number for number in numbers if number is not None]


def read_table(path: str | os.PathLike[str] | Location) -> Table:
    location = Location.of(path)
    try:
        return parse_table(location.name, location.read())
    except FileNotFoundError as error:
        raise InputError(f"the table {path} does not exist") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {one_line(error)}") from error


def parse_table(name: str, data: bytes, is_record: IsRecord | None = None) -> Table:
    """Read a table by the extension of its name. Without `is_record` it must have a header."""
    if name.lower().endswith(".parquet"):
        table = _parquet(name, data)
    elif name.lower().endswith(".xlsx"):
        table = _workbook(name, data, is_record)
    elif name.lower().endswith(JSON_SUFFIXES):
        table = _json_lines(name, decode_text(name, data))
    else:
        text = decode_text(name, data)
        delimiter = max(DELIMITERS, key=lambda delimiter: _regularity(text, delimiter))
        table = _from_rows(name, list(_rows(name, text, delimiter)), is_record)
    if not table.rows:
        raise InputError(f"{name} has no rows")
    return table


def _parquet(name: str, data: bytes) -> Table:
    import pyarrow.parquet as pq

    try:
        return Table(name, pq.ParquetFile(pa.BufferReader(data)).read().to_pydict())
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{name} is damaged, or not Parquet ({one_line(error)})") from error


def _workbook(name: str, data: bytes, is_record: IsRecord | None) -> Table:
    """The longest worksheet of an Excel file."""
    import pandas as pd

    try:
        with ignoring_warnings("openpyxl"):  # it warns of styles that it does not know
            sheets = pd.read_excel(
                io.BytesIO(data), None, header=None, dtype=object, na_filter=False, engine="openpyxl"
            )
    except Exception as error:  # damaged workbooks raise nearly anything
        raise InputError(f"{name} is damaged, or not an Excel file ({one_line(error)})") from error
    title = max(sheets, key=lambda title: len(sheets[title]))
    rows = [(line, list(map(text_of, cells))) for line, cells in enumerate(sheets[title].to_numpy().tolist(), 1)]
    shown = f"{name} (worksheet {title})" if len(sheets) > 1 else name
    return _from_rows(shown, [(line, cells) for line, cells in rows if any(cells)], is_record)


def unnamed_columns(count: int) -> list[str]:
    """The names that the columns of a table with no header get."""
    return [f"column {number}" for number in range(1, count + 1)]


def decode_text(name: str, data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, line {line}: not UTF-8 text; save the file as UTF-8") from error
    if "\0" in text:
        raise InputError(f"{name} is not UTF-8 text; save the file as UTF-8")
    return text


def _json_lines(name: str, text: str) -> Table:
    records = {}
    for line, content in enumerate(io.StringIO(text, newline=None), 1):
        if content.strip():
            try:
                records[line] = json.loads(content)
            except ValueError:
                records[line] = None
            if not isinstance(records[line], dict):
                raise InputError(f"{name}, line {line}: JSON Lines needs one whole object on each line")
    keys = dict.fromkeys(key for record in records.values() for key in record)
    return Table(name, {key: [record.get(key) for record in records.values()] for key in keys}, list(records))


def _from_rows(name: str, rows: list[tuple[int, list[str]]], is_record: IsRecord | None) -> Table:
    filled = Counter(index for _, cells in rows[:SAMPLED_ROWS] for index, cell in enumerate(cells) if cell)
    usual = {index for index, count in filled.items() if 2 * count > min(len(rows), SAMPLED_ROWS)}

    def could_be_header(cells: list[str]) -> bool:
        # Titles and notes leave columns empty. Only an index column, the first, goes without a name.
        named = {index for index, cell in enumerate(cells) if cell}
        return len(named) > 1 and usual - {0} <= named and not cells[0].startswith("# ")

    candidates = [index for index, (_, cells) in enumerate(rows[:SAMPLED_ROWS]) if could_be_header(cells)]
    familiar = [index for index in candidates[:5] if len(USUAL_HEADINGS & set(map(plain_name, rows[index][1]))) > 1]
    start = next(iter(familiar + candidates), None)
    if start is None:
        raise InputError(f"{name} needs a header row that names two or more columns, with commas or tabs")
    header, body = rows[start][1], rows[start + 1 :]
    if is_record and is_record(header, body[0][1] if body else []):
        body = [row for row in rows[:start] if is_record(row[1], header)] + rows[start:]
        header = unnamed_columns(max(len(cells) for _, cells in body))
    if repeated := [column for column, count in Counter(header).items() if column and count > 1]:
        raise InputError(f"{name}, line {rows[start][0]}: two columns are named {repeated[0]!r}")
    body = [(line, cells) for line, cells in body if cells != header]
    for line, cells in body:
        if any(cells[len(header) :]):
            raise InputError(f"{name}, line {line}: {len(cells)} cells under a header of {len(header)}")
    columns = {
        column: [cells[index] if index < len(cells) else "" for _, cells in body]
        for index, column in enumerate(header)
        if column
    }
    return Table(name, columns, [line for line, _ in body])


def _rows(name: str, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield line, stripped
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: a quotation mark is misplaced or not closed ({error})") from error


def _regularity(text: str, delimiter: str) -> int:
    """How many of the first rows this delimiter cuts into the same number of cells."""
    rows = csv.reader(io.StringIO(text[:100_000], newline=""), delimiter=delimiter)
    widths = Counter(map(len, islice(rows, SAMPLED_ROWS)))
    return max((count for width, count in widths.items() if width > 1), default=0)


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())
