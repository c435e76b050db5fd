"""`kiteray layers`: the KS discriminativity of each layer."""

from pathlib import Path
from typing import Annotated

import typer

import kiteray
from kiteray_cli import options
from kiteray_cli.options import given, option
from kiteray_cli.terminal import Terminal, check_output, show


def layers(
    context: typer.Context,
    target: options.TargetOption,
    model: options.ModelOption,
    plot: Annotated[Path | None, option("Draw the distributions to a .png, .pdf or .svg file.", metavar="FILE")] = None,
    probe_size: options.SampleSizeOption = None,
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
    task: options.TaskOption = None,
    pixel_range: options.PixelRangeOption = None,
    background: options.BackgroundOption = None,
    precision: options.PrecisionOption = None,
    address: options.AddressOption = None,
    device: options.DeviceOption = None,
    actors: options.ActorsOption = None,
    batch_size: options.BatchSizeOption = None,
    squash: options.SquashOption = None,
    thresholds: options.ThresholdsOption = None,
) -> None:
    """Show how well each layer of one model sets the classes apart."""
    check_output(output, target, labels)
    with Terminal() as terminal:
        report = kiteray.layers(observer=terminal, **given(context, "as_json", "output"))
    show(report, as_json, output)
