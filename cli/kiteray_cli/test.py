"""`kiteray test`: saved winners' results on labelled images."""

from typing import Annotated

import typer

import kiteray
from kiteray_cli import options
from kiteray_cli.options import DATA, given, option
from kiteray_cli.predict import Device, Factory
from kiteray_cli.terminal import Terminal, check_output, show


def test(
    context: typer.Context,
    model_files: Annotated[
        list[str], typer.Argument(help="Saved winners. Each is compared with the first.", metavar="MODEL_FILE...")
    ],
    target: Annotated[str, option("The labelled images, as for rank.", "--target", "-t", metavar="PATH")],
    metric: options.MetricOption = None,
    as_json: options.JsonOption = False,
    output: options.OutputOption = None,
    model: Factory = None,
    device: Device = "auto",
    labels: options.LabelsOption = None,
    labels_from: options.LabelsFromOption = None,
    split: Annotated[
        str | None, option("The split to use, or all. Default: test, val or else all.", panel=DATA, metavar="NAME")
    ] = None,
    image_column: options.ImageColumnOption = None,
    label_column: options.LabelColumnOption = None,
    group_column: options.GroupColumnOption = None,
    image_root: options.ImageRootOption = None,
) -> None:
    """Score saved winners on labelled images, and compare them."""
    check_output(output, target, labels)
    with Terminal() as terminal:
        tested = kiteray.test(observer=terminal, **given(context, "as_json", "output"))
    show(tested, as_json, output)
