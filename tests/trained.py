"""Saved winners without the wait for `verify`: a real network under a random head, in format 2."""

import json
from dataclasses import asdict

import safetensors.torch
import torch

from kiteray.models.backbone import run_to_cut, sample_image
from kiteray.models.catalogue.names import parse_name
from kiteray.models.loaders import load
from kiteray.tasks import CLASSIFICATION
from kiteray.training.task_model import TaskModel
from samples import SHAPES


@torch.no_grad()
def save_winner(path, name, classes=SHAPES, size=None, layer=None, squash=False, **about):
    source, generator = parse_name(name), torch.Generator().manual_seed(0)
    backbone = load(source, size)
    backbone.preprocessing = backbone.preprocessing.at(None, squash)
    image = sample_image(backbone.preprocessing)
    run = run_to_cut(layer, backbone.run) if layer else backbone.run
    features = run(backbone.net, torch.cat([image, image * 0 - 1, image / 4 + 1]))[0]
    model = TaskModel(backbone, CLASSIFICATION.new_head([features.shape[1]], len(classes), 0), layer)
    model.head.renew(features.numpy())
    for tensor in model.head.parameters():
        tensor.normal_(0, features.shape[1] ** -0.5, generator=generator)
    about = {
        "format": 2, "model": source.name, "folder": source.path if source.loader == "hf" else None, "layer": layer,
        "task": "classes", "classes": list(classes), "pixel_range": None, "sample_logits": model(image)[0].tolist(),
        "preprocessing": asdict(model.preprocessing),
    } | about  # fmt: skip
    tensors = {key: tensor.clone().contiguous() for key, tensor in model.state_dict().items()}
    tensors |= {name: tensors.pop(f"head.{name}") for name in ("centre", "scale")}  # as format 2 has them
    safetensors.torch.save_file(tensors, path, {"kiteray": json.dumps(about)})
    return path
