"""Exporting a folder that timm loads as `local-dir:`."""

import math
import re
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import save_file
from timm.models import ResNet, VisionTransformer, get_model_args
from torch import nn

from kiteray.data.images.preprocessing import Preprocessing
from kiteray.inference.export.trained import TrainedModel, Written, copy_weights, write_json
from kiteray.models.backbone import forward_hooks
from kiteray.models.loaders.timm_models import architecture_options

KEPT_SETTINGS = ("first_conv", "classifier", "fixed_input_size")


def write(model: TrainedModel, folder: Path) -> Written:
    trained: Any = model.backbone.net
    architecture, preprocessing = trained.pretrained_cfg["architecture"], model.backbone.preprocessing
    defaults = timm.get_pretrained_cfg(architecture).to_dict()
    options = architecture_options(get_model_args(trained)) | (_cut_options(model) if model.layer else {})
    options.pop("num_classes", None)
    if defaults["fixed_input_size"]:
        options["img_size"] = preprocessing.geometry.size
    settings = {key: defaults[key] for key in KEPT_SETTINGS} | _data_config(preprocessing) | {"license": model.licence}
    net = timm.create_model(architecture, pretrained_cfg=settings, num_classes=len(model.classes), **options).eval()
    copy_weights(trained.state_dict(), net)
    for layer in _classifier_layers(net, model):
        if isinstance(layer, nn.BatchNorm1d):  # LeViT has one before its linear layer
            layer.reset_parameters()
            nn.init.constant_(layer.get_buffer("running_var"), 1 - layer.eps)
        else:
            model.set_head(layer)
    save_file(
        {key: tensor.contiguous().clone() for key, tensor in net.state_dict().items()}, folder / "model.safetensors"
    )
    config = {"architecture": architecture, "num_classes": len(model.classes), "label_names": model.classes}
    write_json(folder / "config.json", config | {"model_args": options, "pretrained_cfg": settings})
    notes = ("timm may crop an image one pixel away from where kiteray does.",)
    geometry = preprocessing.geometry
    return Written("timm", "with_timm", notes if geometry.crop_rounds_down and geometry.mode == "center" else ())


def _data_config(preprocessing: Preprocessing) -> dict[str, Any]:
    geometry = preprocessing.geometry
    share = geometry.size / geometry.resize
    return {
        "input_size": (3, geometry.size, geometry.size),
        # timm rounds the size over this share down, so the share must not be rounded up.
        "crop_pct": share if math.floor(geometry.size / share) == geometry.resize else math.nextafter(share, 0),
        "crop_mode": geometry.mode,
        "interpolation": geometry.interpolation,
        "mean": preprocessing.mean,
        "std": preprocessing.std,
    }


@torch.no_grad()
def _classifier_layers(net: Any, model: TrainedModel) -> list[nn.Module]:
    """Find the layers with weights that run after the features. A distilled model has two classifiers."""
    layers = {name: module for name, module in net.named_modules() if list(module.parameters(recurse=False))}
    unpooled = net.forward_features(model.backbone.dummy_input())

    def run(pre_logits: bool) -> set[str]:
        names: set[str] = set()
        with forward_hooks(layers.items(), lambda name, *_: names.add(name)):
            net.forward_head(unpooled, pre_logits=pre_logits)
        return names

    return [layers[name] for name in run(pre_logits=False) - run(pre_logits=True)]


def _cut_options(model: TrainedModel) -> dict[str, Any]:
    """Give the options of a shorter network that ends at the cut, with an average over positions."""
    net: Any = model.backbone.net
    if type(net) is VisionTransformer and (block := re.fullmatch(r"blocks\.(\d+)", model.layer or "")):
        pooling = {"global_pool": "avg", "pool_include_prefix": True, "final_norm": False}
        return {"depth": int(block[1]) + 1} | pooling
    if type(net) is ResNet and (block := re.fullmatch(r"layer(\d)\.(\d+)", model.layer or "")):
        stages = [net.get_submodule(f"layer{number}") for number in range(1, int(block[1]) + 1)]
        depths = [*map(len, stages[:-1]), int(block[2]) + 1]
        widths = [
            info["num_chs"] // stage[0].expansion for info, stage in zip(net.feature_info[1:], stages, strict=False)
        ]
        empty = 4 - len(stages)  # timm's ResNet always has four stages, but one may have no blocks
        return {"layers": depths + [0] * empty, "channels": widths + widths[-1:] * empty, "global_pool": "avg"}
    raise model.no_cut("timm")
