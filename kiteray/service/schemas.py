"""The bodies of requests and replies."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model

from kiteray.models.zoos import ZOOS
from kiteray.report.ranking import Ranking
from kiteray.scores.table import SCORES
from kiteray.scores.thresholds import RULES
from kiteray.settings import RankSettings
from kiteray.store.job_records import Status

# A request cannot give these settings, which name files or decide how the operator's machines are used.
OPERATOR_SETTINGS = {"address", "device", "actors", "batch_size", "image_root"}

Text = Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^[^\x00]*$")]


def _one_of(*names: str) -> Any:
    return Literal[names]


def _one_or_list_of(kind: Any) -> Any:
    listed = AfterValidator(lambda given: given if isinstance(given, list) else [given])
    return Annotated[Annotated[list[kind], Field(max_length=1000)] | kind, listed]


_KINDS = {
    name: Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    for name, field in RankSettings.model_fields.items()
    if name not in OPERATOR_SETTINGS
} | {
    "models": _one_or_list_of(Text),
    "zoo": _one_or_list_of(_one_of(*ZOOS)),
    "scores": _one_or_list_of(_one_of(*SCORES, "all")),
    "sort_by": _one_of(*SCORES),
    "thresholds": _one_of(*RULES),
    "labels": Text,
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
    """A request to rank a target under the data root, with any options of `kiteray rank`."""

    target: Text = Field(description="A path under the service's data root.")


class Accepted(BaseModel):
    """The id of a run that was queued."""

    run_id: str


class Progress(BaseModel):
    """How far a run has come in its current stage."""

    stage: str
    fraction: float = Field(description="The share of this stage that is done.")
    seconds_left: float | None = None


class RunEntry(BaseModel):
    """A run's status."""

    run_id: str
    created: str
    target: str
    status: Status
    progress: Progress | None
    error: str | None


class RunState(RunEntry):
    """A run's status and, once it is done, its result."""

    result: Ranking | None


class RunList(BaseModel):
    """The latest runs."""

    runs: list[RunEntry] = Field(description="Newest first.")


class ModelList(BaseModel):
    """The models that this service may load."""

    models: list[str]
    zoos: dict[str, list[str]] = Field(description="The built-in zoos whose models are all allowed.")


class TargetList(BaseModel):
    """The data sets at the top of the data root."""

    targets: list[str]


class Health(BaseModel):
    """The reply of a service that is working on its queue."""

    status: Literal["ok"]


class Problem(BaseModel):
    """The body of every error."""

    field: str | None = Field(description="The part of the request that is at fault.")
    message: str


class Refusal(Exception):
    """Raised to answer a request with an error status and a `Problem`."""

    def __init__(self, status: int, field: str | None, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.problem, self.headers = status, Problem(field=field, message=message), headers
