"""What `predict` returns."""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from kiteray.errors import InputError
from kiteray.text import count_of, escape_controls

if TYPE_CHECKING:
    import pandas as pd

PREDICTIONS_FORMAT = 1


class SkippedFile(BaseModel):
    """A file that has no prediction, and why."""

    path: str
    reason: str


class Predictions(BaseModel):
    """What `predict` did. Its length is the number of images.

    Attributes:
        images: The number of images that have a prediction.
        rows: A dictionary for each of them, with `path`, `label` and, except in regression, `probability`. It is empty
            if the rows were written to an `output`. Masks and boxes have [their own](masks-and-boxes.md#predicting).
        unfamiliar: How many images are unlike those that the winner was trained on.
        accepted: With a `min_precision`, how many rows meet it.
        skipped: The `path` of each file that could not be read, and the `reason`.
        saved: The file that was written, or None.
        masks: The folder that masks were written to, or None.
        annotations: The file or the folder of each of the `formats` that was written.
    """

    images: int
    rows: list[dict[str, Any]]
    skipped: list[SkippedFile]
    saved: str | None
    masks: str | None = None
    annotations: list[str] = []
    unfamiliar: int = 0
    accepted: int | None = None

    def __len__(self) -> int:
        return self.images

    def to_pandas(self) -> "pd.DataFrame":
        """Make a table of the `rows`."""
        import pandas as pd

        if not self.rows:
            raise InputError("the rows were written to the output and not kept; read that, or give no output")
        return pd.DataFrame(self.rows)

    def __str__(self) -> str:
        saved = f" and wrote {escape_controls(self.saved)}" if self.saved else ""
        saved += f", with the masks in {escape_controls(self.masks)}" if self.masks else ""
        saved += f". It also wrote {escape_controls(' and '.join(self.annotations))}" if self.annotations else ""
        skipped = f" Skipped {count_of(len(self.skipped), 'file')} that could not be read." if self.skipped else ""
        accepted = "" if self.accepted is None else f" Accepted {count_of(self.accepted, 'prediction')}."
        unfamiliar = f" Marked {count_of(self.unfamiliar, 'image')} as unfamiliar." if self.unfamiliar else ""
        return f"Predicted {count_of(self.images, 'image')}{saved}.{accepted}{unfamiliar}{skipped}"
