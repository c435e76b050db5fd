"""The map of one model's features."""

from collections.abc import Sequence

import numpy as np

from kiteray.report.figures import COLOURS, GREY, PANEL, SHAPES, Mark, as_url, drawing, shortened
from kiteray.results.diagnostics import Diagnostics

LEAST_POINTS_FOR_TSNE = 30
EASIER = Mark(GREY, "o")


def feature_map(diagnostics: Diagnostics, names: Sequence[str]) -> str:
    """Draw a t-SNE map of a model's features, coloured by class or else by the first label."""
    (x, y), labels = _in_two_dimensions(diagnostics).T, np.array(diagnostics.labels)
    with drawing(*PANEL) as figure:
        axes = figure.subplots()
        axes.set_axis_off()
        if marks := class_marks(diagnostics):
            others = ~np.isin(labels, list(marks))
            axes.scatter(x[others], y[others], s=7, color=EASIER.colour, linewidths=0)
            for number, (colour, marker) in marks.items():
                axes.scatter(x[labels == number], y[labels == number], s=13, color=colour, marker=marker, linewidths=0)
        else:
            label = shortened(names[0]) if names else "first label"
            figure.colorbar(axes.scatter(x, y, s=13, c=labels, cmap="viridis"), label=label)
        return as_url(figure)


def class_marks(diagnostics: Diagnostics) -> dict[int, Mark]:
    """Give each of the hardest classes its mark in the map."""
    return dict(zip(sorted(diagnostics.hardest), map(Mark, COLOURS, SHAPES), strict=False))


def _in_two_dimensions(diagnostics: Diagnostics) -> np.ndarray:
    from sklearn.manifold import TSNE

    points = np.array(diagnostics.points)
    if len(points) < LEAST_POINTS_FOR_TSNE or points.shape[1] <= 2:
        return np.pad(points, ((0, 0), (0, 1)))[:, :2]
    return TSNE(perplexity=min(30, len(points) / 4), max_iter=350, random_state=0).fit_transform(points)
