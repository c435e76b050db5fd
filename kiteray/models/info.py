"""What is known of a model without loading it again, and the keys of its features."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from kiteray.data.images.preprocessing import Preprocessing
from kiteray.keys import key_of
from kiteray.models.catalogue.entries import CatalogueEntry
from kiteray.settings import ExtractionSettings

FEATURES = "features"
PROBABILITIES = "probabilities"
LAYER = "layer:"
CUT = "cut:"
REVISION = 4  # raise it when decoding, loading or twins change any feature's value
INFO_REVISION = 7  # raise it when models must be described again, though their cached features still hold

Precision = Literal["fp32", "bf16"]
MapLayout = Literal["channels-first", "channels-last", "tokens"]
Stamp = tuple[str, int, int]


@dataclass(frozen=True)
class InputConfig:
    """The settings that change what a model sees or computes."""

    resolution: int | None = None
    squash: bool = False
    precision: Precision | Literal["auto"] = "auto"
    twin_resolution: int | Literal["full"] = 64
    near: int | None = None
    """Without a `resolution`, the input size to come near, if the model's own is larger."""
    may_grow: bool = False
    """Whether to come `near` from a smaller size too."""


@dataclass(frozen=True)
class MapConfig(InputConfig):
    """An `InputConfig` for masks and boxes, whose features are read from feature maps."""

    map_depths: int = 3


def input_config(settings: ExtractionSettings) -> InputConfig:
    kind = MapConfig if settings.dense_task else InputConfig
    # Finding the size of a model's own twins costs another pass.
    twins: Any = getattr(settings, "twin_resolution", 64) if getattr(settings, "runs_own_twins", False) else "full"
    return kind(settings.resolution, settings.squash, settings.precision, twins, settings.first_size)


class MapLayer(NamedTuple):
    """A module whose output is a feature map. Its name and layout hold at any input size, and for twins."""

    name: str
    layout: MapLayout
    channels: int
    stride: float
    """The input's side divided by the map's."""


@dataclass(frozen=True)
class OutputInfo:
    """An output's width, and how many parameters, layers and GFLOPs it depends on."""

    parameters: int
    layers: int
    width: int
    gflops: float


@dataclass(frozen=True)
class WholeInfo:
    """A checkpoint with its own head for masks or for boxes."""

    task: str
    weights: str
    parameters: int
    gflops: float


@dataclass(frozen=True)
class Twin:
    """An untrained copy of an architecture, whose weights are drawn by the rule `init` from `seed`."""

    init: str
    seed: int


@dataclass(frozen=True)
class ModelInfo:
    """What loading a model once has shown. It is cached, so that a repeat needs no torch."""

    weights: str
    architecture: str
    preprocessing: Preprocessing
    twin_preprocessing: Preprocessing
    precision: Precision
    gflops: float
    extents: dict[str, OutputInfo]
    """The features and each cut, by the output's name."""
    layers: dict[str, int]
    """The width of each output of the full-network embedding, in order."""
    has_classifier: bool
    source_images: int | None
    files: list[Stamp]
    notes: list[str] = field(default_factory=list)
    """What the user should know of how the weights were read, as clauses."""
    licence: str | None = None
    has_batch_norm: bool = False
    has_attention: bool = False
    weight_scale: float = 1
    """The root mean square of a weight matrix, as the median over the layers."""
    largest_size: int = 0
    """The input size that the user has fixed, or else the checkpoint's own."""
    maps: list[MapLayer] = field(default_factory=list)
    """For masks and boxes, the maps that the features are read from."""
    whole: WholeInfo | None = None

    def is_current(self) -> bool:
        """Say whether the model's files are as they were when it was described."""
        return stamps([path for path, _, _ in self.files]) == self.files


@dataclass(frozen=True)
class Network:
    """A checkpoint or one of its twins, which is what a model actor holds."""

    info: ModelInfo
    twin: Twin | None = None

    @property
    def preprocessing(self) -> Preprocessing:
        return self.info.twin_preprocessing if self.twin else self.info.preprocessing

    @property
    def gflops(self) -> float:
        return self.info.gflops * (self.preprocessing.geometry.size / self.info.preprocessing.geometry.size) ** 2

    @cached_property
    def key(self) -> str:
        weights = asdict(self.twin) if self.twin else self.info.weights
        maps = [layer.name for layer in self.info.maps]
        return key_of(REVISION, self.info.architecture, weights, asdict(self.preprocessing), self.info.precision, *maps)


@dataclass(frozen=True)
class ModelFacts:
    """What can be known of a model before any weights are downloaded."""

    parameters: int
    gflops: float
    input_size: int
    licence: str | None

    @classmethod
    def of(cls, entry: CatalogueEntry, resolution: int | None) -> "ModelFacts":
        """Take them from the catalogue. At another size than its own, its GFLOPs are scaled by the pixels."""
        return cls(entry.parameters, entry.gflops_at(resolution), resolution or entry.input_size, entry.licence)


def note_on(model: str, clauses: list[str]) -> str:
    """Join a model's notes into one sentence."""
    return f"{model}: {'; '.join(clauses)}."


def stamps(paths: list[str]) -> list[Stamp]:
    """List the path, size and time of change of each file that exists."""
    found = ((path, Path(path).stat()) for path in paths if Path(path).exists())
    return [(path, status.st_size, status.st_mtime_ns) for path, status in found]
