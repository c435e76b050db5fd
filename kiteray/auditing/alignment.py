"""How well two images' details agree once one is laid over the other."""

import numpy as np

from kiteray.auditing.fingerprints import SIDE, greys
from kiteray.threads import image_threads

BATCH = 256
COARSE, PADDED, MOST_SHIFT = SIDE // 2, 24, 5  # in pixels of the coarse images
LEAST_START, LEAST_COARSE = 0.35, 0.6  # pairs that correlate less after a stage go no further
LEAST_OVERLAP, MOST_STRETCH = 0.4, 1.7
NOISE = 0.15  # in greys; fainter detail is rounding, so flat images match nothing


def correlations(fingerprints: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Correlate the detail of each pair of rows, under the mirror, turn, shift and stretch that suit it best."""

    def of_batch(start: int) -> np.ndarray:
        return _correlate(*(greys(fingerprints[rows]) for rows in pairs[start : start + BATCH].T))

    with image_threads() as pool:
        return np.concatenate([np.zeros(0), *pool.map(of_batch, range(0, len(pairs), BATCH))])


def _correlate(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    found = np.zeros(len(fixed))
    coarse = _coarse(fixed)
    orientations, warps, start = _best_shifts(coarse, _coarse(moving))
    rows = np.flatnonzero(start > LEAST_START)
    fixed, moving = fixed[rows], _oriented(moving[rows])[orientations[rows], np.arange(len(rows))]
    warps, agreement = _refine(coarse[rows], _coarse(moving), warps[rows], steps=5)
    kept = agreement > LEAST_COARSE
    warps, agreement = _refine(_fine(fixed[kept]), _fine(moving[kept]), warps[kept], steps=3)
    stretches = np.linalg.svd(warps[:, :, :2], compute_uv=False)
    is_plausible = (stretches[:, 0] < MOST_STRETCH) & (stretches[:, 1] > 1 / MOST_STRETCH)
    found[rows[kept]] = np.where(is_plausible, agreement, 0)
    return found.clip(0, 1)


def _blur(sigma: float) -> np.ndarray:
    """The matrix that blurs one axis of an image."""
    weights = np.exp(-(np.subtract.outer(np.arange(SIDE), np.arange(SIDE)) ** 2) / (2 * sigma**2))
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


_FINE_BLURS = _blur(0.6), _blur(2)
_COARSE_BLURS = tuple(_blur(sigma).reshape(COARSE, 2, SIDE).mean(axis=1) for sigma in (1, 5))


def _fine(images: np.ndarray) -> np.ndarray:
    narrow, wide = (blur @ images @ blur.T for blur in _FINE_BLURS)
    return narrow - wide


def _coarse(images: np.ndarray) -> np.ndarray:
    narrow, wide = (blur @ images @ blur.T for blur in _COARSE_BLURS)
    return narrow - wide


def _oriented(images: np.ndarray) -> np.ndarray:
    """The four turns of each image and of its mirror image, as 8 × n × side × side."""
    return np.stack([np.rot90(each, turns, (1, 2)) for each in (images, images[:, :, ::-1]) for turns in range(4)])


def _best_shifts(fixed: np.ndarray, moving: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Try every orientation and shift at once. Give each pair's best orientation, its warp and its correlation."""
    from scipy import fft

    shape, shifts = (PADDED, PADDED), np.arange(-MOST_SHIFT, MOST_SHIFT + 1)
    products = fft.irfft2(fft.rfft2(_oriented(moving), shape) * fft.rfft2(fixed, shape).conj(), shape)
    products = products[:, :, shifts[:, None], shifts].swapaxes(0, 1).reshape(len(fixed), -1)
    orientations, down, across = np.unravel_index(products.argmax(axis=1), (8, len(shifts), len(shifts)))
    warps = np.tile(np.eye(2, 3, dtype=np.float32), (len(fixed), 1, 1))
    warps[:, :, 2] = np.stack([shifts[across], shifts[down]], axis=1) / (COARSE / 2)
    norms = np.linalg.norm(fixed, axis=(1, 2)) * np.linalg.norm(moving, axis=(1, 2))
    return orientations, warps, products.max(axis=1) / (norms + 1e-6)


def _refine(fixed: np.ndarray, moving: np.ndarray, warps: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Improve affine warps by inverse compositional Lucas-Kanade steps, and give them with their correlations."""
    count, side, _ = fixed.shape
    places = np.linspace(-1, 1, side, dtype=np.float32)
    grid = np.stack([np.tile(places, side), np.repeat(places, side), np.ones(side**2, np.float32)])
    slopes = np.stack(np.gradient(fixed, places[1] - places[0], axis=(2, 1)), axis=1).reshape(count, 2, 1, side**2)
    jacobians = (slopes * grid).reshape(count, 6, side**2)
    hessians = jacobians @ jacobians.transpose(0, 2, 1)
    # Stripes leave a direction free, which damping holds still.
    damping = 1e-3 * np.trace(hessians, axis1=1, axis2=2) + 1e-6
    solvers = np.linalg.inv(hessians + damping[:, None, None] * np.eye(6, dtype=np.float32)) @ jacobians
    for step in range(steps + 1):
        laid, overlap = _sample(moving, warps @ grid)
        under, floor = fixed.reshape(count, side**2) * overlap, NOISE**2 * side**2
        under_norm, laid_norm = (np.sqrt(np.einsum("ij,ij->i", each, each) + floor) for each in (under, laid))
        if step < steps:
            errors = laid * (under_norm / laid_norm)[:, None] - under
            warps = warps - 1.3 * warps[:, :, :2] @ (solvers @ errors[:, :, None]).reshape(count, 2, 3)
    agreement = np.einsum("ij,ij->i", under, laid) / (under_norm * laid_norm)
    return warps, np.where(overlap.mean(axis=1) > LEAST_OVERLAP, agreement, 0)


def _sample(images: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate images at n × 2 × k places from -1 to 1. Give the values, 0 outside, and which places are inside."""
    count, side, _ = images.shape
    inside = (np.abs(places) < 1 + 1 / side).all(axis=1)
    places = ((places + 1) * ((side - 1) / 2)).clip(0, side - 1.001)
    whole = places.astype(np.int32)
    across, down = (places - whole.astype(np.float32)).swapaxes(0, 1)
    flat, corners = images.ravel(), whole[:, 1] * side + whole[:, 0] + side**2 * np.arange(count)[:, None]
    top, bottom = (flat[each] * (1 - across) + flat[each + 1] * across for each in (corners, corners + side))
    return (top + down * (bottom - top)) * inside, inside
