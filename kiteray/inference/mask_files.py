"""Writing predicted masks as PNG files."""

import colorsys
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from kiteray.inference.output_names import LEGEND, UniqueStems, check_folder
from kiteray.progress import Observer
from kiteray.results.predictions import PREDICTIONS_FORMAT

# Black, and then hues a golden ratio apart, so that neighbouring numbers look different.
PALETTE = bytes(round(255 * part) for n in range(256) for part in colorsys.hsv_to_rgb(n * 0.618 % 1, 0.7, min(n, 1)))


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
            check_folder(self._folder)
        self._folder.mkdir(exist_ok=True)
        (self._folder / LEGEND).write_text(json.dumps({"format": PREDICTIONS_FORMAT, "classes": self._classes}))
