"""The result of `test`."""

from typing import TYPE_CHECKING

from pydantic import BaseModel

from kiteray.results.values import ScoreValue
from kiteray.results.verification import ClassResult

if TYPE_CHECKING:
    import pandas as pd


class TestedWinner(BaseModel):
    """One saved winner's result, with the ends of its 90% interval."""

    model: str
    metric: str
    value: float
    low: float
    high: float
    lead: ScoreValue | None
    """Its gain over the first winner on the same images; None for that one."""
    calibration_error: float | None
    per_class: list[ClassResult]


class WinnerTestData(BaseModel):
    """The document that `test --json` prints."""

    format: int = 1
    target: str
    split: str | None
    images: int
    seen: int
    results: list[TestedWinner]
    warnings: list[str]

    def to_pandas(self) -> "pd.DataFrame":
        """Make a table with one row for each winner."""
        import pandas as pd

        return pd.DataFrame(
            row.model_dump(exclude={"lead", "per_class"}) | (row.lead or ScoreValue(value=None)).columns("lead")
            for row in self.results
        )
