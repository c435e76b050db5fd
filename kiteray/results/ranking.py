"""The result of a run: one document for `--json`, the stored run and Python."""

from itertools import takewhile
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from kiteray.results.target import TargetSummary
from kiteray.store.runs import FORMAT

if TYPE_CHECKING:
    import pandas as pd


class ScoreValue(BaseModel):
    """A score, with the ends of its 90% interval."""

    value: float | None
    low: float | None = None
    high: float | None = None
    reason: str | None = None
    """Why there is no value, or no interval."""

    def columns(self, name: str) -> dict[str, float | None]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def cut_name(model: str, layer: str | None) -> str:
    """Name a model that is cut after a layer, as `model#layer`."""
    return f"{model}#{layer}" if layer else model


class Row(BaseModel):
    """One model, or one cut of it, in a ranking."""

    rank: int | None
    """The row's place, or None where the ordering score does not apply."""
    tier: int | None
    """Rows of one tier cannot be told apart."""
    model: str
    layer: str | None
    """The module after which the network is cut; None for the whole network."""
    p_best: float | None
    parameters: int
    probe_size: int
    """How many images it was scored on. A race or a budget leaves rows with fewer, whose scores do not compare."""
    width: int
    """How many features were scored."""
    gflops: float | None
    images_per_second: float | None
    """One actor's speed, when these features were last computed here."""
    resolution: int
    twin_resolution: int | None
    precision: str
    scores: dict[str, ScoreValue]

    @property
    def name(self) -> str:
        return cut_name(self.model, self.layer)


class LeftOut(BaseModel):
    """A model that has no result, and the reason."""

    model: str
    reason: str


class Work(BaseModel):
    """What a run had to compute, apart from what was cached."""

    images_forwarded: int
    networks_loaded: int
    seconds: float


class RankingData(BaseModel):
    """The run document. `kiteray.Ranking` adds the ways to show and save it."""

    format: int = FORMAT
    run_id: str
    created: str
    sort_by: str
    recommendation: str
    settings: dict[str, Any]
    versions: dict[str, str]
    target: TargetSummary
    ranking: list[Row]
    leaders: dict[str, list[str]]
    """For each score, the rows that are best on it or tied with the best."""
    failed: list[LeftOut]
    excluded: list[LeftOut]
    """The models past `max_params` or `max_gflops`, or not reached within `budget`."""
    notes: list[str]
    work: Work

    @property
    def best(self) -> str:
        """The name of the model to take."""
        return self.ranking[0].model

    @property
    def best_layer(self) -> str | None:
        """The layer after which to cut the best model, or None to keep it whole."""
        return self.ranking[0].layer

    @property
    def finalists(self) -> list[Row]:
        """The rows that were scored on the most images. Without a race or a budget, that is all of them."""
        return list(takewhile(lambda row: row.probe_size == self.ranking[0].probe_size, self.ranking))

    def to_pandas(self) -> "pd.DataFrame":
        """Make a DataFrame with a row for each model, and columns for each score and the ends of its interval."""
        import pandas as pd

        records = []
        for row in self.ranking:
            record = row.model_dump(exclude={"scores"})
            for name, score in row.scores.items():
                record |= score.columns(name)
            records.append(record | {"target": self.target.source, "run_id": self.run_id})
        return pd.DataFrame(records).astype({"rank": "Int64", "tier": "Int64"} if records else {})
