"""What `predict` returns."""

from typing import Any

from pydantic import BaseModel

from kiteray.text import escape_controls

PREDICTIONS_FORMAT = 1


class SkippedFile(BaseModel):
    """A file that has no prediction, and why."""

    path: str
    reason: str


class Predictions(BaseModel):
    """What `predict` did.

    Attributes:
        images: The number of images that have a prediction.
        rows: A dictionary for each of them, with `path`, `label` and, except in regression, `probability`. It is empty
            if the rows were written to an `output`. Masks and boxes have [their own](masks-and-boxes.md#predicting).
        skipped: The `path` of each file that could not be read, and the `reason`.
        saved: The file that was written, or None.
        masks: The folder that masks were written to, or None.
    """

    images: int
    rows: list[dict[str, Any]]
    skipped: list[SkippedFile]
    saved: str | None
    masks: str | None = None

    def __str__(self) -> str:
        saved = f" and wrote {escape_controls(self.saved)}" if self.saved else ""
        saved += f", with the masks in {escape_controls(self.masks)}" if self.masks else ""
        skipped = f" Skipped {_count(len(self.skipped), 'file')} that could not be read." if self.skipped else ""
        return f"Predicted {_count(self.images, 'image')}{saved}.{skipped}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
