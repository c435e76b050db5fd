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
    """Waits at any batch of this size for as long as a file exists."""

    def __init__(self, size, path):
        super().__init__()
        self.size, self.path = size, path

    def forward(self, maps):
        while len(maps) == self.size and self.path.exists():
            time.sleep(0.05)
        return maps


def normed():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 5, stride=2), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 16, 3), nn.ReLU())


class FixedBatchNorm(nn.BatchNorm2d):
    def forward(self, maps):
        if self.training:
            raise ValueError("its statistics must stay frozen")
        return super().forward(maps)


class Hungry(nn.Module):
    """Fails to train on more than `most` images at once: by asking for too much memory, or as if killed for it."""

    def __init__(self, most, killed=False):
        super().__init__()
        self.most, self.killed = most, killed

    def forward(self, maps):
        if maps.requires_grad and len(maps) > self.most:
            os._exit(1) if self.killed else torch.empty(2**60, dtype=torch.uint8)
        return maps


class Brittle(nn.Module):
    """Overflows once training has moved its gain by a tenth, or after so many `steps`."""

    def __init__(self, steps=1000):
        super().__init__()
        self.gain, self.steps_left = nn.Parameter(torch.ones(())), nn.Buffer(torch.tensor(steps))

    def forward(self, maps):
        if maps.requires_grad and len(maps) > 1:
            self.steps_left -= 1
        return maps * self.gain * (torch.inf if abs(self.gain - 1) > 0.1 or self.steps_left < 0 else 1)


class Faulty(nn.Module):
    def forward(self, maps):
        return maps * (1 / 0)


def overflowing():
    return nn.Sequential(small(), Overflow())


class Hang(nn.Module):
    """Writes its process's id to a file at a real batch, or only at a training step, and then never returns."""

    def __init__(self, path, in_training=False):
        super().__init__()
        self.path, self.in_training = path, in_training

    def forward(self, maps):
        if len(maps) > 1 and maps.requires_grad == self.in_training:
            self.path.write_text(str(os.getpid()))
            sum(range(10**18))  # holds the GIL, so that no thread or signal handler of its process can run
        return maps


class Starved(nn.Module):
    """Takes a real batch with a fifth of a core for some seconds, as on a busy machine, or with none of it."""

    def __init__(self, seconds, share=0.2):
        super().__init__()
        self.seconds, self.share = seconds, share

    def forward(self, maps):
        for _ in range(10 * self.seconds if len(maps) > 1 else 0):
            started = time.thread_time()
            while time.thread_time() - started < self.share / 10:
                pass
            time.sleep((1 - self.share) / 10)
        return maps


class DeviceFault(nn.Module):
    """At the first real batch, breaks every later convolution of its process, as a CUDA fault does."""

    def __init__(self, marker):
        super().__init__()
        self.marker = marker

    def forward(self, maps):
        def fail(*_):
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

        if len(maps) > 1 and not self.marker.exists():
            self.marker.touch()
            nn.functional.conv2d = fail
            fail()
        return maps


def talkative():
    print("a model's own words")
    os.write(1, b"its native code's words")
    return small()


def crashing_once():
    return nn.Sequential(talkative(), Crash(os.environ["MARKER"]))


def coarse():
    """A network whose only map has 2 × 2 cells of one channel."""
    torch.manual_seed(0)
    return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Conv2d(3, 1, 1), nn.Flatten())
