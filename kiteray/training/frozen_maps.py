"""Training a head alone. The network runs once on each picture, and its maps wait in a temporary file."""

import tempfile
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from kiteray.errors import ModelError
from kiteray.models.heartbeat import beat
from kiteray.store.location import naming_a_full_disk
from kiteray.tasks.dense.pyramid import PyramidHead
from kiteray.tasks.head import Window
from kiteray.training.optimiser import Optimiser
from kiteray.training.schedules import Stretch, batch_rows

RATE = 5e-3
STANDARDISING_IMAGES = 32
LARGEST = torch.finfo(torch.float16).max


def train_head(
    head: PyramidHead, batches: Iterable[tuple[list[Tensor], list[Window]]], labels: np.ndarray, steps: int, batch: int
) -> None:
    """Train a head on batches of maps and of the windows that they show, which together have a row for each label."""
    windows: list[Window] = []
    device = next(head.parameters()).device
    with naming_a_full_disk(tempfile.gettempdir()), tempfile.TemporaryFile() as file:
        with torch.no_grad():
            for raw, own in batches:
                maps = head.standardise(raw)
                windows += own
                shapes = [each.shape[1:] for each in maps]
                rows = torch.cat([each.flatten(1) for each in maps], dim=1)
                file.write(rows.clamp(-LARGEST, LARGEST).half().cpu().numpy().data)
        file.flush()
        stored = np.memmap(file, np.float16, "r").reshape(len(labels), -1)
        answers = head.answers(labels, windows)
        head.set_prior(answers)
        optimiser = Optimiser(dict.fromkeys(head.parameters(), RATE))
        stretch = Stretch(batch_rows(len(labels), 0, 0, steps * batch).reshape(steps, batch), rates=(1.5, 0))
        for step, chosen in enumerate(stretch.batches):
            beat(1)
            parts = torch.from_numpy(stored[chosen]).to(device).float().split([each.numel() for each in shapes], dim=1)
            outputs = head([part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True)])
            head.zero_grad()
            head.loss(outputs, answers[chosen].to(device)).backward()
            optimiser.step(stretch.rate(step, step / steps))
        if optimiser.has_diverged():
            raise ModelError("its feature maps hold NaN or infinity")
