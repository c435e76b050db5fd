"""`kiteray audit`: what is wrong with a target's images and labels."""

from pathlib import Path
from typing import Annotated

import typer

import kiteray
from kiteray_cli import options
from kiteray_cli.options import DATA, given, option
from kiteray_cli.terminal import Terminal, show


def audit(
    context: typer.Context,
    target: options.Target,
    output: Annotated[
        Path | None,
        option("Also write an .html page of pictures, or a .csv, .parquet or .json.", "--output", "-o", metavar="FILE"),
    ] = None,
    as_json: options.Json = False,
    model: Annotated[
        str | None, option("The model that judges the labels. Default: DINOv2-small.", "--model", "-m", metavar="NAME")
    ] = None,
    resolution: options.Resolution = None,
    labels: options.Labels = None,
    labels_from: options.LabelsFrom = None,
    split: Annotated[str | None, option("The one split to look at. Default: all.", panel=DATA, metavar="NAME")] = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    image_root: options.ImageRoot = None,
    task: options.Task = None,
    pixel_range: options.PixelRange = None,
    background: options.Background = None,
    squash: options.Squash = None,
    precision: options.Precision = None,
    address: options.Address = None,
    device: options.Device = None,
    actors: options.Actors = None,
    batch_size: options.BatchSize = None,
) -> None:
    """List near-copies, doubtful labels, outliers and unreadable files."""
    with Terminal() as terminal:
        result = kiteray.audit(target, observer=terminal, **given(context, "target", "as_json"))
    show(result, as_json)
