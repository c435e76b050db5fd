"""Where `predict` writes: its table, its folder, and the names of the files in that."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from kiteray.errors import InputError
from kiteray.store.location import PARTIAL_SUFFIX
from kiteray.store.outputs import check_output
from kiteray.tasks.base import Task

LEGEND, TABLE = "kiteray-classes.json", "predictions.csv"
PLACES, YOLO_NAMES = {"coco": "coco.json", "yolo": "labels", "pictures": "drawn"}, "classes.txt"
LONGEST_STEM = 200  # bytes


def output_files(
    output: str | os.PathLike[str], inputs: Sequence[object], task: Task
) -> tuple[str | os.PathLike[str], Path]:
    """Check an output, and name its table and the folder for any masks. Only masks and boxes may go into a folder."""
    path = Path(output).expanduser()
    if Path(task.usual_output).suffix or (path.suffix and not path.is_dir()):
        check_output(output, inputs=inputs)
        return output, path.with_name(f"{path.stem}-masks")
    if "://" in os.fspath(output) or path.is_file():
        raise InputError(f"cannot write {output}: it is not a folder on this machine")
    check_folder(path)
    path.mkdir(exist_ok=True)
    check_output(path / TABLE, inputs=inputs)
    return path / TABLE, path


class UniqueStems:
    """Gives each picture its own name without the suffix, and a number after that if an earlier one has taken it."""

    def __init__(self) -> None:
        self._names = Counter[str]()

    def take(self, path: str) -> str:
        name = stem = stem_of(path)
        while self._names[name.casefold()]:  # some file systems ignore case
            self._names[stem.casefold()] += 1
            name = f"{stem}-{self._names[stem.casefold()]}"
        self._names[name.casefold()] = 1
        return name


def stem_of(path: str) -> str:
    return PurePosixPath(path.replace("\\", "/")).stem.encode()[:LONGEST_STEM].decode(errors="ignore")


def check_folder(folder: Path) -> None:
    """Refuse a folder that holds other files than earlier predictions, since true masks have the same names."""
    if not folder.parent.is_dir():
        raise InputError(f"cannot write {folder}: its folder does not exist")
    names = {each.name for each in folder.iterdir() if each.suffix != PARTIAL_SUFFIX} if folder.is_dir() else set()
    known = {TABLE, YOLO_NAMES, *PLACES.values()} if TABLE in names else set()
    if folder.is_file() or (names - known and LEGEND not in names):
        raise InputError(f"cannot write {folder}: it holds files that are no predictions; name a new folder")
