"""`kiteray predict`: a saved winner's predictions for files, folders and archives."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import kiteray
from kiteray_cli.options import option
from kiteray_cli.terminal import Terminal

ModelFile = Annotated[str, typer.Argument(help="The winner that select or verify saved.", metavar="MODEL_FILE")]
Factory = Annotated[
    str | None,
    option("The python: factory that the winner was trained from, if any.", "--model", "-m", metavar="NAME"),
]
Device = Annotated[str, option("auto, cpu or cuda. Default: auto, which takes a GPU.", metavar="NAME")]


def predict(
    model_file: ModelFile,
    images: Annotated[list[str], typer.Argument(help="Image files, folders and archives.", metavar="IMAGES...")],
    output: Annotated[
        Path | None,
        option(
            "A .csv, .json or .parquet file, or for masks and boxes a folder. Default: CSV on standard output.",
            "--output",
            "-o",
            metavar="FILE",
        ),
    ] = None,
    model: Factory = None,
    threshold: Annotated[
        float | None, option("The least probability of a tag or a box. Default: the winner's own.", metavar="P")
    ] = None,
    min_precision: Annotated[
        float | None, option("Mark as accepted what can be promised this precision, such as 0.95.", metavar="P")
    ] = None,
    formats: Annotated[
        list[str] | None,
        option("For masks and boxes, also write coco, yolo or pictures; repeat for more.", "--format", metavar="NAME"),
    ] = None,
    device: Device = "auto",
) -> None:
    """Label images with a saved winner."""
    # Rows that scroll by on the terminal show the progress, and a bar would draw over them.
    rows = output or sys.stdout  # taken first, since the terminal sends whatever else is printed to standard error
    with Terminal(bar=bool(output) or not sys.stdout.isatty()) as terminal:
        predictions = kiteray.predict(
            model_file,
            images,
            output=rows,
            model=model,
            threshold=threshold,
            min_precision=min_precision,
            formats=formats or (),
            device=device,
            observer=terminal,
        )
    print(predictions, file=sys.stdout if output else sys.stderr)
