"""`kiteray thresholds`: measuring and refitting KS thresholds."""

from pathlib import Path
from typing import Annotated

import typer

import kiteray
from kiteray_cli import options
from kiteray_cli.options import given, option
from kiteray_cli.terminal import Terminal, check_output, show


def thresholds(
    context: typer.Context,
    targets: Annotated[
        list[str] | None, option("A task to measure; repeat for more.", "--target", "-t", metavar="PATH")
    ] = None,
    model: options.OptionalModelOption = None,
    per_class: Annotated[
        list[int] | None,
        option("Measure each target at this many images a class; repeat for more. Default: all.", metavar="N"),
    ] = None,
    repeats: Annotated[int | None, option("Shuffles for each task. Default: 5.", metavar="N")] = None,
    table: Annotated[
        Path | None, option("Tasks already measured: task, images, classes, t_minus, t_plus.", metavar="FILE")
    ] = None,
    save: Annotated[Path | None, option("Save the fit as .json, for --thresholds.", metavar="FILE")] = None,
    resolution: options.ResolutionOption = None,
    seed: options.SeedOption = None,
    as_json: options.JsonOption = False,
    output: options.OutputOption = None,
    labels: options.LabelsOption = None,
    labels_from: options.LabelsFromOption = None,
    split: options.SplitOption = None,
    image_column: options.ImageColumnOption = None,
    label_column: options.LabelColumnOption = None,
    image_root: options.ImageRootOption = None,
    pixel_range: options.PixelRangeOption = None,
    background: options.BackgroundOption = None,
    precision: options.PrecisionOption = None,
    address: options.AddressOption = None,
    device: options.DeviceOption = None,
    actors: options.ActorsOption = None,
    squash: options.SquashOption = None,
) -> None:
    """Measure KS thresholds by shuffling labels, and refit their regression."""
    check_output(output, table, save, labels, *targets or ())
    with Terminal() as terminal:
        report = kiteray.fit_thresholds(observer=terminal, **given(context, "as_json", "output"))
    show(report, as_json, output)
