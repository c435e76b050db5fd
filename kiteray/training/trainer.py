"""The Trainer, which fine-tunes a whole network. It needs no Ray."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any, TypeVar

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from kiteray.data.pixel_file import Pixels
from kiteray.errors import ModelError
from kiteray.models.backbone import sample_image
from kiteray.models.describe import open_backbone
from kiteray.models.devices import free_memory, is_out_of_memory
from kiteray.models.forward import PIXELS_PER_BATCH
from kiteray.models.heartbeat import allowance_for, beat
from kiteray.models.info import Network
from kiteray.models.names import ModelSource
from kiteray.models.optimize import use_layout
from kiteray.tasks.base import Head
from kiteray.training.batches import augment, batch_rows
from kiteray.training.classifier import Classifier
from kiteray.training.norms import live_statistics, recompute_statistics, unfreeze_batch_norms
from kiteray.training.optimiser import Optimiser
from kiteray.training.recipes import BATCH, Profile, Recipe, Schedule, Segment, TrainState

LEAST_LIVE_BATCH = 8  # the statistics of fewer images are too noisy to train on
STATISTICS_BATCHES = 8

Result = TypeVar("Result")


class Trainer:
    """Holds one network with its head. A batch that is too large for memory is split, and its gradients add up."""

    def __init__(self, source: ModelSource, state: TrainState, device: str, crashes: int = 0) -> None:
        """`crashes` counts the workers that died of this work."""
        started = time.monotonic()
        self._state, self._device = state, device
        self._model = model = Classifier(
            open_backbone(source, Network(state.info)), state.layer, *state.head.weight.shape
        )
        self._norms = unfreeze_batch_norms(model.net)
        self._set_head(state.head)
        self._saved = safetensors.torch.load(state.checkpoint) if state.checkpoint else {}
        model.load_state_dict(self._saved, strict=False)
        model.requires_grad_(True)
        try:
            self._body = self._parameters_in_use(torch.channels_last)
        except RuntimeError:  # code that calls .view cannot take channels-last
            self._body = self._parameters_in_use(torch.contiguous_format)
        model.to(device)
        self._allowance = allowance_for(model, BATCH, model.preprocessing.geometry.size, device)
        self._halvings = state.halvings + crashes  # the system kills a process that lacks memory, with no error
        self._load_seconds = time.monotonic() - started

    def profile(self, labels: np.ndarray) -> Profile:
        """Describe the network, and time a step on noise."""
        scales = [tensor.detach().square().mean().sqrt().item() for tensor in self._body if tensor.ndim > 1]
        size, schedule = self._model.preprocessing.geometry.size, Schedule(Recipe("gentle", 0), steps=2, seed=0)
        pixels = np.random.default_rng(0).integers(256, size=(BATCH, size, size, 3), dtype=np.uint8)
        optimiser = Optimiser(schedule, self._body, self._model.head)
        for step in range(schedule.steps):  # the first pays for warming up
            started = time.monotonic()
            self._step(schedule, step, optimiser, pixels, np.resize(labels, (BATCH, *labels.shape[1:])))
        in_use = set(self._body)
        has_batch_norm = any(norm.weight is None or norm.weight in in_use for norm in self._norms)
        return Profile(has_batch_norm, float(np.median(scales or [1])), self._load_seconds, time.monotonic() - started)

    def train(self, schedule: Schedule, end: int, pixels: Pixels, labels: np.ndarray, validation: Pixels) -> Segment:
        """Go on with a schedule up to step `end`, and predict the validation images."""
        started, first = time.monotonic(), self._state.step
        if first == 0:
            self._recompute_statistics(schedule, pixels)
            if schedule.recipe.new_head:
                features = self._apply(self._model.features, pixels[: STATISTICS_BATCHES * BATCH])
                self._set_head(Head.untrained(features, self._model.head.out_features))
        optimiser = Optimiser(schedule, self._body, self._model.head)
        optimiser.load(self._saved)
        self._saved = {}
        for step in range(first, end):
            if not self._step(schedule, step, optimiser, pixels, labels):
                checkpoint, outputs = None, np.array(np.nan)
                break
        else:
            self._recompute_statistics(schedule, pixels)
            moments = optimiser.tensors() if end < schedule.steps else {}
            del optimiser  # with the gradients, it takes three times the network's memory
            self._model.zero_grad()
            outputs, checkpoint = self.predict(validation), self._serialise(moments)
        return Segment(checkpoint, outputs, round(time.monotonic() - started, 2), self._halvings)

    def predict(self, pixels: Pixels) -> np.ndarray:
        """Give the head's outputs for n × size × size × 3 bytes."""
        return self._apply(self._model, pixels)

    @torch.no_grad()
    def export(self, about: dict[str, Any]) -> bytes:
        """Serialise the model for `load_classifier`."""
        model = self._model.cpu()
        # By the outputs for a fixed image, a loader can tell that it has rebuilt the same network.
        sample_logits = model(sample_image(model.preprocessing))[0].tolist()
        about = about | {"preprocessing": asdict(model.preprocessing), "sample_logits": sample_logits}
        return self._serialise({}, {"kiteray": json.dumps(about)})

    def _step(self, schedule: Schedule, step: int, optimiser: Optimiser, pixels: Pixels, labels: np.ndarray) -> bool:
        """Take one step, and return False if training has diverged."""
        rows = batch_rows(len(labels), schedule.seed, step)
        images, answers = augment(pixels[rows], schedule, step), torch.tensor(labels[rows], device=self._device)

        def accumulate() -> None:
            self._model.zero_grad()
            norms, size = self._batching(schedule.recipe)
            with live_statistics(norms):
                for own, wanted in zip(images.split(size), answers.split(size), strict=True):
                    (self._state.task.loss(self._forward(self._model, own), wanted).sum() / BATCH).backward()

        self._within_memory(accumulate)
        return optimiser.step(step)

    def _recompute_statistics(self, schedule: Schedule, pixels: Pixels) -> None:
        def recompute() -> None:
            norms, size = self._batching(schedule.recipe)
            rows = np.concatenate([batch_rows(len(pixels), schedule.seed, step) for step in range(STATISTICS_BATCHES)])
            if norms:
                recompute_statistics(norms, lambda batch: self._forward(self._model, batch), _split(pixels[rows], size))

        self._within_memory(recompute)

    @torch.no_grad()
    def _apply(self, function: Callable[[Tensor], Tensor], pixels: Pixels) -> np.ndarray:
        def apply() -> Tensor:
            return torch.cat([self._forward(function, batch) for batch in _split(pixels, self._batching(None)[1])])

        return self._within_memory(apply).float().cpu().numpy()

    def _batching(self, recipe: Recipe | None) -> tuple[list[nn.Module], int]:
        """Choose the norms that follow the data, and how many images pass through the network at once."""
        if recipe and recipe.live_statistics and BATCH >> self._halvings >= LEAST_LIVE_BATCH:
            return self._norms, BATCH >> self._halvings
        quickest = PIXELS_PER_BATCH[self._device] // self._model.preprocessing.geometry.size**2
        return [], max(1, min(BATCH, quickest) >> self._halvings)

    def _within_memory(self, work: Callable[[], Result]) -> Result:
        """Repeat `work` with half the batch for as long as it runs out of memory."""
        while True:
            try:
                return work()
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                if BATCH >> self._halvings <= 1:
                    raise ModelError("it runs out of memory on a single image; try a lower --resolution") from error
            self._halvings += 1
            free_memory(self._device)

    def _forward(self, function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        beat(self._allowance)
        with torch.autocast(self._device, torch.bfloat16, enabled=self._state.info.precision == "bf16"):
            return function(self._model.normalise(images))

    def _parameters_in_use(self, layout: torch.memory_format) -> list[nn.Parameter]:
        """List the parameters that the features depend on, which an old classifier and layers past a cut are not."""
        use_layout(self._model, layout)
        self._model(sample_image(self._model.preprocessing)).sum().backward()
        in_use = [parameter for parameter in self._model.net.parameters() if parameter.grad is not None]
        self._model.zero_grad()
        return in_use

    def _set_head(self, head: Head) -> None:
        tensors = {"head.weight": head.weight, "head.bias": head.bias, "centre": head.centre, "scale": head.scale}
        self._model.load_state_dict({name: torch.tensor(value) for name, value in tensors.items()}, strict=False)

    def _serialise(self, more: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
        # Copies, because safetensors refuses tensors that share memory.
        tensors = (self._model.state_dict() | more).items()
        return safetensors.torch.save(
            {name: each.to("cpu", copy=True).contiguous() for name, each in tensors}, metadata
        )


def _split(pixels: Pixels, size: int) -> Iterator[Tensor]:
    return (torch.tensor(pixels[start : start + size]) for start in range(0, len(pixels), size))
