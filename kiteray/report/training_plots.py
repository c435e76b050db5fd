"""Plots of fine-tuning: the trials' learning curves, and a regression's predictions against the truth."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import cycle

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from kiteray.report.figures import BLUE, COLOURS, GREY, PANEL, SHAPES, Mark, Plot, as_url, drawing, shortened
from kiteray.results.reliability import Acceptance
from kiteray.results.verification import TrialResult, VerificationData
from kiteray.tasks import METRICS

MOST_POINTS = 1000


def trial_marks(verification: VerificationData) -> list[Mark]:
    """Give each trial its model's colour, the winner's first, and a shape that the model's other trials lack."""
    colours = dict(zip(((row.model, row.layer) for row in verification.results), COLOURS, strict=False))
    models = [(trial.model, trial.layer) for trial in verification.trials]
    shapes = {model: cycle(SHAPES) for model in models}
    return [Mark(colours.get(model, GREY), next(shapes[model])) for model in models]


def is_winner(trial: TrialResult, verification: VerificationData) -> bool:
    fields = {"model", "layer", "recipe", "learning_rate", "resolution", "trained_share"}
    return trial.model_dump(include=fields) == verification.results[0].model_dump(include=fields)


def learning_curves(verification: VerificationData) -> Iterator[Plot]:
    """Draw every trial's validation result and its loss against its steps. The winner's line is the thick one."""
    metric = METRICS[verification.metric]
    for field, label, is_share in (
        ("validation_accuracy", f"validation {metric.label}", metric.is_share),
        ("validation_loss", "validation loss", False),
    ):
        with drawing(*PANEL) as figure:
            axes = figure.subplots()
            for trial, mark in zip(verification.trials, trial_marks(verification), strict=True):
                steps = [each.steps for each in trial.rounds]
                values = np.array([getattr(each, field) for each in trial.rounds], dtype=float)
                width = 2.4 if is_winner(trial, verification) else 0.9
                axes.plot(steps, values, color=mark.colour, marker=mark.marker, ms=5, lw=width, zorder=2 + width)
            axes.set(xlabel="training steps", ylabel=textwrap.fill(label, 24))
            axes.set_xlim(left=0)
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
            if is_share:
                axes.yaxis.set_major_formatter(PercentFormatter(1))
            plot = Plot(as_url(figure), f"Each trial's {label} as it trained")
        yield plot


def prediction_plot(name: str, true: Sequence[float], predicted: Sequence[float]) -> Plot:
    """Draw one column of a regression, with the line on which perfect predictions would lie."""
    step = -(-len(true) // MOST_POINTS)
    with drawing(*PANEL) as figure:
        axes = figure.subplots()
        axes.scatter(true[::step], predicted[::step], s=10, color=BLUE, alpha=0.6, linewidths=0)
        axes.axline((true[0], true[0]), slope=1, color=GREY, linestyle="dashed", linewidth=0.8)
        axes.set(xlabel=f"true {shortened(name, 28)}", ylabel="predicted")
        axes.xaxis.set_major_locator(MaxNLocator(4))
        return Plot(as_url(figure), f"The predicted against the true {name} of the test images")


def acceptance_plot(acceptance: Sequence[Acceptance]) -> Plot:
    """Draw precision against the share of answers that are accepted, with the band down to what can be promised."""
    shares, precisions, lows = zip(*((each.share, each.precision, each.low) for each in acceptance), strict=True)
    with drawing(*PANEL) as figure:
        axes = figure.subplots()
        axes.plot(shares, precisions, color=BLUE, marker="o", ms=3)
        axes.fill_between(shares, lows, precisions, color=BLUE, alpha=0.15, linewidth=0)
        axes.set(xlabel="answers accepted", ylabel="precision", xlim=(0, 1.02))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1, decimals=0))
        return Plot(as_url(figure), "Precision against the share of answers that are accepted")
