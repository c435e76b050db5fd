"""Turning the stored rows of masks and boxes, which hold several regions of a picture, into a row for each region."""

from dataclasses import replace

import numpy as np

from kiteray.errors import NotApplicable
from kiteray.scores.inputs import ScoreInput
from kiteray.scores.labels import BACKGROUND, EDGE, Labels
from kiteray.scores.linalg import spectrum, standardised_rows

COMPONENTS = 256
SPARE_COMPONENTS = 32
POWER_STEPS = 2


class RegionInputs:
    """A sample's `ScoreInput` with a row for each region. A picture's rows are in one group."""

    def __init__(self, inputs: ScoreInput) -> None:
        labels, options = inputs.labels, replace(inputs.options, metric=None)
        self._used, self._is_edge = classed_regions(labels), labels.values[..., 4] == EDGE

        def rows(array: np.ndarray, chosen: np.ndarray = self._used) -> np.ndarray:
            return array.reshape(*chosen.shape, -1)[chosen]

        features = rows(inputs.features)
        self.whole = replace(inputs, features=features, labels=region_labels(labels), options=options)
        self.whole.components = _compact(features)
        for name in ("random_features", "reference_features"):
            if (array := getattr(inputs, name)) is not None:
                setattr(self.whole, name, _compact(rows(array)))
        if self._is_edge.any():
            offsets = Labels.of(labels.values[self._is_edge][:, 5:], labels.units[self._is_edge.nonzero()[0]])
            strips = _compact(rows(inputs.features, self._is_edge))
            self.whole.edges = ScoreInput(strips, offsets, options, components=strips)

    def take(self, pictures: np.ndarray) -> ScoreInput:
        """The rows of some pictures."""
        own, edges = (np.flatnonzero(np.isin(each.nonzero()[0], pictures)) for each in (self._used, self._is_edge))
        if not len(own):
            raise NotApplicable("no picture has a class")
        taken = self.whole.take(own)
        return replace(taken, whole=self.whole, edges=taken.edges.take(edges) if taken.edges and len(edges) else None)


def classed_regions(labels: Labels) -> np.ndarray:
    """Mark, as pictures × regions, those whose class occurs in another group too, so that it can be learnt there."""
    numbers = labels.values[..., 4].astype(int)
    pairs = np.unique(np.column_stack([numbers.ravel(), labels.units.repeat(numbers.shape[1])]), axis=0)
    classes, groups = np.unique(pairs[:, 0], return_counts=True)
    used = np.isin(numbers, classes[(classes >= BACKGROUND) & (groups > 1)])
    if not used.any():
        raise NotApplicable("needs classes that occur in two or more pictures")
    return used


def region_labels(labels: Labels) -> Labels:
    """The classes and groups of the `classed_regions`."""
    used = classed_regions(labels)
    return Labels.of(labels.values[used][:, 4].astype(int), labels.units[used.nonzero()[0]])


def _compact(features: np.ndarray) -> np.ndarray:
    """The leading components of the standardised rows, by seeded subspace iteration (Halko et al., 2011).

    A picture gives many wide rows. Reducing them once is what keeps the 32 halves cheap.
    """
    if not (features != features[0]).any():
        return features[:, :1]  # each score then says so
    rows = standardised_rows(features, np.float32)
    if min(rows.shape) > COMPONENTS:
        basis = np.random.default_rng(0).standard_normal((rows.shape[1], COMPONENTS + SPARE_COMPONENTS), np.float32)
        for _ in range(POWER_STEPS):
            basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
        rows = rows @ basis
    projected = rows.astype(np.float64)
    variances, vectors = (each[..., :COMPONENTS] for each in spectrum(projected))
    return vectors * np.sqrt(variances) if len(projected) < projected.shape[1] else projected @ vectors
