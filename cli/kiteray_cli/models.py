"""`kiteray models`: models' size, cost and licence."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

import kiteray
from kiteray_cli import options
from kiteray_cli.options import given, option
from kiteray_cli.terminal import Terminal

if TYPE_CHECKING:
    from kiteray.api.models import ListedModel


def models(
    context: typer.Context,
    names: options.ModelsOption = None,
    zoo: options.ZooOption = None,
    top: Annotated[int | None, option("List only the most promising, each with the reason.", metavar="N")] = None,
    resolution: options.ResolutionOption = None,
    as_json: options.JsonOption = False,
    max_params: options.MaxParamsOption = None,
    max_size: options.MaxSizeOption = None,
    max_gflops: options.MaxGflopsOption = None,
    max_latency: options.MaxLatencyOption = None,
    licence: options.LicenceOption = None,
) -> None:
    """List models' size, cost and licence, and whether their weights are at hand."""
    from kiteray.text import sections, table

    with Terminal() as terminal:
        listed = kiteray.list_models(names or None, observer=terminal, **given(context, "names", "as_json"))
    if as_json:
        print(json.dumps([model.model_dump() for model in listed], indent=2))
    elif not listed:
        print("No model is within the limits.")
    else:
        problems = [f"{model.model}: {model.problem}" for model in listed if model.problem]
        headings = ["model", "params", "GFLOPs", "px", "licence", "weights"]
        print(sections(*(map(_with_reason, listed) if top else [table(headings, map(_cells, listed))]), problems))


def _with_reason(model: "ListedModel") -> str:
    """Give a name a line of its own, from which it can be copied."""
    from kiteray.text import escape_controls, paragraph

    _, parameters, gflops, size, _, weights = _cells(model)
    costs = f"{parameters} parameters, {gflops} GFLOPs at {size} px, {model.licence or 'unknown licence'}, {weights}."
    return "\n".join([escape_controls(model.model), *(paragraph(each, "  ") for each in (costs, model.reason) if each)])


def _cells(model: "ListedModel") -> list[object]:
    from kiteray.text import byte_size, figure

    weights = "at hand" if model.at_hand else "no" if model.problem else "download"
    return [
        model.model,
        "n/a" if model.parameters is None else f"{model.parameters / 1e6:.1f}M",
        figure(model.gflops, 2),
        model.input_size or "n/a",
        (model.licence or "unknown")[:16],
        byte_size(model.download_bytes) if model.download_bytes else weights,
    ]
