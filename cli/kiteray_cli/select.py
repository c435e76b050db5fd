"""`kiteray select`: from images to the best trained model."""

from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

import typer

import kiteray
from kiteray_cli.options import declare, option
from kiteray_cli.rank import present, rank, ranking_arguments
from kiteray_cli.verify import TRAINING, verify

FROM_VERIFY = ("save", "method", "epochs", "recipes", "learning_rates", "augmentation", "mirror", "max_images", "refit")
FIRST = ("context", "target", "budget", "save")

SelectBudgetOption = Annotated[
    str | None, option("The time for everything but downloads, such as 90s or 2h. Default: 30m.", metavar="TIME")
]
SearchedSizeOption = Annotated[int | None, option("Input size. Default: the search chooses it.", metavar="PX")]
TopOption = Annotated[int | None, option("How many models to train. Default: 4.", metavar="N")]
TeacherOption = Annotated[
    str | None,
    option(
        "A model that is trained first and teaches the others, or none. Default: one only with --unlabelled.",
        panel=TRAINING,
        metavar="NAME",
    ),
]
UnlabelledOption = Annotated[
    list[str] | None,
    option("Images for the teacher to label.", "--unlabelled", "--unlabeled", panel=TRAINING, metavar="PATH"),
]
SelectRaceOption = Annotated[
    bool | None, option("Drop models that clearly lose on the first images (default), or not.", "--race/--no-race")
]


def select(context: typer.Context, as_json: bool, output: Path | None, **_: Any) -> None:
    """Score models on your labelled images, fine-tune the best within a budget, and save the winner."""
    arguments = ranking_arguments(context)
    present(lambda terminal: kiteray.select(observer=terminal, **arguments), as_json, output)


declare(
    select,
    signature(rank),
    *(signature(verify).parameters[name] for name in FROM_VERIFY),
    Parameter("budget", Parameter.KEYWORD_ONLY, annotation=SelectBudgetOption, default=None),
    Parameter("resolution", Parameter.KEYWORD_ONLY, annotation=SearchedSizeOption, default=None),
    Parameter("top", Parameter.KEYWORD_ONLY, annotation=TopOption, default=None),
    Parameter("race", Parameter.KEYWORD_ONLY, annotation=SelectRaceOption, default=None),
    Parameter("teacher", Parameter.KEYWORD_ONLY, annotation=TeacherOption, default=None),
    Parameter("unlabelled", Parameter.KEYWORD_ONLY, annotation=UnlabelledOption, default=None),
    first=FIRST,
)
