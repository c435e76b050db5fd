"""Plots of one model: where its features lie, and its KS distances by class and by layer."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kiteray.report.drawing import BLUE, COLOURS, GREY, MARKERS, as_url, drawing, shortened
from kiteray.results.diagnostics import Diagnostics
from kiteray.results.ranking import Row

MOST_BARS = 14
LEAST_POINTS_FOR_TSNE = 30


def diagnostics_plot(diagnostics: Diagnostics, names: Sequence[str]) -> str:
    """Draw a t-SNE map of a model's features and, where there are classes, the KS of the weakest."""
    with drawing(9.5, 4.1) as figure:
        if diagnostics.ks:
            scatter, bars = figure.subplots(1, 2, width_ratios=(3, 2))
            _map_by_class(scatter, diagnostics, names)
            _ks_bars(bars, np.array(diagnostics.ks), names)
        else:
            _map_by_value(figure, diagnostics, shortened(names[0]) if names else "first label")
        return as_url(figure)


def layer_plot(rows: Sequence[Row]) -> str | None:
    """Draw KS by layer from the rows of one model's cuts, or return None if fewer than two have it."""
    cuts = sorted(
        ((row.parameters, row.layer is None, row.layer or "whole network", row.scores["ks"].value) for row in rows)
        if all("ks" in row.scores and row.scores["ks"].value for row in rows)
        else ()
    )
    if len(cuts) < 2:
        return None
    with drawing(9.5, 2.6) as figure:
        axes = figure.subplots()
        axes.plot(np.array([ks for *_, ks in cuts]), color=BLUE, marker="o")
        names = [shortened(name, 24) for *_, name, _ in cuts]
        axes.set_xticks(range(len(cuts)), names, rotation=25, ha="right", rotation_mode="anchor")
        axes.set(title="KS by layer, from input to output", ylabel="ks")
        return as_url(figure)


def _in_two_dimensions(diagnostics: Diagnostics) -> np.ndarray:
    from sklearn.manifold import TSNE

    points = np.array(diagnostics.points)
    if len(points) < LEAST_POINTS_FOR_TSNE or points.shape[1] <= 2:
        return np.pad(points, ((0, 0), (0, 1)))[:, :2]
    return TSNE(perplexity=min(30, len(points) / 4), max_iter=350, random_state=0).fit_transform(points)


def _map_by_class(axes: Axes, diagnostics: Diagnostics, names: Sequence[str]) -> None:
    (x, y), labels = _in_two_dimensions(diagnostics).T, np.array(diagnostics.labels)
    marks = [
        axes.scatter(
            x[labels == number], y[labels == number], s=13, color=colour, marker=marker, linewidths=0, zorder=2
        )
        for number, colour, marker in zip(sorted(diagnostics.hardest), COLOURS, MARKERS, strict=False)
    ]
    legend = [shortened(names[number], 20) for number in sorted(diagnostics.hardest)]
    if (others := ~np.isin(labels, diagnostics.hardest)).any():
        marks.append(axes.scatter(x[others], y[others], s=7, color=GREY, linewidths=0))
        legend.append("easier classes")
    axes.legend(marks, legend, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, markerscale=1.7, columnspacing=1)
    axes.set_title("Your images, as its features place them")
    axes.set_axis_off()


def _map_by_value(figure: Figure, diagnostics: Diagnostics, label: str) -> None:
    axes, (x, y) = figure.subplots(), _in_two_dimensions(diagnostics).T
    figure.colorbar(axes.scatter(x, y, s=13, c=diagnostics.labels, cmap="viridis"), label=label)
    axes.set_title("Your images, as its features place them")
    axes.set_axis_off()


def _ks_bars(axes: Axes, ks: np.ndarray, names: Sequence[str]) -> None:
    weakest = np.argsort(ks, kind="stable")[:MOST_BARS]
    axes.barh(range(len(weakest)), ks[weakest], color=BLUE, height=0.65)
    axes.set_yticks(range(len(weakest)), [shortened(names[number], 20) for number in weakest])
    axes.axvline(ks.mean(), color="black", linestyle="dashed", linewidth=0.8)
    subset = f", lowest {len(weakest)} of {len(ks):,}" if len(weakest) < len(ks) else ""
    axes.set(title=f"KS by class{subset}", xlabel="ks; the line is the mean of all classes", xlim=(0, 1))
    axes.set_ylim(max(len(weakest), 6) - 0.4, -0.6)
