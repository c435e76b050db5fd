"""The size of an ONNX export, before there is one."""

from typing import Literal

Quantization = Literal["fp16", "int8"]
# Small tensors are kept more exactly, which adds a little.
BYTES_A_PARAMETER: dict[Quantization | None, float] = {None: 4, "fp16": 2.03, "int8": 1.1}
GRAPH_BYTES = 200_000


def exported_bytes(parameters: int, quantize: Quantization | None) -> int:
    return int(parameters * BYTES_A_PARAMETER[quantize]) + GRAPH_BYTES
