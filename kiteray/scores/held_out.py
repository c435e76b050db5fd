"""Ridge regression's prediction for each image without itself or its group, all from one decomposition."""

from collections.abc import Iterator

import numpy as np

from kiteray.errors import NotApplicable
from kiteray.scores.inputs import ScoreInput, shared
from kiteray.scores.labels import Labels
from kiteray.scores.linalg import principal_components, require_pairwise, unit_rows, varying_columns, z_scored

PENALTIES = np.logspace(-3, 1.5, 19)  # in units of the mean eigenvalue


@shared
def class_outputs(inputs: ScoreInput) -> np.ndarray:
    """The probe's output for each image and class: its evidence, on top of class shares that are the same for all."""
    return held_out_evidence(inputs) + inputs.labels.counts / len(inputs.labels)


@shared
def held_out_evidence(inputs: ScoreInput) -> np.ndarray:
    """What the features add to each prediction: the prediction, less the mean label of the rows that it was fitted to.

    That mean lacks the held-out row, so it leans away from the row's own class. Where the features say little, it
    would decide against the right class every time.
    """
    targets, groups = inputs.labels.matrix, inputs.labels.units
    predictions, sizes = held_out_predictions(inputs), np.bincount(groups)
    sums = np.add.reduceat(targets[np.argsort(groups, kind="stable")], np.cumsum(sizes) - sizes)
    return predictions - ((targets.sum(axis=0) - sums) / (len(groups) - sizes)[:, None])[groups]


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
