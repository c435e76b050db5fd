"""A network's feature maps at a few depths, from which masks and boxes are read."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import roi_align

from kiteray.errors import ModelError
from kiteray.models.backbone import Backbone, RunNetwork, WholeModel, forward_hooks, run_to_cut
from kiteray.models.forward.cuts import trunk_steps
from kiteray.models.info import MapLayer, MapLayout
from kiteray.models.pooling import ChannelTracer, needs_tracing

DEPTHS = 3
MOST_EXTRA_TOKENS = 9  # a class token and eight registers


def find_maps(backbone: Backbone, depths: int = DEPTHS) -> list[MapLayer]:
    """Choose up to `depths` maps, the shallowest first: the ends of the last stages, or evenly spaced blocks.

    The backbone must be on the CPU, and this must not be called in inference mode.
    """
    convolutions = (name for name, module in backbone.net.named_modules() if isinstance(module, nn.Conv2d))
    layers = _maps_among(backbone, trunk_steps(backbone)) or _maps_among(backbone, convolutions)
    if not layers:
        raise ModelError("it has no feature map, which masks and boxes need; choose a CNN or a vision transformer")
    stage_ends = list({layer.stride: layer for layer in layers}.values())
    last_stage = [layer for layer in layers if layer.stride == layers[-1].stride]
    # A hybrid's stem is finer than its blocks, but they do nearly all of the work.
    if len(stage_ends) >= DEPTHS or len(last_stage) < len(layers) / 2:
        return stage_ends[-depths:]
    counts = (math.ceil(len(last_stage) * part / depths) for part in range(1, depths + 1))
    return [last_stage[count - 1] for count in dict.fromkeys(counts)]


def feature_maps(backbone: Backbone, layers: Sequence[MapLayer], pixels: Tensor) -> list[Tensor]:
    """Compute each layer's n × channels × height × width map of normalised images. Nothing after the last is run."""
    return head_inputs(backbone.net, backbone.run, layers, pixels)


def head_inputs(
    net: nn.Module, run: RunNetwork, layers: Sequence[MapLayer], pixels: Tensor, whole: WholeModel | None = None
) -> list[Tensor]:
    """Compute what a head reads: the pooled features, or these layers' maps and then any `whole` model's outputs."""
    if not layers:
        return [run(net, pixels)[0]]
    with recording_maps(net, layers) as found:
        if whole:
            outputs = whole.outputs(net, pixels)
            return [*(found[layer.name] for layer in layers), outputs]
        run_to_cut(layers[-1].name, run, trace_channels=False)(net, pixels)
    return [found[layer.name] for layer in layers]


def read_regions(maps: Sequence[Tensor], regions: Tensor) -> Tensor:
    """Average each map over n × regions × 4 corners, and join the results to n × (regions × channels).

    The corners are shares of the picture. A region without area is a point, which is read bilinearly.
    """
    images = torch.arange(len(regions), device=regions.device).repeat_interleave(regions.shape[1])[:, None]
    parts = []
    for own in maps:
        corners = regions.flatten(0, 1) * own.shape[-1]
        corners[:, 2:] = corners[:, 2:].maximum(corners[:, :2] + 1e-3)  # RoIAlign takes no sample from an empty box
        parts.append(roi_align(own.float(), torch.cat([images, corners], dim=1), 1, aligned=True).flatten(1))
    return torch.cat(parts, dim=1).reshape(len(regions), -1)


@contextmanager
def recording_maps(net: nn.Module, layers: Sequence[MapLayer]) -> Iterator[dict[str, Tensor]]:
    """Yield a dictionary in which a forward pass inside the block leaves each layer's map, under its name."""
    layouts, found = {layer.name: layer.layout for layer in layers}, dict[str, Tensor]()

    def record(name: str, _: Any, output: Any) -> None:
        found[name] = _as_map(_first(output), layouts[name])

    with forward_hooks(((name, net.get_submodule(name)) for name in layouts), record):
        yield found


def _as_map(output: Tensor, layout: MapLayout) -> Tensor:
    if layout == "tokens":
        side = math.isqrt(int(output.shape[1]))
        output = output[:, -side * side :].unflatten(1, (side, side))  # class and register tokens come first
    return output if layout == "channels-first" else output.permute(0, 3, 1, 2)


@torch.no_grad()
def _maps_among(backbone: Backbone, names: Iterable[str]) -> list[MapLayer]:
    """Describe those of the named modules that give a map, in the order in which they run."""
    found: dict[str, MapLayer] = {}

    def record(name: str, _: Any, output: Any) -> None:
        if layout := _layout_of(_first(output)):
            _, channels, height, width = _as_map(_first(output), layout).shape
            if height == width > 1:
                found[name] = MapLayer(name, layout, channels, backbone.preprocessing.geometry.size / width)

    with forward_hooks(((name, backbone.net.get_submodule(name)) for name in names), record), ChannelTracer():
        backbone.features(backbone.dummy_input())
    return list(found.values())


def _layout_of(output: Any) -> MapLayout | None:
    if not isinstance(output, Tensor) or output.ndim not in (3, 4) or len(output) != 1:
        return None
    if output.ndim == 3:
        return "tokens" if output.shape[1] - math.isqrt(output.shape[1]) ** 2 <= MOST_EXTRA_TOKENS else None
    # Inputs are square, so two equal sides are the height and the width.
    is_last = output.shape[1] == output.shape[2] != output.shape[3] or needs_tracing(output)
    return "channels-last" if is_last else "channels-first"


def _first(output: Any) -> Any:
    return _first(output[0]) if isinstance(output, tuple | list) and output else output
