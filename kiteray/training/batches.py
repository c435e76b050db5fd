"""The training images of each step, which depend on the seed and the step alone, so that a trial can be resumed."""

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2

from kiteray.keys import seed_of
from kiteray.training.recipes import BATCH, Schedule

LEAST_AREA = {"light": 0.7, "strong": 0.35}  # of a random crop
MOST_MARGIN = 0.1  # of a side


def batch_rows(images: int, seed: int, step: int, batch: int = BATCH) -> np.ndarray:
    """The rows of a step's batch. It runs on into the next epoch, so that none is too small for live statistics."""
    first, skipped = divmod(step * batch, images)
    epochs = range(first, first + (skipped + batch) // images + 1)
    order = np.concatenate([np.random.default_rng([seed, epoch]).permutation(images) for epoch in epochs])
    return order[skipped : skipped + batch]


def augment(pixels: np.ndarray, schedule: Schedule, step: int) -> Tensor:
    """Randomly alter a batch of n × size × size × 3 bytes."""
    size = pixels.shape[1]
    by_strength = {
        "none": [v2.Identity()],
        "light": [_shrink],
        "strong": [v2.RandomResizedCrop(size, scale=(LEAST_AREA["strong"], 1)), v2.TrivialAugmentWide()],
    }
    transform = v2.Compose(
        [*by_strength[schedule.augmentation], v2.RandomHorizontalFlip(0.5 if schedule.mirror else 0)]
    )
    with torch.random.fork_rng(devices=[]):  # torchvision draws from the global generator
        torch.default_generator.manual_seed(seed_of("augment", schedule.seed, step))
        return torch.stack([transform(image.permute(2, 0, 1)).permute(1, 2, 0) for image in torch.tensor(pixels)])


def _shrink(image: Tensor) -> Tensor:
    """Move and scale a picture by random margins. A crop would do that too, but can cut off the mark that labels it."""
    size = image.shape[-1]
    margins = torch.randint(round(MOST_MARGIN * size) + 1, (4,)).tolist()
    return v2.functional.resize(v2.functional.pad(image, margins, padding_mode="edge"), [size, size])
