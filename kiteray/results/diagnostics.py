"""What a report shows of a run's leaders. It is stored beside the run, because it holds users' pictures."""

from pydantic import BaseModel

from kiteray.store.runs import Records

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

    def save(self) -> None:
        diagnostics_records().save(self.model_dump(mode="json"), indent=None)


def stored_diagnostics(run_id: str) -> RunDiagnostics | None:
    """Read a run's diagnostics, or return None if they are not stored here."""
    records = diagnostics_records()
    return records.read(records.location(run_id), RunDiagnostics) if run_id in records.ids() else None


def diagnostics_records() -> Records:
    return Records("portraits", FORMAT)  # the folder's name in released homes
