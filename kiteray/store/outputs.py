"""Writing results to files."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from kiteray.errors import InputError
from kiteray.store.location import Location

if TYPE_CHECKING:
    import pandas as pd

RESULT_SUFFIXES = (".json", ".csv", ".parquet")
RANKING_SUFFIXES = (*RESULT_SUFFIXES, ".html")
FORMULA_START = r"^(?=[=+\-@\t\r])"


class Result(Protocol):
    """A result that can be written as JSON and as a table."""

    format: int

    def model_dump_json(self, *, indent: int | None = None) -> str: ...
    def to_pandas(self) -> "pd.DataFrame": ...


def check_output(
    path: str | os.PathLike[str], suffixes: Sequence[str] = RESULT_SUFFIXES, inputs: Sequence[object] = ()
) -> None:
    """Refuse a path that cannot be written or is an input. Call it first, so that a mistyped path wastes no work."""
    file = Path(path).expanduser()
    if file.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: its name must end in {' or '.join(suffixes)}")
    if file.is_dir() or not file.parent.is_dir():
        raise InputError(f"cannot write {path}: {'it is a folder' if file.is_dir() else 'its folder does not exist'}")
    if not os.access(file.parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is read-only")
    if any(isinstance(other, str | Path) and Path(other).expanduser().resolve() == file.resolve() for other in inputs):
        raise InputError(f"cannot write {path}: it is an input of this command")


def save_result(result: Result, path: str | os.PathLike[str]) -> None:
    """Write a result as JSON, CSV or Parquet, by the path's suffix."""
    check_output(path)
    suffix = Path(path).suffix.lower()
    if suffix == ".json":
        data = result.model_dump_json(indent=2).encode()
    elif suffix == ".csv":
        # The apostrophe keeps a spreadsheet from running a name as a formula.
        data = _rows(result).replace(FORMULA_START, "'", regex=True).to_csv(index=False).encode()
    else:
        data = _rows(result).to_parquet(index=False)
    Location.of(path).write(data)


def _rows(result: Result) -> "pd.DataFrame":
    return result.to_pandas().assign(format=result.format)
