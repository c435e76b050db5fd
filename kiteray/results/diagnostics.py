"""What a report shows of a run's leaders. It is stored beside the run, because it holds users' pictures."""

from pydantic import BaseModel

from kiteray.store.runs import Records

FORMAT = 1


class Confusion(BaseModel):
    true: int
    predicted: int
    count: int
    mistaken: list[int]
    """Rows of the sample."""
    typical: int
    """A row of the predicted class."""


class Diagnostics(BaseModel):
    points: list[list[float]]
    """Principal components of some of the sample's images."""
    labels: list[float]
    """Of those images: class numbers, or the first label's values."""
    hardest: list[int] = []
    """Classes, by the held-out probe's mistakes."""
    ks: list[float] = []
    """By class."""
    confusions: list[Confusion] = []


class RunDiagnostics(BaseModel):
    format: int = FORMAT
    run_id: str
    names: list[str]
    """Of the classes by number, or of a multi-label target's labels."""
    leaders: dict[str, Diagnostics]
    thumbnails: dict[int, str]
    """JPEGs in base64, by row of the sample."""

    def save(self) -> None:
        diagnostics_records().save(self.model_dump(mode="json"), indent=None)


def stored_diagnostics(run_id: str) -> RunDiagnostics | None:
    records = diagnostics_records()
    return records.read(records.location(run_id), RunDiagnostics) if run_id in records.ids() else None


def diagnostics_records() -> Records:
    return Records("portraits", FORMAT)
