"""Every use of torch's private operators and attributes. Each has a fallback for a torch that lacks it."""

import weakref
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

# torch.compile, activation checkpointing and FSDP put these into a checkpoint's keys, at any depth.
WRAPPERS = {"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"}


class PackedLinear:
    """Stands in for a linear layer's `forward`, with its weight kept in oneDNN's own layout. See `can_pack`."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        self._layer = weakref.proxy(layer)  # a cycle would keep a dropped network in memory
        self._dtype = dtype

    @cached_property
    def _weight(self) -> Tensor:
        # Packed at the first call, by when a network that normalises or masks its own weights has done so.
        return torch.ops.mkldnn._reorder_linear_weight(self._layer.weight.to(self._dtype))

    def __call__(self, input: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(input.to(self._dtype), self._weight, self._layer.bias, "none", [], "")


@torch.no_grad()
def can_pack(dtype: torch.dtype) -> bool:
    """Try `PackedLinear` on a small layer, to see whether its operators exist and still compute what they did."""
    layer = nn.utils.skip_init(nn.Linear, 2, 1, dtype=dtype)
    layer.weight.fill_(2)
    layer.bias.fill_(1)
    try:
        return PackedLinear(layer, dtype)(torch.ones(1, 2)).tolist() == [[5]]
    except (AttributeError, RuntimeError, TypeError):
        return False


def uncompiled(net: nn.Module) -> nn.Module:
    """Return the module that `torch.compile` wrapped. Any other module is returned as it is."""
    return getattr(net, "_orig_mod", net)


def leaf_of(node: Any) -> Tensor | None:
    """Return the parameter at which a node of an autograd graph ends, or None."""
    return getattr(node, "variable", None)
