"""Why a model scores as it does: where its features lie, and which classes they fail to tell apart."""

from collections import Counter
from typing import Any

import numpy as np

from kiteray.scores.held_out import class_outputs
from kiteray.scores.inputs import ScoreInput
from kiteray.scores.ks import strongest
from kiteray.scores.linalg import principal_components, unit_rows, varying_columns, z_scored
from kiteray.scores.regions import RegionInputs
from kiteray.scores.signed_ks import signed_ks

REVISION = 1
MOST_POINTS = 500
COMPONENTS = 16
HARDEST = 7
CONFUSIONS = 4
EXAMPLES = 4


def diagnose(inputs: ScoreInput) -> dict[str, Any]:
    """Compute the fields of a `Diagnostics`: a projection of the features, hard classes and confusions."""
    if inputs.labels.regions is not None:
        inputs = RegionInputs(inputs).whole
    labels = inputs.labels
    if not labels.has_classes:
        return _projection(inputs, np.arange(len(labels)), np.nan_to_num(labels.values[:, 0], nan=0.5))
    classes, predicted = labels.classes, class_outputs(inputs).argmax(axis=1)
    ks = np.array([strongest(own[None]) for own in signed_ks(inputs.features, classes)])
    hardest = np.lexsort((ks, labels.class_means((predicted == classes)[:, None].astype(float))[:, 0]))[:HARDEST]
    mistakes = Counter((true, other) for true, other in zip(classes, predicted, strict=True) if true != other)
    confusions = [
        {
            "true": int(true),
            "predicted": int(other),
            "count": count,
            "mistaken": np.flatnonzero((classes == true) & (predicted == other))[:EXAMPLES].tolist(),
            "typical": _typical_row(classes, predicted, other),
        }
        for (true, other), count in mistakes.most_common(CONFUSIONS)
    ]
    # Among a thousand classes, the hardest would otherwise be left out of the projection.
    early = np.flatnonzero(np.isin(classes, hardest))[: MOST_POINTS // 2]
    rows = np.array(list(dict.fromkeys([*early, *range(len(classes))])))
    found = {"hardest": hardest.tolist(), "ks": ks.round(4).tolist(), "confusions": confusions}
    totals = {"mistakes": mistakes.total(), "class_sizes": np.bincount(classes).tolist()}
    return _projection(inputs, rows, classes) | found | totals


def _typical_row(classes: np.ndarray, predicted: np.ndarray, wanted: int) -> int:
    """The first correctly predicted row of a class, or else its first row."""
    rows = np.flatnonzero(classes == wanted)
    return int(rows[np.argmax(predicted[rows] == wanted)])


def _projection(inputs: ScoreInput, rows: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    shown = rows[:MOST_POINTS]
    points = principal_components(unit_rows(z_scored(varying_columns(inputs.features[shown]))), COMPONENTS)
    return {"points": points.round(3).tolist(), "labels": labels[shown].tolist()}
