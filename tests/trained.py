"""Saved winners without the wait for `verify`: a real network under a random head."""

import json
from dataclasses import asdict

import safetensors.torch
import torch

from kiteray.models.backbone import sample_image
from kiteray.models.catalogue.names import parse_name
from kiteray.models.loaders import load
from kiteray.training.classifier import Classifier
from samples import SHAPES


@torch.no_grad()
def save_winner(path, name, classes=SHAPES, size=None, layer=None, squash=False, **about):
    source, generator = parse_name(name), torch.Generator().manual_seed(0)
    backbone = load(source, size)
    backbone.preprocessing = backbone.preprocessing.at(None, squash)
    image = sample_image(backbone.preprocessing)
    features = Classifier(backbone, layer, 1, 1).features(torch.cat([image, image * 0 - 1, image / 4 + 1]))
    model = Classifier(backbone, layer, len(classes), features.shape[1])
    model.centre.copy_(features.mean(0))
    model.scale.copy_((features - model.centre).std())
    for tensor in model.head.parameters():
        tensor.normal_(0, features.shape[1] ** -0.5, generator=generator)
    about = {
        "format": 2, "model": source.name, "folder": source.path if source.loader == "hf" else None, "layer": layer,
        "task": "classes", "classes": list(classes), "pixel_range": None, "sample_logits": model(image)[0].tolist(),
        "preprocessing": asdict(model.preprocessing),
    } | about  # fmt: skip
    tensors = {key: tensor.clone().contiguous() for key, tensor in model.state_dict().items()}
    safetensors.torch.save_file(tensors, path, {"kiteray": json.dumps(about)})
    return path
