"""`kiteray inspect`: what was understood of a target."""

import typer

import kiteray
from kiteray_cli import options
from kiteray_cli.options import given
from kiteray_cli.terminal import Terminal


def inspect(
    context: typer.Context,
    target: options.TargetOption,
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
) -> None:
    """Decode every image of a target, and show what was understood."""
    from kiteray.report.target_text import target_text

    with Terminal() as terminal:
        summary = kiteray.inspect(target, observer=terminal, **given(context, "target", "as_json"))
    print(summary.model_dump_json(indent=2) if as_json else target_text(summary))
