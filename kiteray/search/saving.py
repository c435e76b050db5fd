"""The winner's file, which holds the best model so far from the first answer on."""

import os

from pyarrow import fs

from kiteray.keys import digest
from kiteray.store.home import data_folder
from kiteray.store.location import Location


class WinnerFile:
    """Saves each new leader whole in the place of the last: in the user's file, or else beside the runs."""

    def __init__(self, run_id: str, path: str | os.PathLike[str] | None) -> None:
        self.run_id, self._path = run_id, path
        self._own: Location | None = None
        self.location: Location | None = None

    def save(self, data: bytes) -> None:
        if self._path:
            (location := Location.of(self._path)).write(data)
        else:  # named for its content, since an earlier training of this run may have a winner there too
            location = data_folder() / f"winners/{self.run_id}-{digest(data)[:6]}.safetensors"
            if location.info().type != fs.FileType.File:
                location.write(data)
                replaced, self._own = self._own, location
            else:
                replaced, self._own = (None, self._own) if location == self._own else (self._own, None)
            if replaced:
                replaced.delete()
        self.location = location
