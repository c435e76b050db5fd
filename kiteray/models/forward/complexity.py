"""How large a network is, counted from a real forward pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from kiteray.models.backbone import Backbone, forward_hooks
from kiteray.models.forward.activations import recording_cuts
from kiteray.models.info import CUT, FEATURES, OutputInfo
from kiteray.models.torch_internals import leaf_of


def measure_network(backbone: Backbone, cuts: Sequence[str] = ()) -> tuple[float, dict[str, OutputInfo]]:
    """Count a network's GFLOPs, and how much of it the features and each cut depend on.

    GFLOPs are billions of multiply-adds an image, as timm and torchvision count them.
    """
    net, outputs, gflops = backbone.net, dict[str, Tensor](), dict[str, float]()

    def count(name: str, *_: Any) -> None:
        gflops[name] = counter.get_total_flops() / 2e9

    net.requires_grad_(True)
    with (
        torch.enable_grad(),
        torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: torch.empty(0)),  # the graph alone
        recording_cuts(net, cuts, 1, outputs),
        sdpa_kernel(SDPBackend.MATH),  # the counter does not see inside fused attention
        FlopCounterMode(display=False) as counter,
        forward_hooks(((CUT + name, net.get_submodule(name)) for name in cuts), count),
    ):
        outputs[FEATURES] = backbone.features(backbone.dummy_input())
        count(FEATURES)
    net.requires_grad_(False)
    return gflops[FEATURES], {name: _output_info(net, output, gflops[name]) for name, output in outputs.items()}


def leaves_of(output: Tensor) -> list[Tensor]:
    """Find the parameters that a gradient of `output` would reach, without computing it."""
    pending: list[Any] = [output.grad_fn]
    visited = set()
    while pending:
        if (node := pending.pop()) is not None and node not in visited:
            visited.add(node)
            pending += [following for following, _ in node.next_functions]
    return [leaf for leaf in map(leaf_of, visited) if leaf is not None]


def _output_info(net: nn.Module, output: Tensor, gflops: float) -> OutputInfo:
    used = {id(leaf): leaf.numel() for leaf in leaves_of(output)}
    stem = next((module for module in net.modules() if isinstance(module, nn.Conv2d)), None)
    if not used or (stem and isinstance(stem.weight, nn.Parameter) and id(stem.weight) not in used):
        used = {id(tensor): tensor.numel() for tensor in net.parameters()}  # it runs under no_grad, leaving no graph
    layers = sum(isinstance(module, nn.Conv2d | nn.Linear) and id(module.weight) in used for module in net.modules())
    return OutputInfo(sum(used.values()), layers, output.shape[1], gflops)
