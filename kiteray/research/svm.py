"""A linear SVM on the full-network embedding, against the same on the last layer."""

import numpy as np
from pydantic import BaseModel

from kiteray.research.memmap import Activations
from kiteray.scores.embedding import Statistics, svm_accuracy
from kiteray.scores.halves import draw_half
from kiteray.scores.labels import Labels
from kiteray.scores.thresholds import ThresholdRegression

MOST_IMAGES = 4000


class Comparison(BaseModel):
    """A linear SVM's held-out accuracy on the embedding and on the last layer."""

    accuracy: float
    last_layer_accuracy: float
    training_images: int
    held_out_images: int
    held_out: str


def compare_with_last_layer(
    extracted: Activations, training_rows: int, statistics: Statistics, rule: str | ThresholdRegression, seed: int
) -> Comparison | None:
    """Train and test both SVMs, or return None if too little can be held out.

    `statistics` were fitted to the first `training_rows` rows of `extracted`.
    """
    generator, entries = np.random.default_rng(seed), extracted.entries
    names = np.array([str(entry.label) for entry in entries])
    training = np.arange(training_rows)
    seen_splits, seen_groups = ({getattr(entries[row], part) for row in training} for part in ("split", "group"))
    unseen: dict[str | None, list[int]] = {}
    for row, entry in enumerate(entries[training_rows:], training_rows):
        if entry.label and entry.split not in seen_splits and (not entry.group or entry.group not in seen_groups):
            unseen.setdefault(entry.split, []).append(row)
    split = next((name for name in ("test", "val") if name in unseen), None)
    if split:
        held_out = np.array(unseen[split])
    else:
        groups = [entries[row].group or "" for row in training] if entries[0].group else None
        held_out = draw_half(Labels.of(names[training], groups), generator)
        training = np.setdiff1d(training, held_out)
    training, held_out = (np.sort(generator.permutation(rows)[:MOST_IMAGES]) for rows in (training, held_out))
    if len(set(names[training])) < 2 or not held_out.size:
        return None
    if not split:  # the held-out half must have no say in which features are kept
        statistics = Statistics.fit(
            statistics.form, extracted.layers[training], Labels.of(names[training]).classes, rule, seed
        )

    def accuracy(activations: np.ndarray, fitted: Statistics) -> float:
        return svm_accuracy(
            fitted.apply(activations[training]), names[training], fitted.apply(activations[held_out]), names[held_out]
        )

    return Comparison(
        accuracy=accuracy(extracted.layers, statistics),
        last_layer_accuracy=accuracy(extracted.features, Statistics.fit("standardised", extracted.features[training])),
        training_images=len(training),
        held_out_images=len(held_out),
        held_out=f"the {split} split" if split else "the other half",
    )
