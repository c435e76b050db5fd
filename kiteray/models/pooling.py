"""Averaging activations over positions, whichever side their channels are on."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kiteray.errors import ModelError

CHANNELS_FIRST = {"conv2d", "conv_transpose2d", "batch_norm", "group_norm"}
CHANNELS_LAST = {"linear"}
REORDERINGS = {"permute", "transpose", "movedim", "moveaxis", "swapaxes", "swapdims"}


def pooled(activations: Any, images: int) -> Tensor:
    """Average activations over positions or tokens to images × channels."""
    activations = _first(activations)
    if not isinstance(activations, Tensor) or activations.ndim < 2:
        raise ModelError(f"it returns {type(activations).__name__}, not a tensor with a row for each image")
    shape = activations.shape
    # Inputs are square, so two equal sides are the height and the width.
    if len(shape) == 4 and not (shape[1] == shape[2] != shape[3] or needs_tracing(activations)):
        activations = activations.movedim(1, -1)
    return activations.reshape(images, -1, activations.shape[-1]).mean(dim=1, dtype=torch.float32)


def needs_tracing(activations: Any) -> bool:
    """Say whether a map has as many channels as rows and columns, and a `ChannelTracer` has found them to be last."""
    maps = _first(activations)
    is_cube = isinstance(maps, Tensor) and maps.ndim == 4 and maps.shape[1] == maps.shape[2] == maps.shape[3] > 1
    return is_cube and _axis_of(maps) == -1


class ChannelTracer(TorchFunctionMode):
    """Marks each tensor with the axis of its channels, from the layer that made them through every reordering."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor) and result.ndim > 1:
            axis = _channel_axis(getattr(func, "__name__", ""), args, result)
            if axis is not None:
                result.kiteray_channels = -1 if axis == result.ndim - 1 else axis  # type: ignore[attr-defined]
        return result


def _channel_axis(operation: str, arguments: Any, result: Tensor) -> int | None:
    if operation in CHANNELS_FIRST | CHANNELS_LAST:
        return 1 if operation in CHANNELS_FIRST else -1
    inputs = (item for each in arguments for item in (each if isinstance(each, list | tuple) else (each,)))
    source = next((item for item in inputs if _axis_of(item) is not None), None)
    if source is None:
        return None
    axis = source.kiteray_channels
    if operation in REORDERINGS and axis < source.ndim:  # an axis keeps its length and its stride
        # Strides are compared first, since comparing the batch size would fix it in an ONNX graph.
        return list(zip(result.stride(), result.shape, strict=True)).index((source.stride(axis), source.shape[axis]))
    return axis


def _axis_of(value: Any) -> int | None:
    return getattr(value, "kiteray_channels", None)


def _first(output: Any) -> Any:
    while isinstance(output, tuple | list) and output:
        output = output[0]
    return output
