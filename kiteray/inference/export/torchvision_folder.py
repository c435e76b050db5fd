"""Exporting a folder with a state dict for one of torchvision's architectures."""

from pathlib import Path

import torch
from torchvision import models

from kiteray.inference.export.trained import NoPlainForm, TrainedModel, Written, copy_weights, write_json
from kiteray.models.backbone import last_linear
from kiteray.models.loaders.torchvision_models import options_for


def write(model: TrainedModel, folder: Path) -> Written:
    library, architecture, *_ = model.backbone.architecture
    if library != "torchvision":
        raise NoPlainForm("it was built by your own code, so torchvision has no name for it")
    if model.layer:
        raise model.no_cut("torchvision")
    preprocessing, geometry = model.backbone.preprocessing, model.backbone.preprocessing.geometry
    options = options_for(architecture, geometry.size) | {"num_classes": len(model.classes)}
    net = models.get_model(architecture, **options)
    copy_weights(model.backbone.net.state_dict(), net)
    model.set_head(net.get_submodule(last_linear(net) or ""))
    torch.save(net.state_dict(), folder / "model.pth")
    config = {
        "architecture": architecture,
        "model_args": options,
        "classes": model.classes,
        "resize_size": [geometry.resize] * (2 if geometry.mode == "squash" else 1),
        "crop_size": geometry.size,
        "interpolation": geometry.interpolation,
        "mean": preprocessing.mean,
        "std": preprocessing.std,
    }
    write_json(folder / "config.json", config)
    return Written("torchvision", "with_torchvision")
