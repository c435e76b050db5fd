"""The models that this folder's home was made with. Any change to them changes its cache keys."""

import torch
from torch import nn


def plain():
    return _filled(nn.Sequential(nn.Conv2d(3, 8, 5, stride=2), nn.ReLU(), nn.Conv2d(8, 12, 3), nn.ReLU()))


def with_classifier():
    body = nn.Conv2d(3, 10, 3, stride=2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return _filled(nn.Sequential(*body, nn.Linear(10, 5)))


@torch.no_grad()
def _filled(net):
    """Weights from whole-number arithmetic, which no processor or version of torch can change.

    A factory's cache key holds its outputs to four digits. With these constants none is within 3e-5 of rounding
    the other way, which is far more than processors differ by.
    """
    for number, weights in enumerate(net.parameters()):
        steps = (torch.arange(weights.numel()) + 7 * number + 5) ** 3 % 251 - 120
        weights.copy_(steps.view_as(weights) / 512)
    return net
