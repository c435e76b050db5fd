"""The places where a network can be cut: the ends of its stages, or its quarters if it has none."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from kiteray.models.activations import CONTAINERS
from kiteray.models.backbone import Backbone, forward_hooks, pooled

MOST_CUTS = 3


def find_cuts(backbone: Backbone) -> list[str]:
    """Name up to `MOST_CUTS` inner modules after which the network can be cut."""
    widths: dict[str, int] = {}

    def record(name: str, _: Any, output: Any) -> None:
        first = output[0] if isinstance(output, tuple | list) else output
        if isinstance(first, Tensor) and first.ndim > 2 and len(first) == 1:
            widths[name] = pooled(first, 1).shape[1]

    with forward_hooks(_outermost_steps(backbone.net), record):
        backbone.features(backbone.dummy_input())
    stage_ends = [name for name, following in pairwise(widths) if widths[name] != widths[following]]
    if len(stage_ends) > 1:
        return stage_ends[-MOST_CUTS:]
    steps = list(widths)[:-1]
    evenly_spaced = (len(widths) * part // (MOST_CUTS + 1) for part in range(1, MOST_CUTS + 1))
    return [steps[count - 1] for count in dict.fromkeys(evenly_spaced) if count]


def _outermost_steps(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    for name, child in module.named_children():
        if isinstance(module, CONTAINERS):
            yield prefix + name, child
        else:
            yield from _outermost_steps(child, f"{prefix}{name}.")
