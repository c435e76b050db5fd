"""`kiteray export`: a saved winner as ONNX, or as a folder for its own library."""

from pathlib import Path
from typing import Annotated

import kiteray
from kiteray_cli import options
from kiteray_cli.options import option
from kiteray_cli.predict import Factory, ModelFile
from kiteray_cli.terminal import Terminal, show


def export(
    model_file: ModelFile,
    output: Annotated[
        Path,
        option("A .onnx file, or a folder for timm, transformers or torchvision.", "--output", "-o", metavar="PATH"),
    ],
    model: Factory = None,
    quantize: Annotated[
        str | None, option("fp16, int8 or none: how an ONNX file stores its weights.", metavar="KIND")
    ] = None,
    max_loss: Annotated[
        float | None, option("The most points that quantising may lose. Default: 1.", metavar="POINTS")
    ] = None,
    target: Annotated[
        str | None,
        option(
            "Labelled images to measure that on. Default: the run's held-out ones.", "--target", "-t", metavar="PATH"
        ),
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Write a saved winner in a form that runs without kiteray."""
    with Terminal() as terminal:
        exported = kiteray.export(
            model_file, output, model=model, quantize=quantize, max_loss=max_loss, target=target, observer=terminal
        )
    show(exported, as_json)
