"""`kiteray rank`, and the showing of a ranking that other commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import kiteray
from kiteray.errors import InputError
from kiteray_cli import options
from kiteray_cli.options import RESEARCH, given, option
from kiteray_cli.terminal import Terminal, check_ranking_output, show

if TYPE_CHECKING:
    from kiteray.pipeline.run import Ranking


def rank(
    context: typer.Context,
    target: options.TargetOption,
    models: options.ModelsOption = None,
    zoo: options.ZooOption = None,
    scores: Annotated[
        list[str] | None,
        option("A score that `kiteray scores` lists, or all; repeat for more.", "--score", metavar="NAME"),
    ] = None,
    sort_by: Annotated[
        str | None, option("The score that orders the models. Default: overall.", metavar="NAME")
    ] = None,
    metric: options.MetricOption = None,
    probe_size: options.SampleSizeOption = None,
    resolution: options.ResolutionOption = None,
    layers: Annotated[bool, option("Rank inner layers too, and say where to cut.", "--layers")] = False,
    race: Annotated[bool, option("Drop models that clearly lose on the first images.", "--race")] = False,
    budget: Annotated[
        str | None, option("Give the best answer so far after this long, such as 5m.", metavar="TIME")
    ] = None,
    seed: options.SeedOption = None,
    as_json: options.JsonOption = False,
    output: options.RankingOutputOption = None,
    no_thumbnails: options.NoThumbnailsOption = False,
    track: Annotated[str | None, option("mlflow: log the run to MLflow.", metavar="NAME")] = None,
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
    max_params: options.MaxParamsOption = None,
    max_size: options.MaxSizeOption = None,
    max_gflops: options.MaxGflopsOption = None,
    max_latency: options.MaxLatencyOption = None,
    max_download: Annotated[
        str | None, option("The most that --zoo all may fetch. Default: 5GB.", panel=options.MODELS, metavar="SIZE")
    ] = None,
    licence: options.LicenceOption = None,
    precision: options.PrecisionOption = None,
    address: options.AddressOption = None,
    device: options.DeviceOption = None,
    actors: options.ActorsOption = None,
    batch_size: options.BatchSizeOption = None,
    preset: Annotated[
        str | None, option("paper: the settings of Kite's experiments.", panel=RESEARCH, metavar="NAME")
    ] = None,
    seeds: Annotated[
        int | None, option("Samples to average, each with its own twins. Default: 1.", panel=RESEARCH, metavar="N")
    ] = None,
    kernel: Annotated[
        str | None, option("linear (default), gaussian or laplacian.", panel=RESEARCH, metavar="NAME")
    ] = None,
    init: Annotated[
        str | None,
        option(
            "Twins' weights: he-normal (default), he-uniform, xavier-normal or gaussian-noise.",
            panel=RESEARCH,
            metavar="NAME",
        ),
    ] = None,
    twin: Annotated[
        str | None, option("shared (default) by all models, or each one's own.", panel=RESEARCH, metavar="WHOSE")
    ] = None,
    twins: Annotated[int | None, option("Untrained twins to average. Default: 5.", panel=RESEARCH, metavar="N")] = None,
    twin_resolution: Annotated[
        str | None, option("Twins' input size. Default: about 64.", panel=RESEARCH, metavar="PX|full")
    ] = None,
    dims: Annotated[
        str | None, option("Principal components to keep. Default: 32.", panel=RESEARCH, metavar="N|full")
    ] = None,
    lambda_: Annotated[
        float | None, option("The weight of ra in kite-linear. Default: 1.", "--lambda", panel=RESEARCH, metavar="X")
    ] = None,
    squash: options.SquashOption = None,
    thresholds: options.ThresholdsOption = None,
    reference_model: Annotated[
        str | None, option("A model trained on the target, for rsa and dds.", panel=RESEARCH, metavar="NAME")
    ] = None,
    source_images: Annotated[
        list[str] | None,
        option("The size of a model's source data set, for the prior.", panel=RESEARCH, metavar="MODEL=N"),
    ] = None,
) -> None:
    """Rank pretrained models for your labelled images."""
    arguments = ranking_arguments(context)
    present(lambda terminal: kiteray.rank(observer=terminal, **arguments), as_json, output)


def ranking_arguments(context: typer.Context, *own: str) -> dict[str, Any]:
    """Check the output's path, and turn the options of `rank`, `select` or `submit` into the library's keywords."""
    check_ranking_output(context.params["output"], context.params["target"], context.params["labels"])
    arguments = given(context, "as_json", "output", *own)
    if arguments.pop("no_thumbnails", False):
        arguments["thumbnails"] = False
    if pairs := arguments.get("source_images"):
        if not all("=" in pair for pair in pairs):
            raise InputError("--source-images takes MODEL=N")
        arguments["source_images"] = dict(pair.rsplit("=", 1) for pair in pairs)
    return arguments


def present(run: Callable[[Terminal], "Ranking"], as_json: bool, output: Path | None) -> None:
    """Make a ranking with progress on the terminal, and show it even if every model failed."""
    try:
        with Terminal() as terminal:
            ranking = run(terminal)
    except kiteray.NothingRanked as error:
        ranking = error.ranking
    show_ranking(ranking, as_json, output)


def show_ranking(ranking: "Ranking", as_json: bool, output: Path | None) -> None:
    """Print a ranking, or a selection's summary, and save the run.

    Exit with 3 if some models failed, and with 1 if none was ranked.
    """
    from kiteray.report.summary import summary_text

    show(summary_text(ranking, ranking.verification) if ranking.verification and not as_json else ranking, as_json)
    if output and ranking.ranking:
        ranking.save(output)
    if ranking.failed or not ranking.ranking or (ranking.verification and ranking.verification.failed):
        raise typer.Exit(3 if ranking.ranking else 1)
