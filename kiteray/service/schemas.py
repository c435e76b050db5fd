"""The bodies of requests and replies."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model

from kiteray.models.catalogue.zoos import ZOOS
from kiteray.pipeline.run import Ranking
from kiteray.results.predictions import SkippedFile
from kiteray.results.target import TargetSummary
from kiteray.scores.table import SCORES
from kiteray.scores.thresholds import RULES
from kiteray.settings import Positive, RankSettings, RecipeName, SelectSettings, TargetSettings
from kiteray.store.job_records import Status

# A request cannot give these settings, which name files or decide how the operator's machines are used.
OPERATOR_SETTINGS = {"address", "device", "actors", "batch_size", "image_root", "max_download"}
SELECT_SETTINGS = SelectSettings.model_fields.keys() - RankSettings.model_fields.keys()

Command = Literal["rank", "select"]

Text = Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^[^\x00]*$")]


def _one_of(*names: str) -> Any:
    return Literal[names]


def _one_or_list_of(kind: Any) -> Any:
    listed = AfterValidator(lambda given: given if isinstance(given, list) else [given])
    return Annotated[Annotated[list[kind], Field(max_length=1000)] | kind, listed]


_KINDS: dict[str, Any] = {
    name: Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    for name, field in SelectSettings.model_fields.items()
    if name not in OPERATOR_SETTINGS
} | {
    "models": _one_or_list_of(Text),
    "zoo": _one_or_list_of(_one_of(*ZOOS)),
    "scores": _one_or_list_of(_one_of(*SCORES, "all")),
    "sort_by": _one_of(*SCORES),
    "thresholds": _one_of(*RULES),
    "labels": Text,
    "label_column": _one_or_list_of(Text),
    "budget": Positive | Text,
    "max_latency": Positive | Text,
    "max_params": Positive | Text,
    "max_size": Positive | Text,
    "recipes": _one_or_list_of(RecipeName),
    "learning_rates": _one_or_list_of(float),
    "command": Command,
}


def _body(name: str, doc: str, settings: Iterable[str]) -> Any:
    fields: dict[str, Any] = {setting: (_KINDS[setting] | None, None) for setting in settings if setting in _KINDS}
    config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
    return create_model(name, __doc__=doc, __config__=config, **fields)


if TYPE_CHECKING:

    class RunSettings(BaseModel): ...

    class ReadingSettings(BaseModel): ...

else:
    RunSettings = _body("RunSettings", "A `command` and its options. One that is null takes its default.", _KINDS)
    ReadingSettings = _body("ReadingSettings", "The options of `kiteray inspect`.", TargetSettings.model_fields)


class NamedTarget(BaseModel):
    """The images that a request is about. It gives exactly one of these fields."""

    target: Text | None = Field(default=None, description="A path under the service's data root.")
    upload: Text | None = Field(default=None, description="The id that `POST /v1/uploads` gave.")


class RunRequest(NamedTarget, RunSettings):
    """A request to run `kiteray rank` or, with the `command` select, `kiteray select`, with any of its options."""


class InspectionRequest(NamedTarget, ReadingSettings):
    """A request to say how a target would be read, with any options of `kiteray inspect`."""


class Uploaded(BaseModel):
    """The id of an archive that is kept until it has gone unused for an hour."""

    upload: str


class LabelSheet(BaseModel):
    """A sheet in a target that names its images."""

    path: str = Field(description="What `labels` takes.")
    columns: list[str]


class Choice(BaseModel):
    """One way to read a target that has several."""

    description: str
    settings: dict[str, Any]


class Inspection(BaseModel):
    """How a target would be read, and what else could be chosen. No image is decoded for it."""

    target: TargetSummary | None = None
    headline: str | None = None
    problem: str | None = Field(default=None, description="Why the target cannot be read with these settings.")
    choices: list[Choice] = []
    sheets: list[LabelSheet] = []
    splits: list[str] = []
    metrics: list[str] = Field(default=[], description="Those that suit the target, the default first.")


class Accepted(BaseModel):
    """The id of a run that was queued."""

    run_id: str


class Progress(BaseModel):
    """How far a run has come in its current stage."""

    stage: str
    fraction: float = Field(description="The share of this stage that is done.")
    seconds_left: float | None = None
    leader: str | None = Field(default=None, description="The best model of a selection so far.")


class RunFindings(BaseModel):
    """What a finished run found."""

    best: str = Field(description="The winner of its fine-tuning, or else the first of its ranking.")
    is_trained: bool
    failed: list[str] = Field(description="The models that failed.")


class RunEntry(BaseModel):
    """A run's status."""

    run_id: str
    created: str
    target: str
    command: Command
    settings: dict[str, Any] = Field(description="Those that its request gave, with its models.")
    status: Status
    progress: Progress | None
    outcome: RunFindings | None
    error: str | None


class RunState(RunEntry):
    """A run's status and, once it is done, its result."""

    plan: list[str] = Field(description="While it is running, its latest lines of plan and warnings.")
    result: Ranking | None


class RunList(BaseModel):
    """The latest runs."""

    runs: list[RunEntry] = Field(description="Newest first.")
    older: str | None = Field(description="The `before` that gives the next page, if there is one.")


class PredictionList(BaseModel):
    """A winner's predictions, in the columns of `kiteray predict`."""

    predictions: list[dict[str, Any]] = Field(description="A row for each image, or for each box.")
    skipped: list[SkippedFile] = Field(description="The images that cannot be read.")


class ModelList(BaseModel):
    """The models that this service may load."""

    models: list[str]
    zoos: dict[str, list[str]] = Field(description="The built-in zoos whose models are all allowed.")


class TargetList(BaseModel):
    """The data sets at the top of the data root."""

    targets: list[str]


class ServiceLimits(BaseModel):
    """What the operator allows a request."""

    max_upload_mb: int
    max_work: int = Field(description="In passes of a 224 px image through a network.")
    max_budget: float = Field(description="In seconds.")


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


def reasons_of(errors: Iterable[Mapping[str, Any]]) -> str:
    """Finish a sentence that starts with a field's name. A union fails with a reason for each of its members."""
    reasons = (re.sub(r"^\w+ should", "must", error["msg"]).split(", unable")[0] for error in errors)
    return ", or ".join(dict.fromkeys(reasons))
