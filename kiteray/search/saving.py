"""The winner's file, which holds the best model so far from the first answer on."""

import os
from typing import Any

import numpy as np
from pyarrow import fs

from kiteray.store.home import data_folder
from kiteray.store.location import Location
from kiteray.store.winners import checksum_of, sealed


class WinnerFile:
    """Saves each new leader whole in the place of the last: in the user's file, or else beside the runs."""

    def __init__(self, run_id: str, path: str | os.PathLike[str] | None) -> None:
        self.run_id, self._path = run_id, path
        self._own: Location | None = None
        self.location: Location | None = None
        self.about: dict[str, Any] = {"run_id": run_id}
        self.arrays: dict[str, np.ndarray] = {}
        """With `about`, what every file that is saved from now on holds beside its model."""

    def save(self, model_file: bytes) -> None:
        data = sealed(model_file, self.about, self.arrays)
        if self._path:
            (location := Location.of(self._path)).write(data)
        else:  # named for its content, since an earlier training of this run may have a winner there too
            location = data_folder() / f"winners/{self.run_id}-{checksum_of(data)[:6]}.safetensors"
            if location.info().type != fs.FileType.File:
                location.write(data)
                replaced, self._own = self._own, location
            else:
                replaced, self._own = (None, self._own) if location == self._own else (self._own, None)
            if replaced:
                replaced.delete()
        self.location = location
