"""How a ridge regression's held-out error falls as it is fitted to more images."""

import numpy as np

from kiteray.errors import NotApplicable
from kiteray.scores.labels import Labels

MOST_IMAGES, LEAST_IMAGES = 1000, 40
REPEATS, HELD_OUT_SHARE = 24, 0.25
SHARES = (0.25, 0.5, 1)
PENALTY = 0.3  # for rows of unit length


def learning_curve(features: np.ndarray, labels: Labels) -> tuple[list[int], list[float]]:
    """Give three numbers of images, each twice the last, and the mean error at each over random splits by group.

    The error is the share of wrong classes or, without classes, the share of the variance that is left.
    """
    count = min(len(labels), MOST_IMAGES)
    groups = np.arange(count) if labels.groups is None else np.unique(labels.groups[:count], return_inverse=True)[1]
    if groups.max() < LEAST_IMAGES:
        raise NotApplicable("there are too few different images")
    rows = features[:count].astype(float) - features[:count].mean(axis=0)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
    kernel, targets, generator = rows @ rows.T, labels.matrix[:count], np.random.default_rng(0)
    sizes, errors = np.zeros(len(SHARES)), np.zeros(len(SHARES))
    for _ in range(REPEATS):
        places = generator.permutation(groups.max() + 1)[groups] / (groups.max() + 1)
        held_out, true = places >= 1 - HELD_OUT_SHARE, targets[places >= 1 - HELD_OUT_SHARE]
        for index, share in enumerate(SHARES):
            own = places < share * (1 - HELD_OUT_SHARE)
            mean, ridge = targets[own].mean(axis=0), kernel[np.ix_(own, own)] + PENALTY * np.eye(own.sum())
            predicted = kernel[np.ix_(held_out, own)] @ np.linalg.solve(ridge, targets[own] - mean) + mean
            if labels.has_classes:
                errors[index] += np.mean(predicted.argmax(axis=1) != true.argmax(axis=1))
            else:
                errors[index] += np.mean((predicted - true) ** 2) / targets.var(axis=0).mean()
            sizes[index] += own.sum()
    return np.rint(sizes / REPEATS).astype(int).tolist(), (errors / REPEATS).round(4).tolist()
