"""The input of a score, with the intermediate results that scores share."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache, wraps
from typing import Any, Literal, Self, TypeVar

import numpy as np

from kiteray.keys import digest
from kiteray.scores.labels import Labels
from kiteray.scores.linalg import FloatType, principal_components
from kiteray.scores.thresholds import ThresholdRegression

Kernel = Literal["linear", "gaussian", "laplacian"]
Result = TypeVar("Result")
ARRAYS = ("features", "random_features", "probabilities", "reference_features", "components")
KEPT_COMPONENTS, MOST_KEPT_ROWS = 100, 2000  # shared twins are the same for every model, on a sample and on its halves


@dataclass(frozen=True)
class Options:
    """The settings that change a score's value."""

    dims: int | None = 32
    kernel: Kernel = "linear"
    lambda_: float = 1.0
    thresholds: str | ThresholdRegression = "regression"
    seed: int = 0
    metric: str | None = None
    """What `probe` and `probe-accuracy` estimate, by its name in `scores.estimators`."""
    class_shares: tuple[float, ...] | None = None
    """Each class's share of the whole training split, by class number. Without it, the sample's own shares count."""

    def key(self, with_metric: bool = True) -> dict[str, Any]:
        """The options' part of a cache key. The shares matter only to a metric, and a metric only to some scores."""
        left_out = () if with_metric and self.metric else ("metric", "class_shares")
        return {name: value for name, value in asdict(self).items() if name not in left_out}


@dataclass(frozen=True)
class Provenance:
    """A model's depth and the sizes of its source and target data, which `heuristic` uses in place of features."""

    layers: int
    source_images: int
    target_images: int


@dataclass
class ScoreInput:
    """One model's features on a sample, with the labels and whatever else a score may need."""

    features: np.ndarray
    labels: Labels
    options: Options = field(default_factory=Options)
    random_features: np.ndarray | None = None
    probabilities: np.ndarray | None = None
    reference_features: np.ndarray | None = None
    provenance: Provenance | None = None
    in_sample_order: bool = False
    """Whether the rows are in a sample's order, which is the same for every model however the data is listed."""
    precision: FloatType = np.float64
    """That of the probe's arithmetic. Every other score is always in float64."""
    components: np.ndarray | None = None
    """The leading components of the standardised features. If given, `pca` and the probe start from them."""
    edges: "ScoreInput | None" = None
    """For detection, strips along moved edges of boxes, labelled by their offsets. They have the same groups."""
    whole: "ScoreInput | None" = None
    """For a half of many regions, the whole sample's input, which shows where the half need not look."""
    shared: dict[Callable[..., Any], Any] = field(default_factory=dict, init=False, repr=False)

    def take(self, rows: np.ndarray) -> Self:
        arrays = {name: value[rows] for name in ARRAYS if (value := getattr(self, name)) is not None}
        options = self.options
        if shares := options.class_shares:  # `Labels.take` numbers the classes anew, as they first appear
            numbers = dict.fromkeys(self.labels.values[rows].tolist())
            options = replace(options, class_shares=tuple(shares[number] for number in numbers))
        return replace(self, labels=self.labels.take(rows), options=options, **arrays)

    @cached_property
    def pca(self) -> np.ndarray:
        dims = self.options.dims
        if self.components is None:
            return principal_components(self.features, dims)
        # A half's first components lie among the whole's first.
        return principal_components(self.components[:, : 3 * dims if dims and self.whole else None], dims)

    @cached_property
    def random_pca(self) -> np.ndarray:
        assert self.random_features is not None
        if len(self.random_features) > MOST_KEPT_ROWS or not self.options.dims:
            return principal_components(self.random_features, self.options.dims, "twins' features")
        return _twins_components(_ByContent(self.random_features), self.options.dims)

    @cached_property
    def reference_pca(self) -> np.ndarray:
        assert self.reference_features is not None
        return principal_components(self.reference_features, self.options.dims, "reference features")


class _ByContent:
    """An array as a cache's key. It gives the array up once, so that the cache keeps only its digest."""

    def __init__(self, array: np.ndarray) -> None:
        self._arrays, self._key = [array], (array.shape, digest(array.tobytes()))

    def take(self) -> np.ndarray:
        return self._arrays.pop()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByContent) and self._key == other._key


@lru_cache(maxsize=KEPT_COMPONENTS)
def _twins_components(features: _ByContent, dims: int | None) -> np.ndarray:
    return principal_components(features.take(), dims, "twins' features")


def shared(compute: Callable[[ScoreInput], Result]) -> Callable[[ScoreInput], Result]:
    """Decorate a function that several scores need, so that it runs once for each `ScoreInput`."""

    @wraps(compute)
    def once(inputs: ScoreInput) -> Result:
        if compute not in inputs.shared:
            inputs.shared[compute] = compute(inputs)
        return inputs.shared[compute]

    return once
