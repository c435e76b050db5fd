"""`kiteray.score` and `kiteray.discriminativity`, the public functions on plain arrays."""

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
from kiteray.scores.thresholds import ThresholdRegression, Thresholds, find_thresholds, resolve_rule


@dataclass(frozen=True, kw_only=True)
class Discriminativity(Thresholds):
    """The signed KS distance of every class and feature, with the thresholds `t_minus` and `t_plus`."""

    classes: np.ndarray
    """The labels, sorted: the rows of `distance`."""
    distance: np.ndarray
    """C × d signed KS distances. Positive: the class activates the feature more than other images do."""

    @property
    def ternary(self) -> np.ndarray:
        """The distances as −1 below `t_minus`, +1 above `t_plus`, and 0 between them."""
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
    thresholds: str | Path | ThresholdRegression = "regression",
    groups: ArrayLike | None = None,
    depth: int | None = None,
    source_images: int | None = None,
    seed: int = 0,
) -> float:
    """Compute one transferability score from features that you already have. It needs neither torch nor Ray.

    Args:
        name: The score, such as `"probe"`, `"kite"` or `"logme"`. `kiteray scores` lists them all.
        features: An n × d matrix, with one row for each image.
        labels: The n class names or numbers. Fractions, or an n × k matrix, make a regression or multi-label target.
            In a matrix of zeros and ones, NaN marks an unknown tag.
        random_features: The mean features of untrained twins on the same images, for `kite`, `kite-linear`, `ra`
            and `hsic`.
        probabilities: The source classifier's probabilities, in n rows that each sum to 1, for `leep` and `nce`.
        reference_features: The features of a model that was trained on the target, for `rsa` and `dds`.
        dims: How many principal components to keep, in the scores that use them. `"full"` or None keeps all.
        kernel: The kernel of `kite` and its parts: `"linear"`, `"gaussian"` or `"laplacian"`.
        lambda_: The weight of `ra` in `kite-linear`.
        thresholds: The threshold rule of `ks-share`, as in `discriminativity`.
        groups: A group for each image, such as its patient. Held-out scores keep each group on one side.
        depth: The model's number of convolutions and linear layers, for `heuristic`.
        source_images: The number of images that the model was pretrained on, for `heuristic`.
        seed: The seed of the split in `logistic`, and of the `"shuffle"` threshold rule.

    Returns:
        The score's value. Higher is better, except for `ra` and `hsic`.

    Raises:
        InputError: The score is unknown, an array has the wrong shape or is not finite, or an option is invalid.
        NotApplicable: The score has no value on this input, or lacks an array that it needs. The message says why.

    Example:
        >>> import kiteray
        >>> features = [[0.0, 1.0], [0.2, 0.9], [1.0, 0.1], [0.9, 0.0]]
        >>> round(kiteray.score("ta", features, ["cat", "cat", "dog", "dog"]), 2)
        0.99
    """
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
    thresholds: str | Path | ThresholdRegression = "regression",
    *,
    repeats: int = 1,
    seed: int = 0,
) -> Discriminativity:
    """Measure how well each feature sets each class apart, by its signed Kolmogorov-Smirnov distance.

    Args:
        features: An n × d matrix, with one row for each image.
        labels: The n class names or numbers.
        thresholds: The rule that tells a distance from noise: `"regression"`, `"regression-balanced"`,
            `"shuffle"`, `"analytic"`, or the path of a fit that `kiteray thresholds --save` wrote. Outside the
            class sizes that it was fitted on, a regression gives way to `"analytic"`.
        repeats: How many shuffles the `"shuffle"` rule averages.
        seed: The seed of those shuffles.

    Returns:
        A `Discriminativity`. Its `distance` has a row for each of the sorted `classes` and a column for each
        feature, and is positive where the class activates the feature more than other images do. `ternary` is that
        matrix as −1, 0 or +1, by the thresholds `t_minus` and `t_plus`. `rule` names the rule that was applied.

    Raises:
        InputError: An array has the wrong shape or is not finite, or the rule or another option is invalid.
        NotApplicable: The labels are not classes, or there is only one class.

    Example:
        >>> import kiteray
        >>> features = [[0.0, 1.0], [0.2, 0.9], [1.0, 0.1], [0.9, 0.0]]
        >>> found = kiteray.discriminativity(features, ["cat", "cat", "dog", "dog"])
        >>> found.classes.tolist(), found.distance.tolist()
        (['cat', 'dog'], [[-1.0, 1.0], [1.0, -1.0]])
    """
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
