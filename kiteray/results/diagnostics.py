"""What a report shows of a run's leaders. It is stored beside the run, because it holds users' pictures."""

import logging
from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from kiteray.store.runs import DamagedRecord, Records

FORMAT = 1


class Confusion(BaseModel):
    """How often the linear probe took one class for another, with examples."""

    true: int
    predicted: int
    count: int
    mistaken: list[int]
    """The sample's rows of some mistaken images."""
    typical: int
    """The sample's row of an image of the predicted class."""


class Diagnostics(BaseModel):
    """What the report shows of one model's features."""

    points: list[list[float]]
    """Principal components of some of the sample's images."""
    labels: list[float]
    """Those images' class numbers, or their values of the first label."""
    hardest: list[int] = []
    """The classes on which the linear probe made the most held-out mistakes."""
    ks: list[float] = []
    """Each class's KS discriminativity."""
    confusions: list[Confusion] = []
    """The commonest kinds of mistake."""
    mistakes: int | None = None
    """The number of mistakes of every kind. Release 0.1.0 stored and cached neither this nor `class_sizes`."""
    class_sizes: list[int] = []
    """How many images of each class the linear probe was tried on."""


class DrawnLabel(BaseModel):
    """A picture with its mask or its boxes drawn over it."""

    path: str
    jpeg: str
    """In base64."""
    legend: dict[str, Annotated[str, Field(pattern="^#[0-9a-f]{6}$")]]
    """The colour of each class that is drawn."""


class ShownImage(BaseModel):
    """A test image twice: as it is labelled, and with what the winner made of it."""

    row: int
    """Its place among the verification's `predictions`."""
    plain: DrawnLabel
    answered: DrawnLabel | None = None
    """With the predicted mask or boxes, or else a heat map. None if there was no time for that."""


class RunDiagnostics(BaseModel):
    """The diagnostics of a run's leaders, with the names and thumbnails that they refer to."""

    format: int = FORMAT
    run_id: str
    names: list[str]
    """The names of the classes by number, or of a multi-label target's labels."""
    leaders: dict[str, Diagnostics]
    thumbnails: dict[int, str]
    """JPEGs in base64, by row of the sample."""
    paths: dict[int, str] = {}
    """The file names of the confusions' examples, by row of the sample."""
    labels: list[DrawnLabel] = []
    shown: list[ShownImage] = []
    shown_for: str | None = None
    """The `key` of the verification whose test images those are."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for leader in self.leaders.values():
            confused = (number for each in leader.confusions for number in (each.true, each.predicted))
            is_unnamed = max(len(leader.ks) - 1, -1, *leader.hardest, *confused) >= len(self.names)
            if is_unnamed or len(leader.points) != len(leader.labels) or len(set(map(len, leader.points))) > 1:
                raise ValueError("its classes or points do not match")
        return self

    def without_pictures(self) -> Self:
        return self.model_copy(update={"thumbnails": {}, "labels": [], "shown": []})

    def save(self) -> None:
        diagnostics_records().save(self.model_dump(mode="json"), indent=None)


def stored_diagnostics(run_id: str) -> RunDiagnostics | None:
    """Read a run's diagnostics, or return None if they are not stored here or are damaged."""
    records = diagnostics_records()
    try:
        return records.read(records.location(run_id), RunDiagnostics) if run_id in records.ids() else None
    except DamagedRecord as error:  # the scores do not depend on them
        logging.getLogger("kiteray").warning("The report has no pictures or plots of features, since %s.", error)
        return None


def diagnostics_records() -> Records:
    return Records("portraits", FORMAT)  # the folder's name in released homes
