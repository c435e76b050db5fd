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
    target: options.Target,
    model: options.Model,
    plot: Annotated[Path | None, option("Draw the distributions to a .png, .pdf or .svg file.", metavar="FILE")] = None,
    probe_size: options.SampleSize = None,
    resolution: options.Resolution = None,
    seed: options.Seed = None,
    as_json: options.Json = False,
    output: options.Output = None,
    labels: options.Labels = None,
    labels_from: options.LabelsFrom = None,
    split: options.Split = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    image_root: options.ImageRoot = None,
    task: options.Task = None,
    pixel_range: options.PixelRange = None,
    background: options.Background = None,
    precision: options.Precision = None,
    address: options.Address = None,
    device: options.Device = None,
    actors: options.Actors = None,
    batch_size: options.BatchSize = None,
    squash: options.Squash = None,
    thresholds: options.Thresholds = None,
) -> None:
    """Show how well each layer of one model sets the classes apart."""
    check_output(output, target, labels)
    with Terminal() as terminal:
        report = kiteray.layers(observer=terminal, **given(context, "as_json", "output"))
    show(report, as_json, output)
