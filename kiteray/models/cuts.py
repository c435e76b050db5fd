"""The places where a network can be cut: the ends of its stages, or its quarters if it has none."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from kiteray.models.backbone import Backbone, pooled, watching
from kiteray.models.taps import CONTAINERS

DEPTHS = (0.25, 0.5, 0.75)


def find_cuts(backbone: Backbone) -> list[str]:
    widths: dict[str, int] = {}

    def see(name: str, _: Any, output: Any) -> None:
        first = output[0] if isinstance(output, tuple | list) else output
        if isinstance(first, Tensor) and first.ndim > 2 and len(first) == 1:
            widths[name] = pooled(first, 1).shape[1]

    with watching(_outermost_steps(backbone.net), see):
        backbone.features(backbone.sample())
    stage_ends = [name for name, following in pairwise(widths) if widths[name] != widths[following]]
    places = stage_ends if len(stage_ends) > 1 else list(widths)[:-1]
    chosen = {min(max(round(depth * (len(places) + 1)), 1), len(places)) - 1 for depth in DEPTHS}
    return [places[index] for index in sorted(chosen)] if places else []


def _outermost_steps(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    for name, child in module.named_children():
        if isinstance(module, CONTAINERS):
            yield prefix + name, child
        else:
            yield from _outermost_steps(child, f"{prefix}{name}.")
