"""Turning a probe's outputs into probabilities, at the softmax temperature of best likelihood."""

import math

import numpy as np

SHARPNESS_BOUNDS = (1e-2, 1e3)  # one over the temperature
LOWEST_LOGIT = -60  # below it, float32's exponentials are denormal, which is slow
MOST_STEPS = 60
CLOSE = 1e-4  # a Newton step of this relative size leaves an error of about its square


def softmax(logits: np.ndarray) -> np.ndarray:
    """Overwrite each row of logits with its probabilities."""
    logits -= logits.max(axis=1, keepdims=True)
    np.exp(np.maximum(logits, LOWEST_LOGIT, out=logits), out=logits)
    logits /= logits.sum(axis=1, keepdims=True)
    return logits


def best_sharpness(outputs: np.ndarray, classes: np.ndarray, offsets: np.ndarray | None = None) -> float:
    """Find the factor at which `softmax(factor * outputs + offsets)` makes the classes most likely."""
    margins = outputs - outputs[np.arange(len(outputs)), classes][:, None]
    low, high = SHARPNESS_BOUNDS
    if margins.max() <= 0:
        return high if margins.any() else low
    # The likelihood is concave: Newton's method, with bisection wherever a step would leave the bracket.
    # It starts from the best factor for Gaussian outputs.
    start = -float(margins.mean()) / max(float(outputs.var()), 1e-12)
    sharpness, weighted = min(max(start, low), high), np.empty_like(margins)
    for _ in range(MOST_STEPS):
        np.multiply(margins, sharpness, out=weighted)
        if offsets is not None:
            weighted += offsets
        np.multiply(softmax(weighted), margins, out=weighted)
        means = weighted.sum(axis=1).astype(np.float64)
        slope, curvature = -float(means.sum()), float(np.sum(np.einsum("ij,ij->i", weighted, margins) - means**2))
        low, high = (sharpness, high) if slope >= 0 else (low, sharpness)
        step = slope / curvature if curvature > 0 else math.inf
        if abs(step) <= CLOSE * sharpness or high - low <= CLOSE**2 * low:
            return min(max(sharpness + step, low), high)
        sharpness = sharpness + step if low < sharpness + step < high else math.sqrt(low * high)
    return sharpness
