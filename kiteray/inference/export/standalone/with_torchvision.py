"""Load this model with torchvision."""

import json
from pathlib import Path
from typing import Any

import torch
from torchvision import models, transforms


def load(folder: str) -> tuple[Any, Any]:
    """Return the transform of one PIL image, and the model, which takes a batch of those."""
    config = json.loads(Path(folder, "config.json").read_bytes())
    model = models.get_model(config["architecture"], **config["model_args"])
    model.load_state_dict(torch.load(Path(folder, "model.pth"), weights_only=True))
    steps = [
        transforms.Resize(config["resize_size"], transforms.InterpolationMode(config["interpolation"])),
        transforms.CenterCrop(config["crop_size"]),
        transforms.ToTensor(),
        transforms.Normalize(config["mean"], config["std"]),
    ]
    return transforms.Compose(steps), model.eval()
