"""`kiteray verify`."""

from pathlib import Path
from typing import Annotated

import typer

import kiteray
from kiteray_cli import options
from kiteray_cli.options import given, option
from kiteray_cli.runs import RunArgument
from kiteray_cli.terminal import Terminal, check_output, show

TRAINING = "Training"


def verify(
    context: typer.Context,
    run: RunArgument = "latest",
    top: Annotated[int | None, option("How many of the first rows to train. Default: 3.", metavar="N")] = None,
    models: Annotated[
        list[str] | None,
        option("Train this model of the run instead; repeat for more.", "--model", "-m", metavar="NAME"),
    ] = None,
    budget: Annotated[
        str | None, option("The time to fit in, such as 90s or 2h. Default: 30m.", metavar="TIME")
    ] = None,
    metric: Annotated[
        str | None, option("What to train for and choose by, as in rank. Default: the run's.", metavar="NAME")
    ] = None,
    method: Annotated[
        str | None, option("full, linear for a head alone, or the best of both. Default: best.", metavar="NAME")
    ] = None,
    save: Annotated[
        Path | None, option("The .safetensors file for the winner. Default: beside the runs.", metavar="FILE")
    ] = None,
    target: Annotated[
        str | None, option("The run's target, if it has moved.", "--target", "-t", metavar="PATH")
    ] = None,
    labels: Annotated[str | None, option("The run's label sheet, if it has moved.", metavar="FILE")] = None,
    as_json: options.JsonOption = False,
    output: options.OutputOption = None,
    epochs: Annotated[
        float | None,
        option("The most epochs for a trial. Default: no limit.", panel=TRAINING, metavar="N"),
    ] = None,
    recipes: Annotated[
        list[str] | None,
        option(
            "gentle, layer-wise, live or whole; repeat for more. Default: all that suit.",
            "--recipe",
            panel=TRAINING,
            metavar="NAME",
        ),
    ] = None,
    learning_rates: Annotated[
        list[float] | None,
        option(
            "Try each recipe at this rate; repeat for more. Default: by the weights' scale.",
            "--learning-rate",
            panel=TRAINING,
            metavar="X",
        ),
    ] = None,
    augmentation: Annotated[
        str | None, option("none, light or strong. Default: light, which only moves.", panel=TRAINING, metavar="NAME")
    ] = None,
    mirror: Annotated[
        bool | None,
        option(
            "Flip training images left to right, or never. Default: masks and boxes, as validation allows.",
            "--mirror/--no-mirror",
            panel=TRAINING,
        ),
    ] = None,
    max_images: Annotated[
        int | None, option("The most images to train on. Default: no limit.", panel=TRAINING, metavar="N")
    ] = None,
    refit: Annotated[
        bool | None, option("After the test, train the winner on the test images too.", "--refit", panel=TRAINING)
    ] = None,
    resolution: Annotated[
        int | None, option("Input size. Default: the run's, or else searched.", panel=TRAINING, metavar="PX")
    ] = None,
    seed: Annotated[int | None, option("Default: the run's.", panel=TRAINING, metavar="N")] = None,
    precision: options.PrecisionOption = None,
    address: options.AddressOption = None,
    device: options.DeviceOption = None,
    actors: options.ActorsOption = None,
) -> None:
    """Fine-tune a run's best models, say whether the ranking held, and save the winner."""
    check_output(output, target, run, labels)
    with Terminal() as terminal:
        verification = kiteray.verify(observer=terminal, **given(context, "as_json", "output"))
    show(verification, as_json, output)
    if verification.failed:
        raise typer.Exit(3)
