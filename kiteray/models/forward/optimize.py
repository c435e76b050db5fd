"""Rewrites that make a network faster and leave its features as they are."""

from contextlib import suppress
from typing import Any, TypeGuard

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from kiteray.models.backbone import Backbone, forward_hooks
from kiteray.models.torch_internals import PackedLinear, can_pack

FOLDING_TOLERANCE = 1e-3
VECTOR_CHANNELS = 16


def fold_batch_norm(backbone: Backbone) -> int:
    """Merge each batch norm into the convolution before it, and return how many were merged."""
    net = backbone.net
    norms = {name: module for name, module in net.named_modules() if _is_foldable(module)}
    if not norms:
        return 0
    convolutions: dict[str, Any] = {name: m for name, m in net.named_modules() if isinstance(m, nn.Conv2d)}
    latest: list[tuple[str, Tensor]] = []
    pairs: dict[str, str] = {}

    def record(name: str, inputs: Any, output: Tensor) -> None:
        if name in convolutions:
            latest[:] = [(name, output)]
        elif latest and inputs[0] is latest[0][1]:
            pairs[name] = latest.pop()[0]

    with forward_hooks((convolutions | norms).items(), record):
        before = backbone.features(backbone.dummy_input())
    originals = {name: (convolutions[name].weight, convolutions[name].bias) for name in pairs.values()}
    for norm_name, name in pairs.items():
        convolution, norm = convolutions[name], norms[norm_name]
        statistics: Any = (norm.running_mean, norm.running_var, getattr(norm, "eps", 1e-5), norm.weight, norm.bias)
        convolution.weight, convolution.bias = fuse_conv_bn_weights(convolution.weight, convolution.bias, *statistics)
        net.set_submodule(norm_name, norm.act if isinstance(norm, BatchNormAct2d) else nn.Identity())

    # A convolution that feeds something else too, or that standardises its weights, must keep its norm.
    with suppress(AttributeError, RuntimeError):
        if (backbone.features(backbone.dummy_input()) - before).norm() <= FOLDING_TOLERANCE * before.norm():
            return len(pairs)
    for norm_name, name in pairs.items():
        convolutions[name].weight, convolutions[name].bias = originals[name]
        net.set_submodule(norm_name, norms[norm_name])
    return 0


def cast_weights(net: nn.Module, dtype: torch.dtype) -> None:
    """Cast linear and convolution weights once, as autocast otherwise does for every batch. Norms stay in float32."""
    for module in net.modules():
        if type(module) in (nn.Linear, nn.Conv2d):
            module.to(dtype)


def pack_linear_weights(net: nn.Module, dtype: torch.dtype = torch.bfloat16) -> int:
    """Reorder linear weights once, as oneDNN otherwise does for every batch. Return the bytes that the copies take."""
    if not can_pack(dtype):
        return 0
    layers = [module for module in net.modules() if _is_packable(module)]
    for layer in layers:
        # The weight itself stays, since attention often reads it without calling the layer.
        layer.forward = PackedLinear(layer, dtype)  # type: ignore[method-assign]
    return sum(layer.weight.nbytes for layer in layers)


def _is_packable(module: nn.Module) -> TypeGuard[nn.Linear]:
    is_plain = type(module) is nn.Linear and "forward" not in vars(module)
    # A weight that is no parameter is computed by a hook, as in spectral normalisation.
    return is_plain and isinstance(module.weight, nn.Parameter) and module.weight.numel() > 0


def _is_foldable(module: nn.Module) -> bool:
    is_norm = type(module) in (nn.BatchNorm2d, BatchNormAct2d) or type(module).__name__.endswith("FrozenBatchNorm2d")
    return is_norm and module.running_var is not None


def use_layout(net: nn.Module, layout: torch.memory_format) -> None:
    """Set the memory format of the convolutions' weights, which their outputs then follow."""
    convolutions = [module for module in net.modules() if isinstance(module, nn.Conv2d)]
    if any(map(_cannot_train_channels_last, convolutions)):
        layout = torch.contiguous_format
    for convolution in convolutions:
        convolution.to(memory_format=layout)


def _cannot_train_channels_last(layer: nn.Conv2d) -> bool:
    """oneDNN corrupts memory in the backward pass of a narrow, strided 1 × 1 convolution, as in FastViT's stem."""
    is_strided_point = layer.kernel_size == (1, 1) and layer.stride != (1, 1)
    return is_strided_point and layer.in_channels < VECTOR_CHANNELS and layer.weight.requires_grad
