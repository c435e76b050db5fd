"""Fine-tuning a whole network. It needs no Ray."""

import json
import math
import time
from collections.abc import Iterator
from dataclasses import asdict
from itertools import count, islice
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from kiteray.models.backbone import sample_image
from kiteray.models.describe import open_backbone
from kiteray.models.forward import PIXELS_PER_BATCH
from kiteray.models.info import Network
from kiteray.models.lessons import BATCH, Cost, Lesson, Student
from kiteray.models.names import ModelSource
from kiteray.models.optimize import use_layout
from kiteray.training.classifier import Classifier

WARM_UP_SHARE = 0.2
WEIGHT_DECAY = 0.01
LEAST_CROP = 0.8  # of the side


class Trainer:
    """The network stays in eval mode: norms keep their statistics, so the head that was fitted to it still fits."""

    def __init__(self, source: ModelSource, student: Student, device: str) -> None:
        self._started = time.monotonic()
        backbone, head = open_backbone(source, Network(student.info)), student.head
        self._model = model = Classifier(backbone, student.layer, *head.weight.shape)
        fitted = {"head.weight": head.weight, "head.bias": head.bias, "centre": head.centre, "scale": head.scale}
        model.load_state_dict({name: torch.tensor(value) for name, value in fitted.items()}, strict=False)
        if student.checkpoint:
            model.load_state_dict(safetensors.torch.load(student.checkpoint))
        try:
            use_layout(model, torch.channels_last)
            model(sample_image(model.preprocessing))
        except RuntimeError:
            use_layout(model, torch.contiguous_format)  # code that calls .view cannot take channels-last
        model.to(device).requires_grad_(True)
        self._device, self._mixed = device, student.info.precision == "bf16"
        self._images_at_once = max(1, PIXELS_PER_BATCH[device] // model.preprocessing.geometry.size**2)

    def learn(
        self, lesson: Lesson, pixels: np.ndarray, labels: np.ndarray, validation: np.ndarray
    ) -> tuple[bytes, np.ndarray] | None:
        """A checkpoint and the validation images' logits; None if the time runs out."""
        for _ in self._steps(lesson, pixels, labels):
            if time.monotonic() - self._started > lesson.most_seconds:
                return None
        return self._saved(), self.predict(validation)

    def cost(self, pixels: np.ndarray, labels: np.ndarray) -> Cost:
        loading = time.monotonic() - self._started
        _, second, third = (time.monotonic() for _ in self._steps(Lesson(0, 3, 0, math.inf), pixels, labels))
        return Cost(loading, third - second)

    @torch.no_grad()
    def predict(self, pixels: np.ndarray) -> np.ndarray:
        starts = range(0, len(pixels), self._images_at_once)
        batches = (torch.tensor(pixels[start : start + self._images_at_once]) for start in starts)
        return torch.cat([self._logits(self._model.normalise(batch)) for batch in batches]).cpu().numpy()

    @torch.no_grad()
    def export(self, about: dict[str, Any]) -> bytes:
        """With the logits of a fixed image, by which a loader can tell that it has rebuilt the same network."""
        model = self._model.cpu()
        sample_logits = model(sample_image(model.preprocessing))[0].tolist()
        about = about | {"preprocessing": asdict(model.preprocessing), "sample_logits": sample_logits}
        return self._saved({"kiteray": json.dumps(about)})

    def _steps(self, lesson: Lesson, pixels: np.ndarray, labels: np.ndarray) -> Iterator[None]:
        """One cycle of AdamW, warmed up and then annealed, so that a trial may fairly be judged after any lesson."""
        generator, parameters = torch.Generator().manual_seed(lesson.seed), list(self._model.parameters())
        optimiser = torch.optim.AdamW(parameters, weight_decay=WEIGHT_DECAY, fused=True)
        order = (row for _ in count() for row in torch.randperm(len(labels), generator=generator).tolist())
        for step in range(lesson.steps):
            warmth = min(1, (step + 1) / (WARM_UP_SHARE * lesson.steps + 1))
            annealing = (1 + math.cos(math.pi * step / lesson.steps)) / 2
            optimiser.param_groups[0]["lr"] = lesson.learning_rate * warmth * annealing
            rows = list(islice(order, BATCH))
            images = _randomly_cropped(self._model.normalise(torch.from_numpy(pixels[rows])), generator)
            answers = torch.from_numpy(labels[rows]).to(self._device)
            for abbreviate in zip(images.split(self._images_at_once), answers.split(self._images_at_once), strict=True):
                (
                    functional.cross_entropy(self._logits(abbreviate[0]), abbreviate[1], reduction="sum") / BATCH
                ).backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1).item()  # waits for a GPU, so that timing is true
            optimiser.step()
            optimiser.zero_grad()
            yield

    def _logits(self, images: Tensor) -> Tensor:
        with torch.autocast(self._device, torch.bfloat16, enabled=self._mixed):
            return self._model(images)

    def _saved(self, metadata: dict[str, str] | None = None) -> bytes:
        # Copies, because safetensors refuses tensors that share memory.
        tensors = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in self._model.state_dict().items()}
        return safetensors.torch.save(tensors, metadata)


def _randomly_cropped(images: Tensor, generator: torch.Generator) -> Tensor:
    """Never mirrored, since that changes the class of a digit or a road sign."""
    sides = LEAST_CROP + (1 - LEAST_CROP) * torch.rand(len(images), 2, generator=generator)
    shifts = (1 - sides) * (2 * torch.rand(len(images), 2, generator=generator) - 1)
    transforms = torch.cat([torch.diag_embed(sides), shifts[..., None]], dim=2).to(images.device)
    grid = functional.affine_grid(transforms, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
