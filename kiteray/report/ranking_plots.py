"""Plots of all the models, each marked with its rank."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from kiteray.report.drawing import BLUE, GREY, as_url, drawing
from kiteray.results.ranking import Row
from kiteray.scores.table import SCORES

MOST_NUMBERED = 12
COSTS = (
    ("parameters", "parameters", 1),
    ("gflops", "GFLOPs an image", 1),
    ("images_per_second", "images a second", -1),
)


def pareto_front(costs: np.ndarray, qualities: np.ndarray) -> np.ndarray:
    """Return the indices of the points that are better than every cheaper one, cheapest first."""
    order = np.lexsort((-qualities, costs))
    best_before = np.maximum.accumulate(np.append(-np.inf, qualities[order]))[:-1]
    return order[qualities[order] > best_before]


def cost_plot(ranked: Sequence[Row], score: str) -> str:
    """Draw a score against each cost, with the Pareto front."""
    known = [cost for cost in COSTS if any(getattr(row, cost[0]) for row in ranked)]
    with drawing(9.5, 3.3) as figure:
        panels = figure.subplots(1, max(1, len(known)), sharey=True, squeeze=False)[0]
        for axes, (field, label, direction) in zip(panels, known, strict=False):
            rows = [row for row in ranked if getattr(row, field)]
            costs, values = np.array([getattr(row, field) for row in rows]), _values(rows, score)
            front = pareto_front(direction * costs, SCORES[score].sign * values)
            axes.plot(costs[front], values[front], color=BLUE, drawstyle="steps-post", linewidth=1)
            _mark(axes, rows, costs, values, front.tolist())
            axes.set(xscale="log", xlabel=label)
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if costs.max() < 100 * costs.min() else (1,)))
            axes.xaxis.set_major_formatter(EngFormatter(sep="") if costs.max() > 1e4 else "{x:g}")
            axes.xaxis.set_minor_formatter(NullFormatter())
            axes.set_xlim(costs.min() / 1.7, costs.max() * 1.7)
        panels[0].set_ylabel(score)
        return as_url(figure)


def alignment_plot(ranked: Sequence[Row]) -> str | None:
    """Draw `ta` against `ra`, or return None if no row has both."""
    rows = [row for row in ranked if all(name in row.scores and row.scores[name].value for name in ("ta", "ra"))]
    if not rows:
        return None
    with drawing(6, 3.3) as figure:
        axes, ta, ra = figure.subplots(), _values(rows, "ta"), _values(rows, "ra")
        _mark(axes, rows, ra, ta, [0])
        axes.set(xlabel="ra: agreement with an untrained network", ylabel="ta: agreement with your labels")
        axes.set(xlim=(0, 1.12 * ra.max()), ylim=(0, 1.12 * ta.max()))
        axes.axline((0, 0), (ra[0], ta[0]), color=BLUE, linestyle="dashed", linewidth=0.8)
        return as_url(figure)


def _values(rows: Sequence[Row], score: str) -> np.ndarray:
    return np.array([row.scores[score].value for row in rows], dtype=float)


def _mark(axes: Axes, rows: Sequence[Row], x: np.ndarray, y: np.ndarray, notable: list[int]) -> None:
    axes.scatter(x, y, s=18, facecolors="none", edgecolors=GREY if len(rows) > MOST_NUMBERED else "#555")
    axes.scatter(x[notable], y[notable], s=30, color=BLUE, zorder=3)
    axes.margins(y=0.12)
    for index in range(len(rows)) if len(rows) <= MOST_NUMBERED else {0, *notable[-MOST_NUMBERED:]}:
        axes.annotate(
            str(rows[index].rank), (x[index], y[index]), xytext=(-4, 4), textcoords="offset points", ha="right"
        )
