"""A whole detector or segmenter of transformers, such as RT-DETR or SegFormer, with a target's classes for its own."""

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from kiteray.data.images.preprocessing import Preprocessing
from kiteray.models.backbone import Backbone, WholeModel, forward_hooks
from kiteray.models.checkpoints.weights import SkipRandomInit
from kiteray.models.loaders.hf_families import WHOLE_TASKS, backbone_of, call


def task_of(config: Any) -> str | None:
    return WHOLE_TASKS.get(_kind(config))


def auto_class(config: Any) -> Any:
    return getattr(transformers, f"AutoModel{_kind(config)}")


def whole_backbone(model: Any, classes: Sequence[str], preprocessing: Preprocessing) -> Backbone:
    """Give a model these classes. One that the checkpoint knows by name keeps its weights."""
    with SkipRandomInit():
        net = _with_classes(model.config, classes)
    with torch.device("meta"):  # the tensors that change with one more class have a row for each
        wider = _with_classes(model.config, [*classes, ""]).state_dict()
    old, known = model.state_dict(), {name.casefold(): number for number, name in model.config.id2label.items()}
    by_class = {key for key, tensor in net.state_dict().items() if tensor.shape != wider[key].shape}
    rows = [known.get(name.casefold()) for name in classes]
    net.load_state_dict(old | {key: _class_rows(old[key], model.config.num_labels, rows) for key in by_class})
    fixed = {name for name, parameter in net.named_parameters() if not parameter.requires_grad}
    inner = backbone_of(net, preprocessing)
    path = next(name for name, module in net.named_modules() if module is inner.net)
    outputs = _boxes if task_of(net.config) == "detection" else _logits
    return replace(
        inner,
        net=net,
        run=lambda net, pixels: inner.run(net.get_submodule(path), pixels),
        blueprint={"options": {"classes": list(classes)}},
        whole=WholeModel(outputs, _own_loss, f"{path}.", by_class, fixed),
    )


def _kind(config: Any) -> str:
    return next((kind for kind in WHOLE_TASKS for name in config.architectures or () if name.endswith(kind)), "")


def _with_classes(config: Any, classes: Sequence[str]) -> Any:
    config = copy.deepcopy(config)
    config.id2label = dict(enumerate(classes))
    config.label2id = {name: number for number, name in enumerate(classes)}
    return auto_class(config).from_config(config, dtype=torch.float32)


def _class_rows(old: Tensor, count: int, rows: Sequence[int | None]) -> Tensor:
    """A new class starts as the mean of the `count` old ones. Any further row, such as that for no object, stays."""
    mean = old[:count].mean(dim=0)
    return torch.stack([*(mean if row is None else old[row] for row in rows), *old[count:]])


def _boxes(net: nn.Module, pixels: Tensor) -> Tensor:
    with _boxes_in_float32(net, pixels):
        found = call(net, pixels)
    return torch.cat([found.pred_boxes, found.logits], dim=2).transpose(1, 2)[..., None]


def _logits(net: nn.Module, pixels: Tensor) -> Tensor:
    return call(net, pixels).logits


def _own_loss(net: nn.Module, pixels: Tensor, labels: Any) -> Tensor:
    """Auxiliary losses and denoising queries need the training mode. Batch norms keep their statistics."""
    for module in net.modules():
        module.training = "BatchNorm" not in type(module).__name__
    try:
        with _boxes_in_float32(net, pixels):
            return net(pixel_values=pixels, labels=labels).loss
    finally:
        net.eval()


def _boxes_in_float32(net: nn.Module, pixels: Tensor) -> AbstractContextManager[None]:
    """Compute the layers that give boxes again without autocast, since bfloat16 has only 256 places along a side."""
    device, modules = pixels.device.type, dict(net.named_modules())

    def again(name: str, inputs: Any, _: Any) -> Tensor:
        with torch.autocast(device, enabled=False):
            return modules[name].forward(inputs[0].float())

    layers = [(name, each) for name, each in modules.items() if "bbox" in name and isinstance(each, nn.Linear)]
    return forward_hooks(layers if torch.is_autocast_enabled(device) else [], again)
