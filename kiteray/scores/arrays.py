"""The public functions on plain arrays."""

import math
from dataclasses import asdict, dataclass
from numbers import Integral
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from kiteray.errors import InputError, unknown
from kiteray.scores.inputs import Kernel, Options, Provenance, ScoreInput
from kiteray.scores.labels import Labels
from kiteray.scores.signed_ks import signed_ks
from kiteray.scores.table import find_score
from kiteray.scores.thresholds import Regression, Thresholds, find_thresholds, resolve_rule


@dataclass(frozen=True, kw_only=True)
class Discriminativity(Thresholds):
    classes: np.ndarray
    """The labels, sorted: the rows of `distance`."""
    distance: np.ndarray
    """C × d signed KS distances. Positive: the class activates the feature more than other images do."""

    @property
    def ternary(self) -> np.ndarray:
        return (self.distance > self.t_plus).astype(np.int8) - (self.distance < self.t_minus)


def score(
    name: str,
    features: ArrayLike,
    labels: ArrayLike,
    *,
    random_features: ArrayLike | None = None,
    probabilities: ArrayLike | None = None,
    reference_features: ArrayLike | None = None,
    dims: int | Literal["full"] | None = 32,
    kernel: Kernel = "linear",
    lambda_: float = 1.0,
    thresholds: str | Path | Regression = "regression",
    groups: ArrayLike | None = None,
    depth: int | None = None,
    source_images: int | None = None,
    seed: int = 0,
) -> float:
    """One score of n × d features. Raises `NotApplicable`, with the reason, where it has no value."""
    chosen = find_score(name)
    if kernel not in get_args(Kernel):
        raise unknown("kernel", kernel, get_args(Kernel))
    dims = None if dims == "full" else dims
    _require_whole(1, dims=dims, depth=depth, source_images=source_images)
    _require_whole(0, seed=seed)
    if not math.isfinite(lambda_):
        raise InputError("lambda_ must be finite")
    targets = Labels.of(labels, groups)

    def optional(values: ArrayLike | None, what: str) -> np.ndarray | None:
        return None if values is None else _matrix(values, what, len(targets))

    inputs = ScoreInput(
        _matrix(features, "features", len(targets)),
        targets,
        Options(dims, kernel, lambda_, resolve_rule(thresholds), seed),
        optional(random_features, "random_features"),
        optional(probabilities, "probabilities"),
        optional(reference_features, "reference_features"),
        None if depth is None or source_images is None else Provenance(depth, source_images, len(targets)),
    )
    given = inputs.probabilities
    if given is not None and (given.min() < 0 or not np.allclose(given.sum(axis=1), 1, atol=0.02)):
        raise InputError("each row of probabilities must be non-negative and sum to 1; apply a softmax")
    return chosen(inputs)


def discriminativity(
    features: ArrayLike,
    labels: ArrayLike,
    thresholds: str | Path | Regression = "regression",
    *,
    repeats: int = 1,
    seed: int = 0,
) -> Discriminativity:
    """How each feature sets each class apart. `repeats` and `seed` belong to the `shuffle` rule."""
    rule = resolve_rule(thresholds)
    _require_whole(1, repeats=repeats)
    _require_whole(0, seed=seed)
    classes = Labels.of(labels).classes
    values = _matrix(features, "features", len(classes))
    distance = signed_ks(values, classes)
    found = find_thresholds(rule, distance, values, classes, repeats, seed)
    names, first_rows = np.unique(np.asarray(labels), return_index=True)
    return Discriminativity(**asdict(found), classes=names, distance=distance[classes[first_rows]])


def _require_whole(least: int, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None and not (isinstance(value, Integral) and int(value) >= least):
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}", name)


def _matrix(values: ArrayLike, what: str, rows: int) -> np.ndarray:
    try:
        matrix = np.asarray(values)
    except ValueError as error:
        raise InputError(f"the rows of {what} must all have the same length") from error
    if matrix.ndim != 2 or len(matrix) != rows or not matrix.size:
        raise InputError(f"{what} must have one row for each of the {rows} labels, not shape {matrix.shape}")
    if matrix.dtype.kind not in "biuf" or not np.isfinite(matrix).all():
        raise InputError(f"{what} must hold finite numbers only")
    return matrix
