"""Every setting of a run, checked before any work starts."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from kiteray.errors import InputError, unknown
from kiteray.scores.inputs import Kernel, Options
from kiteray.scores.table import DEFAULT_ORDER, DEFAULT_SCORES, IMAGE_SCORES, SCORES, find_score
from kiteray.scores.thresholds import resolve_rule
from kiteray.tasks import METRICS, TASKS
from kiteray.tasks.base import Task

if TYPE_CHECKING:
    TaskName = str
    MetricName = str
else:
    TaskName = Literal[tuple(TASKS)]
    MetricName = Literal[tuple(METRICS)]
Init = Literal["he-normal", "he-uniform", "xavier-normal", "gaussian-noise"]
RecipeName = Literal["gentle", "layer-wise", "live", "whole"]
LabelSource = Literal["folders", "last-folder", "names", "webdataset"]
LicenceRule = Literal["any", "commercial"]
Augmentation = Literal["none", "light", "strong"]
Background = Literal["white", "black", "grey", "green"]
PixelRange = tuple[float, float] | None
PathText = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]
Resolution = Annotated[int, Field(ge=16, le=2048)]
Positive = Annotated[float, Field(gt=0)]

BACKGROUNDS: dict[Background, tuple[int, int, int]] = {
    "white": (255, 255, 255),
    "black": (0, 0, 0),
    "grey": (128, 128, 128),
    "green": (0, 177, 64),
}
LEAST_BUDGET = 15
CATALOGUE = "all"  # as a zoo
SEARCHED_SIZES, FIRST_SIZE = (64, 96, 128, 160, 224), 128
SIZES_FOR_OBJECTS, FIRST_SIZE_FOR_OBJECTS = (160, 224, 320, 448, 640), 224  # for masks and boxes
SECONDS_IN = {"s": 1, "m": 60, "h": 3600}


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (parts := re.fullmatch(r"(\d+\.?\d*) ?([smh])", value.strip().lower())):
        raise PydanticCustomError("duration", "a time such as 90s, 5m or 2h")
    return float(parts[1]) * SECONDS_IN[parts[2]]


def _milliseconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (parts := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(ms|s)?", value.strip().lower())):
        raise PydanticCustomError("duration", "a time such as 30ms or 0.5s")
    return float(parts[1]) * (1000 if parts[2] == "s" else 1)


def _count(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (parts := re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?|\.\d+) ?([kmb]?)", value.strip().lower().replace("_", ""))):
        raise PydanticCustomError("count", "a number such as 30M or 500k")
    return float(parts[1]) * {"": 1, "k": 1e3, "m": 1e6, "b": 1e9}[parts[2]]


def _bytes(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (parts := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(?:([kmg])(i?))?b", value.strip().lower())):
        raise PydanticCustomError("size", "a size with a unit, such as 10MB or 2GB")
    return float(parts[1]) * (1024 if parts[3] else 1000) ** " kmg".index(parts[2] or " ")


def _several(value: Any) -> Any:
    return (value,) if isinstance(value, str | float) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_several)]
Duration = Annotated[Positive, BeforeValidator(_seconds)]
"""Seconds, or text with a unit."""
Count = Annotated[Positive, BeforeValidator(_count)]
"""A number, or text such as 2.5M."""
ByteSize = Annotated[Positive, BeforeValidator(_bytes)]
"""Bytes, or text with a unit."""
LatencyLimit = Annotated[Positive, BeforeValidator(_milliseconds)]
"""Milliseconds, or text with a unit."""

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "resolution": 224,
        "squash": True,
        "probe_size": 500,
        "seeds": 3,
        "twin": "own",
        "twins": 5,
        "twin_resolution": "full",
        "precision": "fp32",
        "sort_by": "kite",
    }
}


class Rendering(NamedTuple):
    """How images become 8-bit RGB. It is the same for all the images of a data set, and a winner keeps it."""

    pixel_range: PixelRange = None
    """The values of black and white in images of over 8 bits. None stands for the whole range of their type."""
    background: Background = "white"
    """What transparent images are laid on."""


PLAIN = Rendering()


class Checked(BaseModel):
    """Settings whose faults are reported as an InputError that names the flag."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        """Check the given settings, of which None stands for a default."""
        for name in given:
            if name not in cls.model_fields:
                raise unknown("setting", name, [*cls.model_fields, "models"])
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            raise _explained(error) from None


class TargetSettings(Checked):
    needs_labels: ClassVar[bool] = True

    labels: PathText | None = None
    labels_from: LabelSource | None = None
    split: str | None = None
    image_column: str | None = None
    label_column: Names = ()
    group_column: str | None = None
    image_root: PathText | None = None
    task: TaskName | None = None
    pixel_range: PixelRange = None
    background: Background | None = None

    @model_validator(mode="after")
    def _range_rises(self) -> Self:
        if self.pixel_range and self.pixel_range[0] >= self.pixel_range[1]:
            raise InputError("pixel-range: black must be below white, as in 0 4095", "pixel_range")
        return self

    @model_validator(mode="after")
    def _labels_have_one_source(self) -> Self:
        if self.labels and self.labels_from:
            raise InputError("give --labels or --labels-from, not both", "labels")
        if self.labels_from not in (None, "webdataset") and self.names_columns:
            raise InputError(f"--labels-from {self.labels_from} reads no table, so it has no columns", "labels_from")
        return self

    @property
    def rendering(self) -> Rendering:
        return Rendering(self.pixel_range, self.background or PLAIN.background)

    def rendered(self, rendering: Rendering) -> Self:
        """Complete these settings with the rendering that the target's images have turned out to need."""
        return self if rendering == self.rendering else self.model_copy(update=rendering._asdict())

    @property
    def time_limit(self) -> float | None:
        """The seconds that the whole call may take."""
        return None

    @property
    def names_columns(self) -> bool:
        """Whether some setting says how to read a table."""
        groups = self.group_column and self.group_column.casefold() != "none"
        return bool(self.image_column or self.label_column or groups or self.image_root)

    @property
    def needs_table(self) -> bool:
        """Whether the settings ask for something that the names of folders and files cannot give."""
        return self.names_columns or not (self.task is None or self.dense_task or TASKS[self.task].has_classes)

    @property
    def dense_task(self) -> str | None:
        """The task, if one of masks or boxes is asked for."""
        return self.task if self.task and TASKS[self.task].reads_maps else None


class ExtractionSettings(TargetSettings):
    resolution: Resolution | None = None
    squash: bool = True
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    address: str | None = None
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    actors: Annotated[int, Field(ge=1, le=1024)] | None = None
    batch_size: Annotated[int, Field(ge=1)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    @property
    def first_size(self) -> int | None:
        """Where the input size is searched, the one at which models are first compared."""
        return None

    def for_task(self, task: Task) -> Self:
        """Complete these settings for the kind of task that the target has turned out to be."""
        return self.model_copy(update={"task": task.name, "squash": True}) if task.reads_maps else self


class VerifySettings(ExtractionSettings):
    metric: MetricName | None = None
    top: Annotated[int, Field(ge=1, le=100)] = 3
    method: Literal["best", "full", "linear"] = "best"
    budget: Duration = 1800
    epochs: Annotated[float, Field(gt=0, le=1000)] | None = None
    recipes: Annotated[tuple[RecipeName, ...], BeforeValidator(_several)] = ()
    learning_rates: Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], BeforeValidator(_several)] = ()
    augmentation: Augmentation = "light"
    mirror: bool | None = None
    max_images: Annotated[int, Field(ge=4)] | None = None
    refit: bool = False

    @property
    def time_limit(self) -> float | None:
        return self.budget

    @property
    def first_size(self) -> int | None:
        return None if self.resolution else FIRST_SIZE_FOR_OBJECTS if self.dense_task else FIRST_SIZE


class ThresholdedSettings(ExtractionSettings):
    thresholds: PathText = "regression"

    @model_validator(mode="after")
    def _rule_exists(self) -> Self:
        resolve_rule(self.thresholds)
        return self


class SampleSettings(ThresholdedSettings):
    probe_size: Annotated[int, Field(ge=4)] | Literal["all"] | None = None


class RankSettings(SampleSettings):
    command: ClassVar[Literal["rank", "select"]] = "rank"
    """The name by which a stored or submitted run records these settings."""
    default_scores: ClassVar[tuple[str, ...]] = DEFAULT_SCORES

    zoo: Names = ()
    max_params: Count | None = None
    max_size: ByteSize | None = None
    max_gflops: Positive | None = None
    max_download: ByteSize = 5e9
    max_latency: LatencyLimit | None = None
    licence: LicenceRule = "any"
    metric: MetricName | None = None
    scores: Names = default_scores
    sort_by: str = DEFAULT_ORDER
    seeds: Annotated[int, Field(ge=1, le=100)] = 1
    layers: bool = False
    race: bool = False
    budget: Duration | None = None
    thumbnails: bool = True
    preset: Literal["paper"] | None = None
    kernel: Kernel = "linear"
    init: Init = "he-normal"
    twin: Literal["own", "shared"] = "shared"
    twins: Annotated[int, Field(ge=1, le=100)] = 5
    twin_resolution: Resolution | Literal["full"] = 64
    dims: Annotated[int, Field(ge=1)] | Literal["full"] = 32
    lambda_: float = 1.0
    reference_model: str | None = None
    source_images: dict[str, Annotated[int, Field(ge=1)]] = {}

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        """Check the given settings, which override a preset's, and spell out the list of scores."""
        given = {name: value for name, value in given.items() if value is not None or name == "dims"}
        if given.get("dims", 32) is None:  # as in `kiteray.score`
            given["dims"] = "full"
        if isinstance(given.get("zoo"), Path):
            given["zoo"] = str(given["zoo"])
        settings = super().of(PRESETS.get(str(given.get("preset")), {}) | given)
        named = [find_score(name).name for name in settings.scores if name != "all"]
        scores = list(IMAGE_SCORES) if "all" in settings.scores else named or list(cls.default_scores)
        sort_by = find_score(settings.sort_by).name
        if "sort_by" not in given and sort_by not in scores:
            sort_by = scores[0]
        if SCORES[sort_by].needs == "reference_features" and not settings.reference_model:
            raise InputError(f"{sort_by} needs --reference-model: a model trained on the target", "reference_model")
        chosen = tuple(dict.fromkeys([*scores, sort_by]))
        return settings.model_copy(update={"scores": chosen, "sort_by": sort_by})

    def for_task(self, task: Task) -> Self:
        if self.layers and task.reads_maps:
            raise InputError(f"{task.name} joins several depths of each model already; leave out --layers", "layers")
        settings = super().for_task(task)
        if task.own_scores and self.scores[: len(self.default_scores)] == self.default_scores:
            return settings.model_copy(update={"scores": tuple(dict.fromkeys([*self.scores, *task.own_scores]))})
        return settings

    @property
    def training(self) -> VerifySettings | None:
        """How the best models are trained after the ranking, if they are."""
        return None

    @property
    def time_limit(self) -> float | None:
        return self.budget

    @property
    def named_zoos(self) -> list[str]:
        """The zoos whose models are all taken. From the catalogue, a run picks some."""
        return [zoo for zoo in self.zoo if zoo != CATALOGUE]

    @property
    def limits_cost(self) -> bool:
        """Whether some limit may leave out the larger models."""
        return bool(self.max_params or self.max_size or self.max_gflops or self.max_latency)

    @property
    def sample_seeds(self) -> range:
        return range(self.seed, self.seed + self.seeds)

    @property
    def is_staged(self) -> bool:
        return self.race or self.budget is not None

    @property
    def runs_twins(self) -> bool:
        needed = any(SCORES[name].needs == "random_features" for name in self.scores)
        return needed and self.init != "gaussian-noise"

    @property
    def runs_own_twins(self) -> bool:
        return self.runs_twins and self.twin == "own"

    def score_options(self, seed: int) -> Options:
        dims = None if self.dims == "full" else self.dims
        return Options(dims, self.kernel, self.lambda_, resolve_rule(self.thresholds), seed, self.metric)


class SelectSettings(RankSettings, VerifySettings):
    command: ClassVar[Literal["rank", "select"]] = "select"
    # Twins would take time from training, and the choice does not use them.
    default_scores: ClassVar[tuple[str, ...]] = tuple(name for name in DEFAULT_SCORES if not SCORES[name].needs)

    scores: Names = default_scores
    top: Annotated[int, Field(ge=1, le=100)] = 4
    race: bool = True
    budget: Duration = 1800

    @property
    def training(self) -> VerifySettings:
        return self

    @model_validator(mode="after")
    def _budget_allows_a_start(self) -> Self:
        if self.budget < LEAST_BUDGET:
            problem = f"not even a head fits in {self.budget:g}s, since starting the workers takes longer"
            raise InputError(f"{problem}; the least --budget is {LEAST_BUDGET}s, and most runs need minutes", "budget")
        return self


SETTINGS_BY_COMMAND: dict[str, type[RankSettings]] = {kind.command: kind for kind in (RankSettings, SelectSettings)}


def _explained(error: ValidationError) -> InputError:
    first = error.errors()[0]
    if not first["loc"]:
        return first["ctx"]["error"]
    name = first["loc"][0]
    wanted = [problem["msg"] for problem in error.errors() if problem["loc"][0] == name]
    needs = " or ".join(message.removeprefix("Input should be ").split(", unable")[0] for message in wanted)
    return InputError(f"{str(name).rstrip('_').replace('_', '-')} must be {needs}, not {first['input']!r}", str(name))
