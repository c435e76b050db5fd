"""Augmentation of whole batches, on the device that holds them. It depends on the seed and the step alone."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2

from kiteray.keys import seed_of
from kiteray.training.schedules import Schedule

LEAST_AREA = {"light": 0.7, "strong": 0.35}  # of a random crop
MOST_MARGIN = 0.1  # of a side
GROUPS = 8  # of a batch, whose images share a change of colours


def generator_for(schedule: Schedule, step: int) -> np.random.Generator:
    return np.random.default_rng(seed_of("augment", schedule.seed, step))


def augment(images: Tensor, schedule: Schedule, step: int) -> Tensor:
    """Randomly alter a batch of n × size × size × 3 bytes."""
    generator, windows = generator_for(schedule, step), np.tile([0.0, 0, 1, 1], (len(images), 1))
    if schedule.augmentation == "light":  # a crop would move the picture too, but can cut off the mark that labels it
        windows += generator.uniform(0, MOST_MARGIN, windows.shape) * [-1, -1, 1, 1]
    elif schedule.augmentation == "strong":
        windows = random_crops(generator, len(images), LEAST_AREA["strong"])
    elif not schedule.mirror:
        return images
    images = resample(images, windows, generator.random(len(images)) < 0.5 * schedule.mirror)
    return in_groups(images, v2.TrivialAugmentWide(), generator) if schedule.augmentation == "strong" else images


def random_crops(generator: np.random.Generator, count: int, least_area: float) -> np.ndarray:
    """Draw windows as `resample` takes them, with sides in a ratio of at most 4 to 3."""
    areas, ratios = generator.uniform(least_area, 1, (count, 1)), (4 / 3) ** generator.uniform(-1, 1, (count, 1))
    sides = np.sqrt(areas * ratios ** [1, -1]).clip(max=1)
    corners = generator.random((count, 2)) * (1 - sides)
    return np.hstack([corners, corners + sides])


def resample(images: Tensor, windows: np.ndarray, mirrored: np.ndarray) -> Tensor:
    """Fill each image with a window of it: left, top, right and bottom, as shares. Its edges repeat beyond it."""
    size, windows = images.shape[1], np.where(mirrored[:, None], windows[:, [2, 1, 0, 3]], windows)
    centres = (np.arange(size) + 0.5) / size
    places = windows[:, :2, None] + (windows[:, 2:] - windows[:, :2])[..., None] * centres
    on_grid = torch.from_numpy(2 * places.clip(centres[0], centres[-1]) - 1).float()
    columns, rows = on_grid.to(images.device, non_blocking=True).unbind(dim=1)
    grid = torch.stack(torch.broadcast_tensors(columns[:, None, :], rows[:, :, None]), dim=-1)
    moved = torch.nn.functional.grid_sample(images.permute(0, 3, 1, 2).float(), grid, align_corners=False)
    return moved.round_().to(torch.uint8).permute(0, 2, 3, 1)


def in_groups(images: Tensor, transform: Callable[[Tensor], Tensor], generator: np.random.Generator) -> Tensor:
    """Apply one of torchvision's random transforms, with a draw of its own for each few images."""
    with torch.random.fork_rng(devices=[]):  # torchvision draws from the global generator
        torch.default_generator.manual_seed(int(generator.integers(2**63)))
        return torch.cat([transform(few) for few in images.permute(0, 3, 1, 2).chunk(GROUPS)]).permute(0, 2, 3, 1)
