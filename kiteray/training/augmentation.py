"""Augmentation of whole batches, on the device that holds them. It depends on the seed and the step alone."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2

from kiteray.keys import seed_of
from kiteray.tasks.flips import flipped_grid
from kiteray.tasks.head import Window
from kiteray.training.schedules import Schedule

LEAST_AREA = {"light": 0.7, "strong": 0.35}  # of a random crop
CROPPED_SHARE = 0.6  # of the pictures whose labels have places, at the full rate
MOST_SHIFT = 1 / 16  # of a side
GROUPS = 8  # of a batch, whose images share a change of colours


@dataclass(frozen=True)
class StepAugmenter:
    """The `Augmenter` of one step of a schedule, at a `rate` that is a share of the peak."""

    schedule: Schedule
    step: int
    rate: float = 1

    def altered(self, pixels: Tensor) -> Tensor:
        if self.schedule.augmentation == "none" and not self.schedule.flips:
            return pixels
        schedule, generator, count = self.schedule, self.generator("augment"), len(pixels)
        mirrored = generator.random(count) < 0.5 * ("horizontal" in schedule.flips)
        if schedule.augmentation == "strong":
            crops = random_crops(generator, count, LEAST_AREA["strong"])
            images = resample(pixels, np.where(mirrored[:, None], crops[:, [2, 1, 0, 3]], crops))
            return in_groups(images, v2.TrivialAugmentWide(), generator)
        most = round(MOST_SHIFT * pixels.shape[1]) if schedule.augmentation == "light" else 0
        return shift(pixels, generator.integers(-most, most + 1, (count, 2)), mirrored)

    def cropped(self, pixels: Tensor, frames: np.ndarray, size: int) -> tuple[Tensor, list[Window]]:
        schedule, generator, count = self.schedule, self.generator("augment"), len(pixels)
        crops = np.tile([0.0, 0, 1, 1], (count, 1))
        if area := LEAST_AREA.get(schedule.augmentation):
            # A crop changes the objects' sizes, which can tell their classes. So fewer are cropped as the rate falls.
            is_cropped = generator.random(count) < CROPPED_SHARE * self.rate
            crops[is_cropped] = random_crops(generator, count, area)[is_cropped]
        corners = np.tile(frames[:, :2], 2) + np.tile(frames[:, 2:] - frames[:, :2], 2) * crops
        flips = [tuple(compress(schedule.flips, own)) for own in generator.random((count, len(schedule.flips))) < 0.5]
        images = resample(pixels, corners, size)
        for image, own in zip(images.permute(0, 3, 1, 2), flips, strict=True):
            if own:
                image.copy_(flipped_grid(image.clone(), *own))
        if schedule.augmentation == "strong":  # a box cannot be turned or sheared, so only the colours change
            images = in_groups(images, v2.ColorJitter(0.4, 0.4, 0.4, 0.05), generator)
        return images, list(map(Window, *corners.T.tolist(), flips))

    def generator(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(seed_of(purpose, self.schedule.seed, self.step))


def random_crops(generator: np.random.Generator, count: int, least_area: float) -> np.ndarray:
    """Draw windows as `resample` takes them, with sides in a ratio of at most 4 to 3."""
    areas, ratios = generator.uniform(least_area, 1, (count, 1)), (4 / 3) ** generator.uniform(-1, 1, (count, 1))
    sides = np.sqrt(areas * ratios ** [1, -1]).clip(max=1)
    corners = generator.random((count, 2)) * (1 - sides)
    return np.hstack([corners, corners + sides])


def shift(images: Tensor, offsets: np.ndarray, mirrored: np.ndarray) -> Tensor:
    """Move each image by whole pixels, with what leaves on one side coming back on the other.

    A crop could cut off what labels a picture. Scaling would blur it and change its objects' sizes, unlike in use.
    """
    side = images.shape[1]
    places = (np.arange(side) + offsets[..., None]) % side
    places[mirrored, 1] = places[mirrored, 1, ::-1]
    rows, columns = torch.from_numpy(places).to(images.device, non_blocking=True).unbind(dim=1)
    return images[torch.arange(len(images), device=images.device)[:, None, None], rows[:, :, None], columns[:, None]]


def resample(images: Tensor, windows: np.ndarray, size: int | None = None) -> Tensor:
    """Fill each image with a window of it: left, top, right and bottom, as shares. Its edges repeat beyond it."""
    size, edge = size or images.shape[1], 0.5 / images.shape[1]
    centres = (np.arange(size) + 0.5) / size
    places = windows[:, :2, None] + (windows[:, 2:] - windows[:, :2])[..., None] * centres
    on_grid = torch.from_numpy(2 * places.clip(edge, 1 - edge) - 1).float()
    columns, rows = on_grid.to(images.device, non_blocking=True).unbind(dim=1)
    grid = torch.stack(torch.broadcast_tensors(columns[:, None, :], rows[:, :, None]), dim=-1)
    moved = torch.nn.functional.grid_sample(images.permute(0, 3, 1, 2).float(), grid, align_corners=False)
    return moved.round_().to(torch.uint8).permute(0, 2, 3, 1)


def in_groups(images: Tensor, transform: Callable[[Tensor], Tensor], generator: np.random.Generator) -> Tensor:
    """Apply one of torchvision's random transforms, with a draw of its own for each few images."""
    with torch.random.fork_rng(devices=[]):  # torchvision draws from the global generator
        torch.default_generator.manual_seed(int(generator.integers(2**63)))
        return torch.cat([transform(few) for few in images.permute(0, 3, 1, 2).chunk(GROUPS)]).permute(0, 2, 3, 1)
