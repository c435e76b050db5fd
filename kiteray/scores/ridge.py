"""The linear probe: ridge regression, with every held-out prediction from one decomposition."""

from collections.abc import Iterator

import numpy as np

from kiteray.errors import NotApplicable
from kiteray.scores.inputs import ScoreInput, shared
from kiteray.scores.labels import Labels
from kiteray.scores.linalg import centred, principal_components, require_pairwise, unit_rows, varying_columns, z_scored

PENALTIES = np.logspace(-3, 1.5, 19)  # in units of the mean eigenvalue
SHARPNESS_BOUNDS = (1e-2, 1e3)  # of the softmax: one over its temperature


def probe(inputs: ScoreInput) -> float:
    """The mean held-out probability of the true class or, without classes, the held-out R²."""
    labels = inputs.labels
    predictions = held_out_predictions(inputs)
    if not labels.has_classes:
        return float(1 - np.sum((labels.matrix - predictions) ** 2) / np.sum(centred(labels.matrix) ** 2))
    margins = predictions - predictions.max(axis=1, keepdims=True)
    true_margins = margins[np.arange(len(margins)), labels.classes]

    # The likelihood is concave in the sharpness, so bisection on its slope finds the best.
    low, high = SHARPNESS_BOUNDS
    for _ in range(28):
        sharpness = np.sqrt(low * high)
        weights = np.exp(sharpness * margins)
        totals = weights.sum(axis=1)
        rising = np.sum(true_margins - (weights * margins).sum(axis=1) / totals) >= 0
        low, high = (sharpness, high) if rising else (low, sharpness)
    return float(np.mean(np.exp(sharpness * true_margins) / totals))


def probe_of_guessing(labels: Labels) -> float:
    """The `probe` score of guessing by the classes' shares, or by the labels' mean."""
    return float(np.sum((labels.counts / len(labels)) ** 2)) if labels.has_classes else 0


def probe_accuracy(inputs: ScoreInput) -> float:
    classes = inputs.labels.classes
    return float(np.mean(held_out_predictions(inputs).argmax(axis=1) == classes))


@shared
def held_out_predictions(inputs: ScoreInput) -> np.ndarray:
    targets = inputs.labels.matrix
    folds = list(_folds_by_size(inputs.labels))
    components = principal_components(unit_rows(z_scored(varying_columns(inputs.features))), None)
    eigenvalues = np.sum(components**2, axis=0)
    # The intercept is refitted with each row held out. Centred labels alone would leak that row's class.
    basis = np.column_stack([np.full(len(targets), len(targets) ** -0.5), components / np.sqrt(eigenvalues)])
    projected = basis.T @ targets

    def held_out_errors(penalty: float) -> np.ndarray:
        shrunk = basis * np.append(1, eigenvalues / (eigenvalues + penalty))
        errors = targets - shrunk @ projected
        for rows in folds:
            leverage = shrunk[rows] @ basis[rows].transpose(0, 2, 1)
            errors[rows] = np.linalg.solve(np.eye(rows.shape[1]) - leverage, errors[rows])
        return errors

    candidates = map(held_out_errors, PENALTIES * eigenvalues.mean())
    return targets - min(candidates, key=lambda errors: float(np.sum(errors**2)))


def _folds_by_size(labels: Labels) -> Iterator[np.ndarray]:
    """The rows held out together, as one folds × size array for each size of group."""
    groups = labels.units
    sizes = np.bincount(groups)
    if len(sizes) < 2:
        raise NotApplicable("needs at least two groups, to hold one out")
    require_pairwise(int(sizes.max()))
    order = np.argsort(groups, kind="stable")
    for size in np.unique(sizes):
        yield order[sizes[groups[order]] == size].reshape(-1, size)
