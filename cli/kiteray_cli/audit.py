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
    target: options.TargetOption,
    output: Annotated[
        Path | None,
        option("Also write an .html page of pictures, or a .csv, .parquet or .json.", "--output", "-o", metavar="FILE"),
    ] = None,
    as_json: options.JsonOption = False,
    model: Annotated[
        str | None, option("The model that judges the labels. Default: DINOv2-small.", "--model", "-m", metavar="NAME")
    ] = None,
    resolution: options.ResolutionOption = None,
    labels: options.LabelsOption = None,
    labels_from: options.LabelsFromOption = None,
    split: Annotated[str | None, option("The one split to look at. Default: all.", panel=DATA, metavar="NAME")] = None,
    image_column: options.ImageColumnOption = None,
    label_column: options.LabelColumnOption = None,
    group_column: options.GroupColumnOption = None,
    image_root: options.ImageRootOption = None,
    task: options.TaskOption = None,
    pixel_range: options.PixelRangeOption = None,
    background: options.BackgroundOption = None,
    squash: options.SquashOption = None,
    precision: options.PrecisionOption = None,
    address: options.AddressOption = None,
    device: options.DeviceOption = None,
    actors: options.ActorsOption = None,
    batch_size: options.BatchSizeOption = None,
) -> None:
    """List near-copies, doubtful labels, outliers and unreadable files."""
    with Terminal() as terminal:
        result = kiteray.audit(target, observer=terminal, **given(context, "target", "as_json"))
    show(result, as_json)
