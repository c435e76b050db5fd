"""A score's input as the driver knows it: the files that hold its features. A worker reads them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kiteray.scores.diagnostics import diagnose
from kiteray.scores.inputs import Options, Provenance, ScoreInput
from kiteray.scores.labels import Labels
from kiteray.store.features import StoredRows


@dataclass
class StoredInput:
    """A `ScoreInput` without its arrays."""

    features: StoredRows
    options: Options = field(default_factory=Options)
    provenance: Provenance | None = None
    twins: list[StoredRows] = field(default_factory=list)
    noise_seed: int | None = None
    """Draws the noise that stands in for the twins' features, where there are no twins."""
    probabilities: StoredRows | None = None
    reference: StoredRows | None = None

    def read(self, rows: list[str], labels: Labels) -> ScoreInput:
        """Read the rows of a sample, given by their names in the tables."""
        inputs = ScoreInput(self.features.read(rows), labels, self.options, in_sample_order=True)
        inputs.provenance = self.provenance
        if self.twins:
            total = self.twins[0].read(rows).astype(float)
            for twin in self.twins[1:]:
                total += twin.read(rows)
            inputs.random_features = total / len(self.twins)
        elif self.noise_seed is not None:
            inputs.random_features = np.random.default_rng(self.noise_seed).standard_normal(inputs.features.shape)
        if self.probabilities:
            inputs.probabilities = self.probabilities.read(rows)
        if self.reference:
            inputs.reference_features = self.reference.read(rows)
        return inputs


def diagnose_stored(features: StoredRows, rows: list[str], labels: Labels) -> dict[str, Any]:
    return diagnose(ScoreInput(features.read(rows), labels))
