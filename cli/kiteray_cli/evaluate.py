"""`kiteray evaluate`: judging scores against true accuracies."""

from pathlib import Path
from typing import Annotated

import typer

import kiteray
from kiteray_cli import options
from kiteray_cli.options import option
from kiteray_cli.terminal import check_output, show


def evaluate(
    truth: Annotated[Path, option("A table of true accuracies: model, target, accuracy.", metavar="FILE")],
    runs: Annotated[
        list[str] | None, typer.Argument(help="Stored runs, or runs saved as JSON.", show_default=False)
    ] = None,
    scores: Annotated[Path | None, option("A table of scores: model, target, method, score.", metavar="FILE")] = None,
    as_json: options.JsonOption = False,
    output: options.OutputOption = None,
) -> None:
    """Judge scores against true accuracies, beside the static order."""
    check_output(output, truth, scores, *runs or ())
    show(kiteray.evaluate(truth, runs or (), scores), as_json, output)
