"""What the field's example scripts do: a DataLoader, float32, one model after another, then the score.

python benchmarks/baseline.py FOLDER TWINS MODEL...
"""

import sys

import numpy as np
import timm
import torch
import transformers
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import kiteray

BATCH, WORKERS = 48, 2


def load(name: str):
    """A network, its transform, and how to get its features."""
    kind, _, name = name.partition(":")
    if kind == "timm":
        net = timm.create_model(name, pretrained=True, num_classes=0)
        return net, timm.data.create_transform(**timm.data.resolve_model_data_config(net)), net
    net, processor = transformers.AutoModel.from_pretrained(name), transformers.AutoImageProcessor.from_pretrained(name)
    resize = processor.size.get("shortest_edge") or (224, 224)
    steps = [transforms.Resize(resize), transforms.CenterCrop(224), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize(processor.image_mean, processor.image_std)])
    return net, transform, lambda batch: net(batch).last_hidden_state[:, 0].clone()


@torch.no_grad()
def features_of(forward, images: datasets.ImageFolder) -> np.ndarray:
    return torch.cat([forward(batch) for batch, _ in DataLoader(images, BATCH, num_workers=WORKERS)]).numpy()


def redraw(module: nn.Module) -> None:
    if isinstance(module, nn.Conv2d | nn.Linear):
        nn.init.kaiming_normal_(module.weight)
    elif isinstance(module, nn.BatchNorm2d | nn.LayerNorm):
        module.reset_parameters()


if __name__ == "__main__":
    folder, twins, *models = sys.argv[1:]
    for model in models:
        net, transform, forward = load(model)
        net.eval()
        images = datasets.ImageFolder(folder, transform)
        features, random = features_of(forward, images), []
        for _ in range(int(twins)):
            net.apply(redraw)
            random.append(features_of(forward, images))
        name, extra = ("kite", {"random_features": np.mean(random, axis=0)}) if random else ("ta", {})
        print(model, name, kiteray.score(name, features, images.targets, **extra))
