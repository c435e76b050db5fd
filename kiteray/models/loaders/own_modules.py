"""`python:package.module:factory`, and an `nn.Module` passed from Python."""

import copy
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from kiteray.errors import ModelError, one_line
from kiteray.models.backbone import Backbone, RunNetwork, forward_hooks, run_to_head, sample_image, size_error
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.checkpoints.hub import Download
from kiteray.models.loaders import timm_models
from kiteray.models.pooling import ChannelTracer, pooled
from kiteray.models.torch_internals import uncompiled


def pending_download(source: ModelSource) -> Download | None:
    return None


def licence(source: ModelSource) -> str | None:
    return None


def load(source: ModelSource, size: int | None, pretrained: bool) -> Backbone:
    with _importable(source.path):  # also for the first forward pass, which may import more
        return _backbone_of(_from_factory(source) if source.module is None else copy.deepcopy(source.module), size)


@contextmanager
def _importable(folder: str | None) -> Iterator[None]:
    added = [folder] if folder and folder not in sys.path else []
    sys.path += added
    try:
        yield
    finally:
        sys.path[:] = [path for path in sys.path if path not in added]


def _backbone_of(net: Any, size: int | None) -> Backbone:
    while (inner := net.module if isinstance(net, nn.DataParallel) else uncompiled(net)) is not net:
        net = inner
    net = net.cpu().float().eval()
    net = getattr(net, "timm_model", net)  # transformers' wrapper of a timm model
    if hasattr(net, "as_backbone"):  # what load_model and load_classifier return
        return _named_by_behaviour(net.as_backbone().at(size))
    if hasattr(net, "base_model_prefix"):
        return _transformers_backbone(net, size)
    preprocessing = timm_models.preprocessing_of(getattr(net, "pretrained_cfg", {})).at(size)
    is_timm = hasattr(net, "forward_head") and hasattr(net, "pretrained_cfg")
    try:
        if is_timm and size and hasattr(net, "set_input_size"):
            net.set_input_size(img_size=(size, size))
        with torch.no_grad():
            run = timm_models.run if is_timm else _find_features(net, sample_image(preprocessing))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise size_error(preprocessing.geometry.size, error) from error
    return _named_by_behaviour(Backbone(net, run, preprocessing, None))


@torch.no_grad()
def _named_by_behaviour(backbone: Backbone) -> Backbone:
    """Two modules may print alike and compute differently, so what one computes is part of its architecture."""
    net, features = backbone.net, backbone.require_running().double()
    mixing = torch.randn(features.shape[1], 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    behaviour = [len(mixing), *(f"{value:.3e}" for value in (features @ mixing)[0].tolist())]
    return replace(backbone, architecture=[type(net).__qualname__, repr(net).partition(" at 0x")[0], behaviour])


def _from_factory(source: ModelSource) -> Any:
    try:
        factory = pkgutil.resolve_name(source.reference)
    except (ImportError, AttributeError) as error:
        raise ModelError(f"cannot import the factory: {one_line(error)}") from error
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(0)  # every actor must build the same weights
        net = factory()
    if not isinstance(net, nn.Module):
        raise ModelError(f"the factory returned {type(net).__name__}, not an nn.Module")
    return net


def _transformers_backbone(net: Any, size: int | None) -> Backbone:
    from kiteray.models.loaders.hf_families import backbone_of
    from kiteray.models.loaders.hf_processors import read_preprocessing

    if not net.name_or_path:
        raise ModelError("it has no image processor; save both with save_pretrained and name the folder as hf:./folder")
    return backbone_of(net, read_preprocessing(net.name_or_path).at(size))


def _find_features(net: nn.Module, dummy: Tensor) -> RunNetwork:
    """Take as features the input of a module's final linear layer if it ends in one, or else its pooled output."""
    linears = [(name, module) for name, module in net.named_modules() if isinstance(module, nn.Linear)]
    outputs: list[tuple[str, Tensor]] = []
    with forward_hooks(linears, lambda name, _, output: outputs.append((name, output.clone()))):
        result = _own_output(net, dummy)
    for head, logits in outputs[-1:]:
        # A softmax or a temperature keeps the logits' order; a ReLU, which makes it a hidden layer, leaves zeros.
        keeps_order = logits.shape == result.shape and (result[0, logits[0].argsort()].diff() >= 0).all()
        if keeps_order and not (result.min() == 0 and torch.equal(result, logits.relu())):
            return run_to_head(head, lambda net, pixels: net(pixels))
    return lambda net, pixels: (_own_output(net, pixels), None)


def _own_output(net: nn.Module, pixels: Tensor) -> Tensor:
    with ChannelTracer():
        output = net(pixels)
    parts = (
        list(output.values()) if isinstance(output, dict) else output if isinstance(output, tuple | list) else [output]
    )
    is_pyramid = len(parts) == 1 or all(getattr(part, "ndim", 0) == 4 for part in parts)
    if not (parts and is_pyramid and isinstance(parts[-1], Tensor)):
        raise ModelError("it returns several things; wrap it in a module that returns its features as one tensor")
    return pooled(parts[-1].reshape(pixels.shape[0], -1) if parts[-1].ndim < 2 else parts[-1], pixels.shape[0])
