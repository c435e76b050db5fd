"""Ridge regression's prediction for each image without itself or its group, all from one decomposition."""

from collections.abc import Iterator, Sequence

import numpy as np

from kiteray.errors import NotApplicable
from kiteray.scores.inputs import ScoreInput, shared
from kiteray.scores.labels import Labels
from kiteray.scores.linalg import centred, require_pairwise, spectrum, standardised_rows, varying_columns

PENALTIES = np.logspace(-3, 1.5, 19)  # in units of the mean eigenvalue
SEARCH_CELLS = 360_000  # rows × label columns × the penalties that are tried on each side of the best so far


@shared
def class_outputs(inputs: ScoreInput) -> np.ndarray:
    """The probe's output for each image and class: its evidence, on top of class shares that are the same for all."""
    return held_out_evidence(inputs) + (inputs.labels.counts / len(inputs.labels)).astype(inputs.precision)


@shared
def held_out_evidence(inputs: ScoreInput) -> np.ndarray:
    """What the features add to each prediction: the prediction, less the mean label of the rows that it was fitted to.

    That mean lacks the held-out row, so it leans away from the row's own class. Where the features say little, it
    would decide against the right class every time.
    """
    errors, deviations = _held_out_errors(inputs), _label_deviations(inputs)
    evidence = deviations - errors
    for rows in _folds_by_size(inputs.labels):
        evidence[rows] += deviations[rows].sum(axis=1, keepdims=True) / (len(deviations) - rows.shape[1])
    # Unknown tags are fitted as their mean, which shrinks the evidence by the share that is known.
    return evidence / inputs.labels.known.mean(axis=0) if inputs.labels.has_unknown else evidence


@shared
def held_out_predictions(inputs: ScoreInput) -> np.ndarray:
    labels = inputs.labels
    predictions = labels.matrix - _held_out_errors(inputs)
    if labels.has_unknown:
        shares = labels.matrix.mean(axis=0)
        return shares + (predictions - shares) / labels.known.mean(axis=0)
    return predictions


def penalties_at_once(label_cells: int) -> int:
    """How many penalties are tried together for a label matrix of this size: all, or one and its neighbours."""
    return min(len(PENALTIES), 1 + 2 * _reach(label_cells))


def _reach(label_cells: int) -> int:
    return max(1, SEARCH_CELLS // label_cells)


@shared
def _label_deviations(inputs: ScoreInput) -> np.ndarray:
    targets = inputs.labels.matrix
    return np.subtract(targets, targets.mean(axis=0), dtype=inputs.precision)


@shared
def _held_out_errors(inputs: ScoreInput) -> np.ndarray:
    """The errors at the penalty that makes their squares least.

    For a small label matrix every penalty is tried. For a large one, or a half of many regions, the search starts
    where generalised cross-validation points, and moves until no penalty nearby does better.
    """
    ridge = _Ridge(inputs)
    if inputs.labels.has_unknown:
        return _errors_at_own_penalties(ridge)
    reach, centre = 1 if inputs.whole else _reach(ridge.deviations.size), ridge.likely_penalty()
    untried, least, best = set(range(len(PENALTIES))), np.inf, ridge.deviations
    while nearby := sorted(index for index in untried if abs(index - centre) <= reach):
        untried -= set(nearby)
        errors = ridge.errors(nearby)
        squares = np.einsum("ijk,ijk->ij", errors, errors).sum(axis=0, dtype=np.float64)
        if squares.min() < least:
            least, centre, best = squares.min(), nearby[squares.argmin()], errors[:, squares.argmin()].copy()
    return best


def _errors_at_own_penalties(ridge: "_Ridge") -> np.ndarray:
    """Each column's errors at its own best penalty, since a tag that is seldom known needs a stronger one."""
    best = ridge.errors([0])[:, 0]
    for penalty in range(1, len(PENALTIES)):
        errors = ridge.errors([penalty])[:, 0]
        best = np.where(np.square(errors).sum(axis=0) < np.square(best).sum(axis=0), errors, best)
    return best


class _Ridge:
    """Ridge regression with an intercept, in the features' eigenvectors, where a penalty only rescales each."""

    def __init__(self, inputs: ScoreInput) -> None:
        labels, precision = inputs.labels, inputs.precision
        self.deviations, self._folds = _label_deviations(inputs), list(_folds_by_size(labels))
        if inputs.components is None:
            rows = standardised_rows(inputs.features, precision)
        else:
            rows = centred(varying_columns(inputs.components)).astype(precision, copy=False)
        eigenvalues, vectors = spectrum(rows)
        if len(rows) < rows.shape[1]:
            self._basis = vectors.astype(precision)
        else:
            self._basis = rows @ (vectors / np.sqrt(eigenvalues)).astype(precision)
        self._projected = labels.class_sums(self._basis).T if labels.has_classes else self._basis.T @ self.deviations
        self._kept = (eigenvalues / (eigenvalues + PENALTIES[:, None] * eigenvalues.mean())).T
        """The share of each eigenvector that each penalty leaves."""
        # The intercept is refitted with each row held out, which adds 1/n to its leverage.
        self._leverages = np.square(self._basis) @ self._kept.astype(precision) + 1 / len(rows)

    def likely_penalty(self) -> int:
        """The penalty that would be best if all rows had the same leverage."""
        explained = np.sum(self._projected**2, axis=1) @ (self._kept * (2 - self._kept))
        left = np.einsum("ij,ij->i", self.deviations, self.deviations).sum(dtype=np.float64) - explained
        return int(np.argmin(left / (len(self._basis) - 1 - self._kept.sum(axis=0)) ** 2))

    def errors(self, penalties: Sequence[int]) -> np.ndarray:
        """The held-out errors, as rows × penalties × label columns."""
        basis, kept = self._basis, self._kept[:, penalties].astype(self._basis.dtype)
        weights = np.multiply(kept[:, :, None], self._projected[:, None], order="C")
        errors = (basis @ weights.reshape(len(kept), -1)).reshape(len(basis), len(penalties), -1)
        np.subtract(self.deviations[:, None], errors, out=errors)
        alone = np.ones((len(basis), len(penalties)), basis.dtype)  # what a row that is its own fold is divided by
        for rows in self._folds:
            if rows.shape[1] == 1:
                alone[rows] -= self._leverages[:, penalties][rows]
                continue
            together, identity = basis[rows], np.eye(rows.shape[1])
            for index, own in enumerate(kept.T):
                leverage = (together * own) @ together.transpose(0, 2, 1) + 1 / len(basis)
                errors[rows, index] = np.linalg.solve(identity - leverage, errors[rows, index])
        errors /= alone[:, :, None]
        return errors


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
