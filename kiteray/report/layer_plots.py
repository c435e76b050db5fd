"""The distributions of signed KS distances: overall, by layer and by class."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from kiteray.report.figures import BLUE, ORANGE, drawing, shortened
from kiteray.text import escape_controls

REAL, SHUFFLED = BLUE, ORANGE
EDGES = np.linspace(-1, 1, 51)
MOST_CLASSES = 40
MOST_NAMED_LAYERS = 60

Pair = tuple[np.ndarray, np.ndarray]
"""KS distances with the real labels, and with shuffled ones."""


def plot_layers(
    path: str | os.PathLike[str],
    title: str,
    by_layer: Mapping[str, Pair],
    classes: Sequence[str],
    thresholds: tuple[float, float],
) -> None:
    real, shuffled = (np.hstack(side) for side in zip(*by_layer.values(), strict=True))
    by_strength = np.argsort(-np.abs(real).mean(axis=1))
    shown = by_strength[np.linspace(0, len(classes) - 1, min(len(classes), MOST_CLASSES)).astype(int)]
    with drawing(12, 12) as figure:
        figure.suptitle(escape_controls(title), fontsize=12)
        overall, layer_axes, class_axes = figure.subplots(3, height_ratios=[2, 3, 3])
        for distance, colour, label in ((real, REAL, "real labels"), (shuffled, SHUFFLED, "shuffled labels")):
            overall.stairs(_shares(distance), EDGES, color=colour, fill=True, alpha=0.6, label=label)
        overall.vlines(thresholds, 0, _shares(shuffled).max(), colors="grey", linestyles="dashed", label="thresholds")
        overall.set(
            title="All features and classes", xlabel="signed KS distance D", ylabel="share of pairs", xlim=(-1, 1)
        )
        overall.legend()
        _split_violins(layer_axes, by_layer, thresholds, "By layer, from input to output")
        subset = f" ({len(shown)} of {len(classes):,})" if len(shown) < len(classes) else ""
        by_class = {classes[index]: (real[index], shuffled[index]) for index in shown}
        _split_violins(class_axes, by_class, thresholds, f"By class, most distinct first{subset}")
        figure.savefig(path, dpi=110)


def _shares(distance: np.ndarray) -> np.ndarray:
    return np.histogram(distance, EDGES)[0] / distance.size


def _split_violins(axes: Axes, pairs: Mapping[str, Pair], thresholds: tuple[float, float], title: str) -> None:
    centres = (EDGES[1:] + EDGES[:-1]) / 2
    for position, pair in enumerate(pairs.values()):
        shares = [_shares(side) for side in pair]
        scale = 0.48 / np.max(shares)
        for side, colour, direction in zip(shares, (REAL, SHUFFLED), (1, -1), strict=True):
            axes.fill_betweenx(centres, position, position + direction * scale * side, color=colour, linewidth=0)
    for threshold in thresholds:
        axes.axhline(threshold, color="grey", linestyle="dashed", linewidth=0.8)
    step = -(-len(pairs) // MOST_NAMED_LAYERS)
    names = list(map(shortened, pairs))
    axes.set_xticks(range(0, len(pairs), step), names[::step], rotation=60, ha="right", rotation_mode="anchor")
    axes.set(title=title, ylabel="D", ylim=(-1, 1), xlim=(-0.7, len(pairs) - 0.3))
