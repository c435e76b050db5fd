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
    target: options.Target,
    output: Annotated[Path, option("The .parquet file to write.", "--output", "-o", metavar="FILE")],
    model: options.OptionalModel = None,
    form: Annotated[str | None, option("standardised (default), discretised or reduced.", metavar="NAME")] = None,
    like: Annotated[
        Path | None, option("An earlier embedding, whose model and statistics to apply.", metavar="FILE")
    ] = None,
    resolution: options.Resolution = None,
    seed: options.Seed = None,
    as_json: options.Json = False,
    labels: options.Labels = None,
    labels_from: options.LabelsFrom = None,
    split: options.Split = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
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
    """Write every image's full-network embedding as Parquet."""
    with Terminal() as terminal:
        report = kiteray.embed(observer=terminal, **given(context, "as_json"))
    show(report, as_json)
