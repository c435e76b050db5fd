"""Models for `python:factories:...`, which extractors import from this folder."""

import os
import time
from pathlib import Path

import torch
from torch import nn


def small():
    return nn.Sequential(nn.Conv2d(3, 8, 5, stride=2), nn.ReLU(), nn.Conv2d(8, 16, 3), nn.ReLU())


class Crash(nn.Module):
    """Ends its process on a real batch: once if it is given a marker file to leave, and otherwise always."""

    def __init__(self, marker=None):
        super().__init__()
        self.marker = marker

    def forward(self, maps):
        if len(maps) > 1 and not (self.marker and Path(self.marker).exists()):
            if self.marker:
                Path(self.marker).touch()
            os._exit(1)
        return maps


class Overflow(nn.Module):
    def forward(self, maps):
        return maps * torch.inf


class Tally(nn.Module):
    """Writes the size of every real batch to a file, and takes long enough for a fault to strike it."""

    def __init__(self, path):
        super().__init__()
        self.path = path

    def forward(self, maps):
        if len(maps) > 1:
            with self.path.open("a") as file:
                print(len(maps), file=file)
            time.sleep(0.2)
        return maps


class Colour(nn.Module):
    """Mean colours, which say little of a shape."""

    def forward(self, pixels):
        return pixels.mean(dim=(2, 3))[:, :2]


def blind():
    return nn.Sequential(nn.Conv2d(3, 3, 1), Colour())


class Stall(nn.Module):
    """Takes a long time over any batch of this size."""

    def __init__(self, size):
        super().__init__()
        self.size = size

    def forward(self, maps):
        time.sleep(12 * (len(maps) == self.size))
        return maps
