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
from kiteray.training.batches import batch_rows
from kiteray.training.classifier import Classifier
from kiteray.training.dense.frozen import STANDARDISING_IMAGES, fit_standardisers, train_head
from kiteray.training.dense.model import HEADS, DenseModel
from kiteray.training.norms import live_statistics, recompute_statistics, unfreeze_batch_norms
from kiteray.training.optimiser import Optimiser
from kiteray.training.recipes import Profile, Recipe, Schedule, Segment, TrainState
from kiteray.training.task_model import TaskModel

LEAST_LIVE_BATCH = 8  # the statistics of fewer images are too noisy to train on
STATISTICS_BATCHES = 8
MODELS: dict[str, type[TaskModel]] = {"linear": Classifier, **dict.fromkeys(HEADS, DenseModel)}
"""By the name that a task gives as its `head`."""

Result = TypeVar("Result")


class Trainer:
    """Holds one network with its head. A batch that is too large for memory is split, and its gradients add up."""

    def __init__(self, source: ModelSource, state: TrainState, device: str, crashes: int = 0) -> None:
        """`crashes` counts the workers that died of this work."""
        started = time.monotonic()
        self._state, self._device, self._batch = state, device, state.task.batch
        self._model = model = MODELS[state.task.head].before_training(open_backbone(source, Network(state.info)), state)
        self._norms = unfreeze_batch_norms(model.net)
        self._saved = safetensors.torch.load(state.checkpoint) if state.checkpoint else {}
        model.load_state_dict(self._saved, strict=False)
        model.requires_grad_(True)
        try:
            self._body = self._parameters_in_use(torch.channels_last)
        except RuntimeError:  # code that calls .view cannot take channels-last
            self._body = self._parameters_in_use(torch.contiguous_format)
        model.to(device)
        self._allowance = allowance_for(model, self._batch, model.preprocessing.geometry.size, device)
        self._halvings = state.halvings + crashes  # the system kills a process that lacks memory, with no error
        self._load_seconds = time.monotonic() - started

    def profile(self, labels: np.ndarray) -> Profile:
        """Describe the network, and time a step on noise."""
        scales = [tensor.detach().square().mean().sqrt().item() for tensor in self._body if tensor.ndim > 1]
        size, schedule = self._model.preprocessing.geometry.size, Schedule(Recipe("gentle", 0), steps=2, seed=0)
        pixels = np.random.default_rng(0).integers(256, size=(self._batch, size, size, 3), dtype=np.uint8)
        optimiser = self._optimiser(schedule)
        for step in range(schedule.steps):  # the first pays for warming up
            started = time.monotonic()
            self._step(schedule, step, optimiser, pixels, np.resize(labels, (self._batch, *labels.shape[1:])))
        in_use = set(self._body)
        has_batch_norm = any(norm.weight is None or norm.weight in in_use for norm in self._norms)
        scale, seconds = float(np.median(scales or [1])), time.monotonic() - started
        return Profile(has_batch_norm, scale, self._load_seconds, seconds, self._batch)

    def fit_head(self, steps: int, pixels: Pixels, labels: np.ndarray) -> bytes:
        """Train a head on the frozen network's maps of the first images, one for each label, and serialise the head."""
        model = self._model
        assert isinstance(model, DenseModel)

        def maps(images: int) -> Iterator[list[Tensor]]:
            batches = _split(pixels, self._batching(None)[1], min(images, len(labels)))
            return (self._forward(model.maps, batch) for batch in batches)

        self._within_memory(lambda: fit_standardisers(model.head, maps(STANDARDISING_IMAGES)))
        self._within_memory(
            lambda: train_head(model.head, maps(len(labels)), labels, steps, self._batch >> self._halvings)
        )
        return _serialise(model.head.state_dict())

    def train(
        self,
        schedule: Schedule,
        end: int,
        pixels: Pixels,
        labels: np.ndarray,
        validation: Pixels,
        validation_labels: np.ndarray | None = None,
    ) -> Segment:
        """Go on with a schedule up to step `end`, and predict the validation images."""
        started, first = time.monotonic(), self._state.step
        if first == 0:
            self._recompute_statistics(schedule, pixels)
            if schedule.recipe.new_head:
                self._model.renew_head(lambda read: self._apply(read, pixels[: STATISTICS_BATCHES * self._batch]))
        optimiser = self._optimiser(schedule)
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
            outputs = self.predict(validation, validation_labels)
            checkpoint = _serialise(self._model.state_dict() | moments)
        return Segment(checkpoint, outputs, round(time.monotonic() - started, 2), self._halvings)

    def predict(self, pixels: Pixels, labels: np.ndarray | None = None) -> np.ndarray:
        """Give a row for each image of size × size × 3 bytes. A head on feature maps needs their labels for that."""

        def rows(outputs: Tensor, start: int) -> Tensor:
            return self._model.held_out_rows(outputs, None if labels is None else labels[start : start + len(outputs)])

        return self._apply(self._model, pixels, rows)

    @torch.no_grad()
    def export(self, about: dict[str, Any]) -> bytes:
        """Serialise the model for `load_classifier`."""
        model = self._model.cpu()
        # By the outputs for a fixed image, a loader can tell that it has rebuilt the same network.
        sample_logits = model.signature(sample_image(model.preprocessing))[0].tolist()
        about = about | model.about() | {"preprocessing": asdict(model.preprocessing), "sample_logits": sample_logits}
        return _serialise(model.state_dict(), {"kiteray": json.dumps(about)})

    def _optimiser(self, schedule: Schedule) -> Optimiser:
        return Optimiser(schedule, self._body, self._model.head, self._model.head_rate(schedule.recipe))

    def _step(self, schedule: Schedule, step: int, optimiser: Optimiser, pixels: Pixels, labels: np.ndarray) -> bool:
        """Take one step, and return False if training has diverged."""
        rows = batch_rows(len(labels), schedule.seed, step, self._batch)
        images, answers = self._model.training_batch(pixels[rows], labels[rows], schedule, step)
        answers = answers.to(self._device)

        def accumulate() -> None:
            self._model.zero_grad()
            norms, size = self._batching(schedule.recipe)
            with live_statistics(norms):
                for own, wanted in zip(images.split(size), answers.split(size), strict=True):
                    (self._model.loss(self._forward(self._model, own), wanted) / self._batch).backward()

        self._within_memory(accumulate)
        return optimiser.step(step)

    def _recompute_statistics(self, schedule: Schedule, pixels: Pixels) -> None:
        def recompute() -> None:
            norms, size = self._batching(schedule.recipe)
            rows = batch_rows(len(pixels), schedule.seed, 0, STATISTICS_BATCHES * self._batch)
            if norms:
                recompute_statistics(norms, lambda batch: self._forward(self._model, batch), _split(pixels[rows], size))

        self._within_memory(recompute)

    @torch.no_grad()
    def _apply(
        self,
        function: Callable[[Tensor], Tensor],
        pixels: Pixels,
        reduce: Callable[[Tensor, int], Tensor] = lambda outputs, start: outputs,
    ) -> np.ndarray:
        """Run `function` a batch at a time. `reduce` takes each batch's outputs and the number of its first image."""

        def apply() -> Tensor:
            size = self._batching(None)[1]
            batches = enumerate(_split(pixels, size))
            return torch.cat([reduce(self._forward(function, batch), index * size) for index, batch in batches])

        return self._within_memory(apply).float().cpu().numpy()

    def _batching(self, recipe: Recipe | None) -> tuple[list[nn.Module], int]:
        """Choose the norms that follow the data, and how many images pass through the network at once."""
        if recipe and recipe.live_statistics and self._batch >> self._halvings >= LEAST_LIVE_BATCH:
            return self._norms, self._batch >> self._halvings
        quickest = PIXELS_PER_BATCH[self._device] // self._model.preprocessing.geometry.size**2
        return [], max(1, min(self._batch, quickest) >> self._halvings)

    def _within_memory(self, work: Callable[[], Result]) -> Result:
        """Repeat `work` with half the batch for as long as it runs out of memory."""
        while True:
            try:
                return work()
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                if self._batch >> self._halvings <= 1:
                    raise ModelError("it runs out of memory on a single image; try a lower --resolution") from error
            self._halvings += 1
            free_memory(self._device)

    def _forward(self, function: Callable[[Tensor], Result], images: Tensor) -> Result:
        beat(self._allowance)
        with torch.autocast(self._device, torch.bfloat16, enabled=self._state.info.precision == "bf16"):
            return function(self._model.normalise(images))

    def _parameters_in_use(self, layout: torch.memory_format) -> list[nn.Parameter]:
        """List the parameters that the features depend on, which an old classifier and layers past a cut are not."""
        use_layout(self._model, layout)
        self._model.signature(sample_image(self._model.preprocessing)).sum().backward()
        in_use = [parameter for parameter in self._model.net.parameters() if parameter.grad is not None]
        self._model.zero_grad()
        return in_use


def _serialise(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    # Copies, because safetensors refuses tensors that share memory.
    copies = {name: each.to("cpu", copy=True).contiguous() for name, each in tensors.items()}
    return safetensors.torch.save(copies, metadata)


def _split(pixels: Pixels, size: int, images: int | None = None) -> Iterator[Tensor]:
    """Yield the first `images`, or all, `size` at a time."""
    end = len(pixels) if images is None else images
    return (torch.tensor(pixels[start : min(start + size, end)]) for start in range(0, end, size))
