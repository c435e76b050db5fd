"""A training step against a plain eager one in float32, and the host's own work for one.

It needs no Ray and no network.

python benchmarks/training.py [TIMM_ARCHITECTURE...]
"""

import copy
import sys
import tempfile
from functools import partial
from unittest.mock import patch

import numpy as np
import timm
import torch
from timing import fastest

from kiteray.data.images.pixel_file import PixelFile
from kiteray.execution.ray.allocator import keep_freed_memory
from kiteray.models.catalogue.names import module_source
from kiteray.models.describe import describe
from kiteray.models.devices import best_precision, has_gpu, open_gpu
from kiteray.models.info import FEATURES, InputConfig
from kiteray.tasks import CLASSIFICATION
from kiteray.tasks.base import HeadState
from kiteray.tasks.linear.fitted import FittedHead
from kiteray.training.augmentation import StepAugmenter
from kiteray.training.feeding import fetch_ahead
from kiteray.training.recipes import Recipe
from kiteray.training.schedules import Images, Schedule, Stretch, TrainState
from kiteray.training.trainer import Trainer

ARCHITECTURES = ["resnet18", "resnet50", "vit_small_patch16_224"]
BATCH, CLASSES, SIZE = 32, 10, 224
PIXELS = np.random.default_rng(0).integers(256, size=(BATCH, SIZE, SIZE, 3), dtype=np.uint8)
LABELS = np.arange(BATCH) % CLASSES
SCHEDULE = Schedule(Recipe("gentle", 1e-5), seed=0)


def plain_steps(net: torch.nn.Module, device: str, count: int):
    """Its batch is ready on the device, while kiteray's step also augments and normalises one."""
    net = copy.deepcopy(net).to(device).train()
    optimiser = torch.optim.AdamW(net.parameters(), 1e-5)
    images = (torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 128 - 1).contiguous().to(device)
    labels = torch.from_numpy(LABELS).to(device)

    def steps() -> None:
        for _ in range(count):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(net(images), labels).backward()
            optimiser.step()

    return steps


def own_steps(net: torch.nn.Module, device: str, count: int, precision: str):
    source = module_source(net, "net")
    info = describe(source, InputConfig(SIZE, precision=precision, twin_resolution="full"), device)
    head = FittedHead.untrained(np.random.default_rng(0).normal(size=(8, info.extents[FEATURES].width)), CLASSES)
    trainer = Trainer(source, TrainState(info, None, CLASSIFICATION, HeadState(CLASSES, head.to_bytes())), device)
    optimiser, rows = trainer._optimiser(SCHEDULE.recipe), np.arange(BATCH)
    stretch = Stretch(np.tile(rows, (count, 1)), averages=False)
    return partial(trainer._take_steps, SCHEDULE, stretch, optimiser, PIXELS, Images(rows, LABELS))


def print_host_work(batches: int = 100) -> None:
    """Time reading and augmenting batches on torch's meta device, which leaves out all that a GPU would do."""
    # A GPU takes `grid_sample` as one launch, but the meta device imitates it with 90 operations in Python.
    one_launch = patch("torch.nn.functional.grid_sample", lambda images, *_, **__: images.clone())
    with tempfile.TemporaryFile() as file, one_launch:
        pixels = PixelFile(file, SIZE)
        for _ in range(batches):
            pixels.append(PIXELS)
        order = np.random.default_rng(0).permutation(len(pixels)).reshape(batches, BATCH)

        def feed() -> None:
            for step, images in enumerate(fetch_ahead(pixels, order, "meta")):
                StepAugmenter(SCHEDULE, step).altered(images)

        [seconds] = fastest(feed, rounds=3)
    print(f"The host's own work for a batch of {BATCH} at {SIZE} px: {1000 * seconds / batches:.1f} ms")


def print_table(device: str, architectures: list[str]) -> None:
    def finished(step):
        return lambda: (step(), torch.get_device_module(device).synchronize())

    best, count = best_precision(device), 1 if device == "cpu" else 20  # a GPU's next batch is fetched during a step
    print(f"| a training step | plain | fp32 | ratio | {best} | ratio |\n|---|--:|--:|--:|--:|--:|")
    for architecture in architectures:
        net = timm.create_model(architecture, num_classes=CLASSES)
        steps = plain_steps(net, device, count), *(own_steps(net, device, count, each) for each in ("fp32", best))
        plain, *own = (seconds / count for seconds in fastest(*map(finished, steps)))
        cells = " | ".join(f"{seconds:.3g} s | {plain / seconds:.2f}×" for seconds in own)
        print(f"| {architecture} | {plain:.3g} s | {cells} |", flush=True)


if __name__ == "__main__":
    keep_freed_memory()
    print_host_work()
    print_table(open_gpu("auto") if has_gpu() else "cpu", sys.argv[1:] or ARCHITECTURES)
