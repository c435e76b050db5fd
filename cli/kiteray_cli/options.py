"""Options that several commands share. One that is left out is not passed on, so the library's default holds."""

from collections.abc import Sequence
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

import typer

DATA, MODELS, ENGINE, RESEARCH = "Reading the target", "Choosing models", "Engine", "Research"


def option(help: str, *names: str, panel: str | None = None, metavar: str | None = None, **more: Any) -> Any:
    """Declare an option whose help states its default, since the library holds the real one."""
    return typer.Option(*names, help=help, rich_help_panel=panel, metavar=metavar, show_default=False, **more)


def given(context: typer.Context, *own: str) -> dict[str, Any]:
    """Collect the options that were given, except those that the command uses itself."""
    defaults = {option.name: option.default for option in context.command.params}
    return {
        name: value
        for name, value in context.params.items()
        if name not in own and value is not defaults[name] and value not in (None, (), [])
    }


def declare(
    command: Any, like: Signature, *more: Parameter, first: Sequence[str] = (), without: Sequence[str] = ()
) -> None:
    """Show Typer the parameters of `like` as a command's own, with `more` added or put in their namesakes' place."""
    wanted = (each for each in (*like.parameters.values(), *more) if each.name not in without)
    by_name = {each.name: each.replace(kind=Parameter.KEYWORD_ONLY) for each in wanted}
    by_name = {name: by_name[name] for name in first} | by_name
    command.__signature__ = like.replace(parameters=list(by_name.values()))
    command.__annotations__ = {name: each.annotation for name, each in by_name.items()}


TARGET_HELP = (
    "Labelled images: a folder, archive, sheet, Parquet or .npz, here or at s3:// or gs://; or torchvision:NAME."
)
TargetOption = Annotated[str, option(TARGET_HELP, "--target", "-t", metavar="PATH")]
ModelOption = Annotated[str, option("A model, such as timm:resnet18.a1_in1k.", "--model", "-m", metavar="NAME")]
OptionalModelOption = Annotated[
    str | None, option("A model, such as timm:resnet18.a1_in1k.", "--model", "-m", metavar="NAME")
]
ModelsOption = Annotated[
    list[str] | None,
    option(
        "A model, wildcard or winner; repeat for more. Default: the zoo named default.",
        "--model",
        "-m",
        metavar="NAME",
    ),
]
ZooOption = Annotated[
    list[str] | None,
    option("default, starter, mobile, modern, classic, a file of names, or all.", metavar="NAME"),
]
SampleSizeOption = Annotated[str | None, option("Images to score on. Default: 500, or 5 a class.", metavar="N|all")]
ResolutionOption = Annotated[int | None, option("Input size. Default: each model's own.", metavar="PX")]
SeedOption = Annotated[int | None, option("Seed of every random draw. Default: 0.", metavar="N")]
JsonOption = Annotated[bool, option("Print JSON instead of text.", "--json")]
OutputOption = Annotated[
    Path | None, option("Also write a .json, .csv or .parquet file.", "--output", "-o", metavar="FILE")
]
RankingOutputOption = Annotated[
    Path | None,
    option("Also write an .html report, or a .json, .csv or .parquet file.", "--output", "-o", metavar="FILE"),
]
NoThumbnailsOption = Annotated[bool, option("Leave your pictures out of the report.", "--no-thumbnails")]

MaxParamsOption = Annotated[
    str | None, option("Leave out models with more parameters, such as 30M.", panel=MODELS, metavar="N")
]
MaxSizeOption = Annotated[
    str | None,
    option("Leave out models whose export is larger even as int8, such as 10MB.", panel=MODELS, metavar="SIZE"),
]
MaxGflopsOption = Annotated[
    float | None, option("Leave out models that cost more an image.", panel=MODELS, metavar="N")
]
MaxLatencyOption = Annotated[
    str | None,
    option("Leave out models that take longer for one image on one core, such as 30ms.", panel=MODELS, metavar="TIME"),
]
LicenceOption = Annotated[
    str | None,
    option(
        "commercial leaves out non-commercial and unknown licences. Default: any.",
        "--licence",
        "--license",
        panel=MODELS,
        metavar="USE",
    ),
]
MetricOption = Annotated[
    str | None,
    option(
        "accuracy, balanced-accuracy or macro-f1; for multi-label map, macro-f1 or micro-f1; for regression r2, rmse "
        "or mae; for segmentation miou; for detection map. Default: the first.",
        metavar="NAME",
    ),
]

LabelsOption = Annotated[
    str | None, option("A sheet that labels the target's images. Default: any it holds.", panel=DATA, metavar="FILE")
]
LabelsFromOption = Annotated[
    str | None,
    option("folders, last-folder, names or webdataset. Default: what the target shows.", panel=DATA, metavar="PLACE"),
]
SplitOption = Annotated[str | None, option("The split to use, or all. Default: train.", panel=DATA, metavar="NAME")]
ImageColumnOption = Annotated[str | None, option("The column of images or their paths.", panel=DATA, metavar="NAME")]
LabelColumnOption = Annotated[
    list[str] | None, option("The column of labels; repeat for several.", panel=DATA, metavar="NAME")
]
GroupColumnOption = Annotated[
    str | None,
    option(
        "A column whose rows are held out together, or none. Default: any that names patients, videos or the like.",
        panel=DATA,
        metavar="NAME",
    ),
]
ImageRootOption = Annotated[
    str | None, option("Where a table's paths start. Default: its folder.", panel=DATA, metavar="DIR")
]
TaskOption = Annotated[
    str | None,
    option(
        "classes, multi-label, regression, segmentation or detection. Default: as the labels show.",
        panel=DATA,
        metavar="KIND",
    ),
]
PixelRangeOption = Annotated[
    tuple[float, float] | None,
    option("Black and white in 16-bit or float images. Default: what suits them.", panel=DATA, metavar="LO HI"),
]
BackgroundOption = Annotated[
    str | None,
    option(
        "white, black, grey or green, behind transparency. Default: what suits.",
        panel=DATA,
        metavar="NAME",
    ),
]

PrecisionOption = Annotated[
    str | None,
    option("auto, fp32 or bf16. Default: auto, which is bf16 where it is native.", panel=ENGINE, metavar="NAME"),
]
AddressOption = Annotated[
    str | None,
    option(
        "A Ray cluster to join, as auto or HOST:PORT; or in-process, to debug without Ray. Default: an embedded Ray.",
        panel=ENGINE,
        metavar="RAY",
    ),
]
DeviceOption = Annotated[
    str | None, option("auto, cpu, cuda or mps. Default: auto, which takes any GPUs.", panel=ENGINE, metavar="NAME")
]
ActorsOption = Annotated[
    int | None, option("The most model actors to run. Default: what the nodes hold.", panel=ENGINE, metavar="N")
]
BatchSizeOption = Annotated[
    int | None, option("Images a forward pass. Default: by device and size.", panel=ENGINE, metavar="N")
]

SquashOption = Annotated[
    bool | None,
    option("The whole picture (default), or each model's own centre crop.", "--squash/--crop", panel=DATA),
]
ThresholdsOption = Annotated[
    str | None,
    option(
        "KS thresholds: regression (default), regression-balanced, shuffle, analytic or a saved fit.",
        panel=RESEARCH,
        metavar="RULE",
    ),
]
