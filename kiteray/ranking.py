"""The result of a run: one document for `--json`, the stored run and Python."""

import os
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from kiteray.report.files import save_result
from kiteray.report.ranking_text import ranking_text
from kiteray.store.runs import FORMAT
from kiteray.targets.summary import TargetSummary

if TYPE_CHECKING:
    import pandas as pd


class ScoreValue(BaseModel):
    value: float | None
    low: float | None = None
    high: float | None = None
    reason: str | None = None
    """Why there is no value, or no interval."""


class Row(BaseModel):
    rank: int | None
    """None where the ordering score does not apply."""
    tier: int | None
    """Rows of one tier cannot be told apart."""
    model: str
    layer: str | None
    """The module after which the network is cut; None for the whole network."""
    p_best: float | None
    parameters: int
    width: int
    """How many features were scored."""
    gflops: float | None
    resolution: int
    twin_resolution: int | None
    precision: str
    scores: dict[str, ScoreValue]

    @property
    def name(self) -> str:
        return f"{self.model}#{self.layer}" if self.layer else self.model


class LeftOut(BaseModel):
    model: str
    reason: str


class Work(BaseModel):
    images_forwarded: int
    networks_loaded: int
    seconds: float


class Ranking(BaseModel):
    format: int = FORMAT
    run_id: str
    created: str
    sort_by: str
    recommendation: str
    settings: dict[str, Any]
    versions: dict[str, str]
    target: TargetSummary
    ranking: list[Row]
    failed: list[LeftOut]
    excluded: list[LeftOut]
    """Past `max_params` or `max_gflops`."""
    notes: list[str]
    work: Work

    @property
    def best(self) -> str:
        """The name of the model to take."""
        return self.ranking[0].model

    def to_pandas(self) -> "pd.DataFrame":
        """One row for each model, with three columns for each score."""
        import pandas as pd

        records = []
        for row in self.ranking:
            record = row.model_dump(exclude={"scores"})
            for name, score in row.scores.items():
                record |= {name: score.value, f"{name}_low": score.low, f"{name}_high": score.high}
            records.append(record | {"target": self.target.source, "run_id": self.run_id})
        return pd.DataFrame(records).astype({"rank": "Int64", "tier": "Int64"} if records else {})

    def save(self, path: str | os.PathLike[str]) -> None:
        """The whole document as `.json`, or the table as `.csv` or `.parquet`."""
        save_result(self, path)

    def __str__(self) -> str:
        return ranking_text(self)

    __repr__ = __str__
