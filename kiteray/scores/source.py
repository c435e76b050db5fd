"""Baselines that use what a checkpoint knows of its source task."""

import math

import numpy as np

from kiteray.scores.inputs import Sample


def leep(sample: Sample) -> float:
    assert sample.probabilities is not None
    probabilities = sample.probabilities[:, sample.probabilities.any(axis=0)].astype(np.float64)
    joint = sample.labels.class_sums(probabilities)
    given_source = joint / joint.sum(axis=0)
    return float(np.log(np.sum(probabilities * given_source[sample.labels.classes], axis=1)).mean())


def nce(sample: Sample) -> float:
    assert sample.probabilities is not None
    top = sample.probabilities.argmax(axis=1)
    (sources, _), counts = np.unique([top, sample.labels.classes], axis=1, return_counts=True)
    return float(counts @ np.log(counts / np.bincount(top)[sources]) / len(top))


def heuristic(sample: Sample) -> float:
    facts = sample.provenance
    assert facts is not None
    return facts.layers + math.log(facts.source_images + facts.target_images)
