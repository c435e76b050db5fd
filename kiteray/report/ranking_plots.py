"""Plots of all the models, each marked with its rank."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, Locator, LogLocator, NullFormatter

from kiteray.report.figures import BLUE, GREY, ORANGE, PANEL, Plot, as_url, drawing
from kiteray.results.ranking import Row

MOST_NUMBERED = 12
COSTS = (
    ("parameters", "parameters", 1),
    ("gflops", "GFLOPs an image", 1),
    ("images_per_second", "images a second", -1),
    ("latency_ms", "milliseconds for one image", 1),
)


def pareto_front(costs: np.ndarray, qualities: np.ndarray) -> np.ndarray:
    """Return the indices of the points that are better than every cheaper one, cheapest first."""
    order = np.lexsort((-qualities, costs))
    best_before = np.maximum.accumulate(np.append(-np.inf, qualities[order]))[:-1]
    return order[qualities[order] > best_before]


def with_speeds(rows: Sequence[Row]) -> list[Row]:
    """Give each cut the speed of its whole network, which is the only one that is timed."""
    speeds = {row.model: row.images_per_second for row in rows if row.images_per_second}
    return [row.model_copy(update={"images_per_second": speeds.get(row.model)}) for row in rows]


class CostPlot(NamedTuple):
    """A plot of quality against one cost, and whether its Pareto front has enough points to be a line."""

    plot: Plot
    has_line: bool


def cost_plots(ranked: Sequence[Row], score: str, sign: int, name: str) -> Iterator[CostPlot]:
    """Draw a score, as `name`, against each cost. Rows that were scored on fewer images make no Pareto front."""
    for field, label, direction in COSTS:
        if not (rows := [row for row in ranked if getattr(row, field)]):
            continue
        costs, values = np.array([getattr(row, field) for row in rows]), _values(rows, score)
        is_raced = np.array([row.probe_size < ranked[0].probe_size for row in rows])
        finalists = np.flatnonzero(~is_raced)
        front = finalists[pareto_front(direction * costs[finalists], sign * values[finalists])]
        with drawing(*PANEL) as figure:
            axes = figure.subplots()
            axes.plot(costs[front], values[front], color=BLUE, drawstyle="steps-post", linewidth=1)
            axes.set(
                xscale="log", xlabel=label, ylabel=textwrap.fill(name, 24), xlim=(costs.min() / 1.7, costs.max() * 1.7)
            )
            axes.xaxis.set_major_locator(_ticks(*axes.get_xlim()))
            axes.xaxis.set_major_formatter(EngFormatter(sep="") if costs.max() > 1e4 else "{x:g}")
            axes.xaxis.set_minor_formatter(NullFormatter())
            _mark(axes, rows, costs, values, front.tolist(), is_raced)
            plot = Plot(as_url(figure), f"{name} against {label}")
        yield CostPlot(plot, len(front) > 1)


def alignment_plot(ranked: Sequence[Row]) -> Plot | None:
    """Draw `ta` against `ra`, or return None if no row has both."""
    rows = [row for row in ranked if all(name in row.scores and row.scores[name].value for name in ("ta", "ra"))]
    if not rows:
        return None
    with drawing(*PANEL) as figure:
        axes, ta, ra = figure.subplots(), _values(rows, "ta"), _values(rows, "ra")
        _mark(axes, rows, ra, ta, [0], np.zeros(len(rows), bool))
        axes.set(xlabel="ra: like an untrained network", ylabel="ta: like your labels")
        axes.set(xlim=(0, 1.12 * ra.max()), ylim=(0, 1.12 * ta.max()))
        axes.axline((0, 0), (ra[0], ta[0]), color=BLUE, linestyle="dashed", linewidth=0.8)
        return Plot(as_url(figure), "ta against ra for each model")


def _ticks(low: float, high: float) -> Locator:
    """Choose few enough ticks on a log axis for their labels to stay apart."""
    decades = np.log10(high / low)
    return LogLocator(subs=(1, 2, 3, 5, 7) if decades < 0.7 else (1, 2, 5) if decades < 2.1 else (1,))


def _values(rows: Sequence[Row], score: str) -> np.ndarray:
    return np.array([row.scores[score].value for row in rows], dtype=float)


def _mark(
    axes: Axes, rows: Sequence[Row], x: np.ndarray, y: np.ndarray, notable: list[int], is_raced: np.ndarray
) -> None:
    is_cut, is_notable = np.array([bool(row.layer) for row in rows]), np.isin(range(len(rows)), notable)
    edge = GREY if len(rows) > MOST_NUMBERED else "#555"
    for marker, shown in (("o", ~is_cut & ~is_raced), ("s", is_cut & ~is_raced)):
        axes.scatter(x[shown], y[shown], s=18, marker=marker, facecolors="none", edgecolors=edge)
        axes.scatter(x[shown & is_notable], y[shown & is_notable], s=30, marker=marker, color=BLUE, zorder=3)
    axes.scatter(x[is_raced], y[is_raced], s=22, marker="x", color=ORANGE, linewidths=1.2, gid="raced")
    axes.margins(y=0.12)
    for index in range(len(rows)) if len(rows) <= MOST_NUMBERED else {0, *notable[-MOST_NUMBERED:]}:
        axes.annotate(
            str(rows[index].rank), (x[index], y[index]), xytext=(-4, 4), textcoords="offset points", ha="right"
        )
