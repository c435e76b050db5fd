"""Storing an ONNX graph's weights in fewer bits. A runtime restores them once, as it loads, and computes in float32.

Only weights are rounded, and each output channel has its own scale. Rounding activations, or a whole tensor by one
scale, is what breaks MobileNets.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from kiteray.inference.export.sizes import Quantization

LEAST_FOR_FP16, LEAST_FOR_INT8 = 1 << 9, 1 << 13  # values in a tensor; smaller ones save little and matter much


def quantized(file: Path, kind: Quantization) -> bytes:
    """Give the graph in `file` with its large weights stored as `kind`."""
    model = onnx.load(file)
    graph, readers = model.graph, dict[str, list[Any]]()
    for node in graph.node:
        for name in node.input:
            readers.setdefault(name, []).append(node)
    restoring, scales = [], []
    for tensor in graph.initializer:
        if tensor.data_type != TensorProto.FLOAT or len(tensor.dims) < 2 or np.prod(tensor.dims) < LEAST_FOR_FP16:
            continue
        name, weights = tensor.name, numpy_helper.to_array(tensor)
        if not np.isfinite(weights).all():  # an attention mask
            continue
        axis = _output_axis(weights, readers.get(name, [])) if kind == "int8" else None
        stored, scale = _as_fp16(weights) if axis is None else _as_int8(weights, axis)
        tensor.CopyFrom(numpy_helper.from_array(stored, f"{name}.stored"))
        scales.append(numpy_helper.from_array(scale, f"{name}.scale"))
        restoring += [
            helper.make_node("Cast", [f"{name}.stored"], [f"{name}.cast"], to=TensorProto.FLOAT),
            helper.make_node("Mul", [f"{name}.cast", f"{name}.scale"], [name]),
        ]
    graph.initializer.extend(scales)
    nodes = [*restoring, *graph.node]
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
    return model.SerializeToString()


def _output_axis(weights: np.ndarray, readers: Sequence[Any]) -> int | None:
    """Find the axis of a layer's output channels, if this is a large weight of one that is not depthwise."""
    if weights.size < LEAST_FOR_INT8 or len(readers) != 1 or weights.shape[1] == 1:
        return None
    [reader] = readers
    is_transposed = any(each.name == "transB" and each.i for each in reader.attribute)
    if reader.op_type == "Conv" or is_transposed or (reader.op_type == "Transpose" and weights.ndim == 2):
        return 0
    return 1 if reader.op_type in ("MatMul", "Gemm") and weights.ndim == 2 else None


def _as_int8(weights: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    others = tuple(each for each in range(weights.ndim) if each != axis)
    scale = (np.abs(weights).max(axis=others, keepdims=True) / 127).clip(1e-20)
    return np.rint(weights / scale).astype(np.int8), scale


def _as_fp16(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scale by a power of two, so that neither a huge nor a tiny tensor leaves float16's range."""
    scale = np.array(2 ** (np.ceil(np.log2(np.abs(weights).max().clip(1e-20))) - 10), np.float32)
    return (weights / scale).astype(np.float16), scale
