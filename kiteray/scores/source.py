"""Baselines that use what a checkpoint knows of its source task."""

import math

import numpy as np

from kiteray.scores.inputs import ScoreInput


def leep(inputs: ScoreInput) -> float:
    assert inputs.probabilities is not None
    probabilities = inputs.probabilities[:, inputs.probabilities.any(axis=0)].astype(np.float64)
    joint = inputs.labels.class_sums(probabilities)
    given_source = joint / joint.sum(axis=0)
    return float(np.log(np.sum(probabilities * given_source[inputs.labels.classes], axis=1)).mean())


def nce(inputs: ScoreInput) -> float:
    assert inputs.probabilities is not None
    top = inputs.probabilities.argmax(axis=1)
    (sources, _), counts = np.unique([top, inputs.labels.classes], axis=1, return_counts=True)
    return float(counts @ np.log(counts / np.bincount(top)[sources]) / len(top))


def heuristic(inputs: ScoreInput) -> float:
    facts = inputs.provenance
    assert facts is not None
    return facts.layers + math.log(facts.source_images + facts.target_images)
