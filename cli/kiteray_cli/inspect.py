"""`kiteray inspect`: what was understood of a target."""

import typer

import kiteray
from kiteray_cli import options
from kiteray_cli.options import given
from kiteray_cli.terminal import Terminal


def inspect(
    context: typer.Context,
    target: options.Target,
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
) -> None:
    """Decode every image of a target, and show what was understood."""
    from kiteray.report.target_text import target_text

    with Terminal() as terminal:
        summary = kiteray.inspect(target, observer=terminal, **given(context, "target", "as_json"))
    print(summary.model_dump_json(indent=2) if as_json else target_text(summary))
