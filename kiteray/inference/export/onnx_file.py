"""Exporting to ONNX, which any network that torch can trace allows."""

import json
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from kiteray.data.images.preprocessing import Preprocessing
from kiteray.errors import InputError, ModelError, one_line
from kiteray.inference.export.trained import TrainedModel, Written

OPSET = 18
PACKAGES = ("onnx", "onnxruntime", "onnxscript")


class _Graph(nn.Module):
    """The whole model, from RGB pixels between 0 and 1."""

    def __init__(self, module: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.model, self._bgr = module, preprocessing.bgr
        self.mean, self.std = (
            nn.Buffer(torch.tensor(x).view(3, 1, 1)) for x in (preprocessing.mean, preprocessing.std)
        )

    def forward(self, pixels: Tensor) -> Tensor:
        normalised = ((pixels.flip(1) if self._bgr else pixels) - self.mean) / self.std
        return self.model(normalised)


def has_onnx() -> bool:
    return all(map(find_spec, PACKAGES))


def require_onnx() -> None:
    if not has_onnx():
        raise InputError(f"ONNX needs {', '.join(PACKAGES)}; install them with: pip install 'kiteray[onnx]'")


def write(model: TrainedModel, file: Path) -> Written:
    """Write the graph, for any batch size. Weights of over 2 GB go into a second file beside it."""
    head = model.predictor.head
    write_graph(model.predictor, model.predictor.preprocessing, head.output_names, model.metadata(), file)
    return Written("onnxruntime", "with_onnxruntime", tuple(filter(None, [head.output_note(model.winner.threshold)])))


def write_graph(
    module: nn.Module, preprocessing: Preprocessing, output_names: Sequence[str], metadata: dict[str, Any], file: Path
) -> None:
    """Write a module that takes normalised images."""
    size = preprocessing.geometry.size
    try:
        # A fused kernel lays out its result otherwise than the plain form that ONNX gets, which breaks Swin's views.
        with _quiet_exporter(), _traceable_transformers(module), sdpa_kernel(SDPBackend.MATH):
            program = torch.onnx.export(
                _Graph(module, preprocessing).eval(),
                (torch.zeros(2, 3, size, size),),
                input_names=["pixels"],
                output_names=list(output_names),
                dynamic_shapes=[{0: "n"}],
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise ModelError(f"torch cannot convert it to ONNX ({one_line(error.__cause__ or error)})") from error
    assert program is not None
    graph = program.model.graph
    for part in (graph, *graph.all_nodes()):
        part.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    program.save(file)


@contextmanager
def _traceable_transformers(net: nn.Module) -> Iterator[None]:
    """Let models such as RT-DETR be traced. Python's `len` would fix their batch size, and ONNX has no assertions."""

    def length(value: Any) -> Any:
        return value.shape[0] if isinstance(value, Tensor) else len(value)

    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, TRANSFORMERS_DISABLE_TORCH_CHECK="1"))
        for name in {type(each).__module__ for each in net.modules()}:
            if name.startswith("transformers.models."):
                stack.enter_context(patch.object(sys.modules[name], "len", length, create=True))
        yield


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Hold back what the exporter logs of its own workings, until the block ends."""
    levels = {log: log.level for log in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir"))}
    for log in levels:
        log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for log, level in levels.items():
            log.setLevel(level)
