"""Where `predict` writes, and its masks as PNG files."""

import colorsys
import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from kiteray.errors import InputError
from kiteray.progress import Observer
from kiteray.results.predictions import PREDICTIONS_FORMAT
from kiteray.store.location import PARTIAL_SUFFIX
from kiteray.store.outputs import check_output
from kiteray.tasks.base import Task

LEGEND, TABLE = "kiteray-classes.json", "predictions.csv"
PLACES, YOLO_NAMES = {"coco": "coco.json", "yolo": "labels", "pictures": "drawn"}, "classes.txt"
LONGEST_STEM = 200  # bytes
# Black, and then hues a golden ratio apart, so that neighbouring numbers look different.
PALETTE = bytes(round(255 * part) for n in range(256) for part in colorsys.hsv_to_rgb(n * 0.618 % 1, 0.7, min(n, 1)))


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
    _check_folder(path)
    path.mkdir(exist_ok=True)
    check_output(path / TABLE, inputs=inputs)
    return path / TABLE, path


class MaskFolder:
    """Writes each mask under its picture's name, with a class number as each pixel's value."""

    def __init__(self, folder: Path | None, classes: Sequence[str], observer: Observer) -> None:
        self._folder, self._classes, self._observer = folder, classes, observer
        self._stems, self._has_begun = UniqueStems(), False
        # Other files of this call may be written there before the first mask.
        self._was_empty = bool(folder and folder.is_dir() and not any(folder.iterdir()))

    @property
    def written(self) -> str | None:
        """The folder, once it holds a mask."""
        return str(self._folder) if self._folder and self._has_begun else None

    def save(self, path: str, mask: np.ndarray) -> str | None:
        """Write a picture's mask and return its file, unless there is no folder."""
        if not self._has_begun:
            self._begin()
        if not self._folder:
            return None
        image = Image.fromarray(mask.astype(np.uint8 if len(self._classes) <= 256 else np.uint16))
        if image.mode == "L":
            image.putpalette(PALETTE)
        image.save(file := self._folder / f"{self._stems.take(path)}.png")
        return str(file)

    def _begin(self) -> None:
        self._has_begun = True
        if not self._folder:
            self._observer.warn("No masks are written without an --output, such as a new folder.")
            return
        if not self._was_empty:
            _check_folder(self._folder)
        self._folder.mkdir(exist_ok=True)
        (self._folder / LEGEND).write_text(json.dumps({"format": PREDICTIONS_FORMAT, "classes": self._classes}))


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


def _check_folder(folder: Path) -> None:
    """Refuse a folder that holds other files than earlier predictions, since true masks have the same names."""
    if not folder.parent.is_dir():
        raise InputError(f"cannot write {folder}: its folder does not exist")
    names = {each.name for each in folder.iterdir() if each.suffix != PARTIAL_SUFFIX} if folder.is_dir() else set()
    known = {TABLE, YOLO_NAMES, *PLACES.values()} if TABLE in names else set()
    if folder.is_file() or (names - known and LEGEND not in names):
        raise InputError(f"cannot write {folder}: it holds files that are no predictions; name a new folder")
