"""The places where a network can be cut: the ends of its stages, or its quarters if it has none."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kiteray.models.backbone import Backbone, forward_hooks
from kiteray.models.forward.activations import CONTAINERS
from kiteray.models.pooling import pooled
from kiteray.models.torch_internals import leaf_of

MOST_CUTS = 3
WRAPPER_SHARE = 0.5
"""A module that holds more than this share of its parent's layers is looked into, and is not one step."""
STEP_WRAPPER_SHARE = 0.9
"""An item of a container is looked into only if it holds more than this share of the whole network's layers."""


class _Step(NamedTuple):
    """A module's output in one forward pass."""

    width: int
    positions: int
    nodes: set[Any]
    """Where its tensors lie in the autograd graph."""


def find_cuts(backbone: Backbone) -> list[str]:
    """Name up to `MOST_CUTS` inner modules after which the network can be cut."""
    steps = trunk_steps(backbone)

    def ends_stage(name: str, following: str) -> bool:
        # Blocks that no container groups, as in Inception, also widen within a stage.
        if any(isinstance(backbone.net.get_submodule(_parent(each)), CONTAINERS) for each in (name, following)):
            return steps[name].width != steps[following].width
        return steps[name].positions != steps[following].positions

    stage_ends = [name for name, following in pairwise(steps) if ends_stage(name, following)]
    if len(stage_ends) > 1:
        return stage_ends[-MOST_CUTS:]
    groups = [list(names) for _, names in groupby(steps, _parent)]
    blocks = max((group for group in groups if len(group) > MOST_CUTS), key=len, default=list(steps))
    evenly_spaced = (len(blocks) * part // (MOST_CUTS + 1) for part in range(1, MOST_CUTS + 1))
    return [blocks[count - 1] for count in dict.fromkeys(evenly_spaced) if count]


def _parent(name: str) -> str:
    return name.rpartition(".")[0]


def trunk_steps(backbone: Backbone) -> dict[str, _Step]:
    """Find the steps through which all of the image passes, which one of several branches is not."""
    steps: dict[str, _Step] = {}

    def record(name: str, _: Any, output: Any) -> None:
        parts = output if isinstance(output, tuple | list) else [output]
        if parts and isinstance(first := parts[0], Tensor) and first.ndim > 2 and len(first) == 1:
            width = pooled(first, 1).shape[1]
            steps[name] = _Step(width, first.numel() // width, {getattr(part, "grad_fn", None) for part in parts})

    image = backbone.dummy_input().requires_grad_()
    with (
        torch.enable_grad(),
        torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: torch.empty(0)),  # the graph alone
        forward_hooks(_outermost_steps(backbone.net, _layers_in(backbone.net)), record),
    ):
        features = backbone.features(image.clone())  # a network may change its input in place
    # The forward pass folds a batch norm into the convolution before it, whose own output then no longer exists.
    module = backbone.net.get_submodule
    folded = {
        name
        for name, following in pairwise(steps)
        if isinstance(module(name), nn.Conv2d) and isinstance(module(following), nn.BatchNorm2d)
    }
    on_trunk = (name for name, step in steps.items() if not _reaches(features.grad_fn, image, step.nodes))
    return {name: steps[name] for name in on_trunk if name not in folded}


def _reaches(start: Any, image: Tensor, avoiding: set[Any]) -> bool:
    pending, visited = [start], {None, *avoiding}
    while pending:
        if (node := pending.pop()) not in visited:
            if leaf_of(node) is image:
                return True
            visited.add(node)
            pending += [following for following, _ in node.next_functions]
    return False


def _outermost_steps(module: nn.Module, in_network: int, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Yield the items of the outermost containers, and the blocks of several layers that lie outside of any."""
    is_container, total = isinstance(module, CONTAINERS), _layers_in(module)
    for name, child in module.named_children():
        layers = _layers_in(child)
        if is_container:
            is_step = layers < 2 or layers <= STEP_WRAPPER_SHARE * in_network
        else:
            is_step = not isinstance(child, CONTAINERS) and 2 <= layers <= WRAPPER_SHARE * total
        if is_step:
            yield prefix + name, child
        else:
            yield from _outermost_steps(child, in_network, f"{prefix}{name}.")


def _layers_in(module: nn.Module) -> int:
    return sum(isinstance(each, nn.Conv2d | nn.Linear) for each in module.modules())
