"""The result of a run: one document for `--json`, the stored run and Python."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from kiteray.results.target import TargetSummary
from kiteray.results.values import LeftOut, ScoreValue, TradeOff, cut_name
from kiteray.results.verification import FinetuneResult, VerificationData, trained_columns
from kiteray.store.runs import FORMAT

if TYPE_CHECKING:
    import pandas as pd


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
    leader_score: float | None = None
    """For a row that was scored on fewer images than the first, the first row's ordering score on the same ones."""
    leader_probe: float | None = None
    """As `leader_score`, for `probe`."""
    prior: float | None = None
    """What its pretraining and its size lead one to expect, of which `overall` holds a share. ResNet-18 has 0."""
    width: int
    """How many features were scored."""
    gflops: float | None
    images_per_second: float | None
    """One actor's speed, when these features were last computed here."""
    latency_ms: float | None = None
    """The whole network's time for one image. Only a run with `max_latency` measures it."""
    licence: str | None = None
    """As the model's card declares it."""
    resolution: int
    twin_resolution: int | None
    precision: str
    scores: dict[str, ScoreValue]

    @property
    def name(self) -> str:
        return cut_name(self.model, self.layer)

    def scaled(self, work: float) -> "Row":
        """Give the row of a model that does so many times the arithmetic."""
        return self.model_copy(
            update={
                "gflops": self.gflops and self.gflops * work,
                "images_per_second": self.images_per_second and self.images_per_second / work,
                "latency_ms": self.latency_ms and self.latency_ms * work,
            }
        )


class Alternatives(NamedTuple):
    """The cheapest of the rows that cannot be told from the best. Either may be the best itself."""

    tied: Sequence[Row]
    """The best comes first."""
    smallest: Row
    fastest: Row
    speed_up: float
    """The fastest's speed as a multiple of the best's."""

    @property
    def names(self) -> TradeOff:
        return TradeOff(smallest=self.smallest.name, fastest=self.fastest.name)


class WorkDone(BaseModel):
    """What a run had to compute, apart from what was cached."""

    images_forwarded: int
    networks_loaded: int
    seconds: float


class RankingData(BaseModel):
    """The run document. `kiteray.Ranking` adds the ways to show and save it."""

    format: int = FORMAT
    run_id: str
    created: str
    command: Literal["rank", "select"] = "rank"
    sort_by: str
    recommendation: str
    settings: dict[str, Any]
    versions: dict[str, str]
    target: TargetSummary
    ranking: list[Row]
    leaders: dict[str, list[str]]
    """For each score, the rows that are best on it or tied with the best."""
    trade_off: TradeOff | None = None
    failed: list[LeftOut]
    excluded: list[LeftOut]
    """The models outside a limit, or not reached within `budget`."""
    notes: list[str]
    work: WorkDone
    paths: dict[str, str] = {}
    """Where the relative paths and the local models of the settings were, so that any folder can verify the run."""
    verification: VerificationData | None = Field(default=None, exclude_if=lambda value: value is None)
    earlier_verifications: list[VerificationData] = Field(default=[], exclude_if=lambda value: not value)
    """Those that a later `verify` with other settings has replaced, the oldest first."""

    @property
    def is_unfinished(self) -> bool:
        """Whether this is a selection that has scored its models and has not yet saved a winner."""
        return self.command == "select" and bool(self.ranking) and not self.verification

    @property
    def choice(self) -> Row | FinetuneResult:
        """The winner of `select`, or the first row of `rank`."""
        return self.verification.results[0] if self.verification and self.command == "select" else self.ranking[0]

    @property
    def best(self) -> str:
        """The name of the model to take: the winner of `select`, or the first row of `rank`."""
        return self.choice.model

    @property
    def best_layer(self) -> str | None:
        """The layer after which to cut the best model, or None to keep it whole."""
        return self.choice.layer

    @property
    def advice(self) -> str:
        """The verdict of the run's fine-tuning if there was any, and otherwise the ranking's recommendation."""
        return self.verification.verdict if self.verification else self.recommendation

    @property
    def finalists(self) -> list[Row]:
        """The rows that were scored on the most images. Without a race or a budget, that is all of them."""
        return list(takewhile(lambda row: row.probe_size == self.ranking[0].probe_size, self.ranking))

    def located(self, path: str) -> str:
        """Find a path that the run was given where it was then, or else leave it to count from this folder.

        Args:
            path: The target or another path, as the run's settings spell it.

        Returns:
            The path to open from here.
        """
        then = self.paths.get(path)
        return then if then and Path(then).exists() and Path(path).resolve() != Path(then) else path

    def to_pandas(self) -> "pd.DataFrame":
        """Make a DataFrame with a row for each model, and columns for each score and the ends of its interval.

        Once models have been trained, it has their `test_accuracy`, how they were trained, and which `is_winner`.
        """
        import pandas as pd

        records = []
        for row in self.ranking:
            record = row.model_dump(exclude={"scores"})
            for name, score in row.scores.items():
                record |= score.columns(name)
            if self.verification:
                record |= trained_columns(self.verification, row.name)
            records.append(record | {"target": self.target.source, "run_id": self.run_id})
        return pd.DataFrame(records).astype({"rank": "Int64", "tier": "Int64"} if records else {})
