"""`kiteray embed`: the full-network embedding as Parquet."""

from pathlib import Path
from typing import Annotated

import typer

import kiteray
from kiteray_cli import options
from kiteray_cli.options import given, option
from kiteray_cli.terminal import Terminal, show


def embed(
    context: typer.Context,
    target: options.TargetOption,
    output: Annotated[Path, option("The .parquet file to write.", "--output", "-o", metavar="FILE")],
    model: options.OptionalModelOption = None,
    form: Annotated[str | None, option("standardised (default), discretised or reduced.", metavar="NAME")] = None,
    like: Annotated[
        Path | None, option("An earlier embedding, whose model and statistics to apply.", metavar="FILE")
    ] = None,
    resolution: options.ResolutionOption = None,
    seed: options.SeedOption = None,
    as_json: options.JsonOption = False,
    labels: options.LabelsOption = None,
    labels_from: options.LabelsFromOption = None,
    split: options.SplitOption = None,
    image_column: options.ImageColumnOption = None,
    label_column: options.LabelColumnOption = None,
    group_column: options.GroupColumnOption = None,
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
    """Write every image's full-network embedding as Parquet."""
    with Terminal() as terminal:
        report = kiteray.embed(observer=terminal, **given(context, "as_json"))
    show(report, as_json)
