"""The bodies of requests and replies."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model

from kiteray.models.zoos import ZOOS
from kiteray.report.ranking import Ranking
from kiteray.scores.table import SCORES
from kiteray.scores.thresholds import RULES
from kiteray.settings import RankSettings
from kiteray.store.job_records import Status

# They name files or spend the operator's machines.
OPERATORS_OWN = {"address", "device", "actors", "batch_size", "image_root"}

Text = Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^[^\x00]*$")]


def _one_of(*names: str) -> Any:
    return Literal[names]


def _one_or_list_of(kind: Any) -> Any:
    listed = AfterValidator(lambda given: given if isinstance(given, list) else [given])
    return Annotated[Annotated[list[kind], Field(max_length=1000)] | kind, listed]


_KINDS = {
    name: Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    for name, field in RankSettings.model_fields.items()
    if name not in OPERATORS_OWN
} | {
    "models": _one_or_list_of(Text),
    "zoo": _one_or_list_of(_one_of(*ZOOS)),
    "scores": _one_or_list_of(_one_of(*SCORES, "all")),
    "sort_by": _one_of(*SCORES),
    "thresholds": _one_of(*RULES),
    "label_column": _one_or_list_of(Text),
}

if TYPE_CHECKING:

    class RunSettings(BaseModel): ...

else:
    RunSettings = create_model(
        "RunSettings",
        __doc__="The options of `kiteray rank`. One that is left out or null takes its default.",
        __config__=ConfigDict(extra="forbid", strict=True, allow_inf_nan=False),
        **{name: (kind | None, None) for name, kind in _KINDS.items()},
    )


class RunRequest(RunSettings):
    target: Text = Field(description="A path under the service's data root.")


class Accepted(BaseModel):
    run_id: str


class Progress(BaseModel):
    stage: str
    fraction: float = Field(description="Of this stage.")
    seconds_left: float | None = None


class RunEntry(BaseModel):
    run_id: str
    created: str
    target: str
    status: Status
    progress: Progress | None
    error: str | None


class RunState(RunEntry):
    result: Ranking | None


class RunList(BaseModel):
    runs: list[RunEntry] = Field(description="Newest first.")


class ModelList(BaseModel):
    models: list[str]
    zoos: dict[str, list[str]] = Field(description="The built-in zoos whose models are all allowed.")


class TargetList(BaseModel):
    targets: list[str]


class Health(BaseModel):
    status: Literal["ok"]


class Problem(BaseModel):
    field: str | None = Field(description="The part of the request that is at fault.")
    message: str


class Refusal(Exception):
    """Becomes a `Problem`."""

    def __init__(self, status: int, field: str | None, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.problem, self.headers = status, Problem(field=field, message=message), headers
