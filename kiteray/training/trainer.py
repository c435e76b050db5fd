"""The Trainer, which fine-tunes a network. It needs no Ray."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from itertools import starmap
from typing import Any, TypeVar

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from kiteray.batches import batched
from kiteray.data.images.pixel_file import Pixels
from kiteray.errors import ModelError
from kiteray.keys import seed_of
from kiteray.models.backbone import sample_image
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.describe import open_backbone, open_whole
from kiteray.models.devices import claim_memory, free_memory, is_out_of_memory
from kiteray.models.forward.extraction import PIXELS_PER_BATCH, filled
from kiteray.models.forward.optimize import use_layout
from kiteray.models.heartbeat import allowance_for, beat
from kiteray.models.info import CUT, FEATURES, Network
from kiteray.tasks.base import joined_rows
from kiteray.tasks.dense.pyramid import PyramidHead
from kiteray.tasks.flips import Flip
from kiteray.tasks.head import Augmenter, Window, embedding_of, untrained_head
from kiteray.tasks.linear.fitted import FittedHead
from kiteray.tasks.linear.task import LinearTask
from kiteray.training.augmentation import StepAugmenter
from kiteray.training.feeding import fetch_ahead
from kiteray.training.frozen_maps import STANDARDISING_IMAGES, train_head
from kiteray.training.norms import live_statistics, recompute_statistics, unfreeze_batch_norms
from kiteray.training.optimiser import Optimiser, rates_of
from kiteray.training.recipes import Recipe
from kiteray.training.schedules import Examined, Images, Schedule, Segment, Stretch, TrainState
from kiteray.training.task_model import TaskModel

LEAST_LIVE_BATCH = 8  # the statistics of fewer images are too noisy to train on
STATISTICS_BATCHES, RETRAINING_CHUNKS = 8, 4
STEPS_BETWEEN_WAITS, STEPS_BETWEEN_MEANS = 8, 4
UNCHANGED = Schedule(Recipe("gentle", 0), 0, "none")

Result = TypeVar("Result")


class Trainer:
    """Holds one network with its head. A batch that is too large for memory is split, and its gradients add up."""

    def __init__(self, source: ModelSource, state: TrainState, device: str, crashes: int = 0) -> None:
        """`crashes` counts the workers that died of this work."""
        self._state, self._device = state, device
        self._model = model = _before_training(source, state)
        self._norms = unfreeze_batch_norms(model.net)
        self._saved = safetensors.torch.load(state.checkpoint) if state.checkpoint else {}
        model.load_state_dict(self._saved, strict=False)
        self._size = model.preprocessing.geometry.size
        self._batch = state.task.batch_on(device != "cpu")
        self._allowance = allowance_for(model, self._batch, self._size, device)
        self._halvings = state.halvings + crashes  # the system kills a process that lacks memory, with no error

    def fit_head(self, steps: int, pixels: Pixels, training: Images) -> bytes:
        """Train a head on the frozen network's maps, and serialise the head."""
        model, head = self._model, self._model.head
        assert isinstance(head, PyramidHead)
        self._move_to_device()

        def maps(count: int) -> Iterator[tuple[list[Tensor], list[Window]]]:
            first = Images(training.rows[:count], training.labels[:count])
            for images, windows in starmap(head.cropped, self._unchanged(pixels, first, self._batching(None)[1])):
                yield self._forward(model.inputs, images), windows

        self._within_memory(lambda: head.fit_standardisers(each for each, _ in maps(STANDARDISING_IMAGES)))
        self._within_memory(
            lambda: train_head(head, maps(len(training.rows)), training.labels, steps, self._batch >> self._halvings)
        )
        return _serialise(head.state_dict())

    def train(
        self,
        schedule: Schedule,
        stretch: Stretch,
        pixels: Pixels,
        training: Images,
        validation: Images | None,
        about: dict[str, Any],
        retraining: Images | None = None,
    ) -> Segment:
        """Take a stretch of steps, predict the validation images, and make a winner's file that is `about` this.

        After the last step, the head alone learns again from any `retraining` images.
        """
        recipe, places = schedule.recipe, np.resize(stretch.batches, STATISTICS_BATCHES * stretch.batches.shape[1])
        sample = Images(training.rows[places], training.labels[places])
        optimiser = self._optimiser(recipe)
        if not self._state.checkpoint and recipe.new_head:
            self._recompute_statistics(recipe, pixels, sample)
            is_changed = recipe.live_statistics and self._state.task.has_linear_head
            self._model.head.renew(self._examine(pixels, sample).embeddings if is_changed else None)
        deadline = time.monotonic() + stretch.seconds + stretch.retraining_seconds
        steps, step_seconds = self._take_steps(schedule, stretch, optimiser, pixels, training)
        checkpoint, model_file, outputs = None, None, np.array(np.nan)
        if not optimiser.has_diverged():
            state = {} if stretch.is_last else optimiser.tensors()
            optimiser.take_mean()
            del optimiser  # with the gradients, it takes four times the network's memory
            self._model.zero_grad()
            self._recompute_statistics(recipe, pixels, sample)
            if retraining:
                self._retrain_head(pixels, retraining, deadline)
            # A last step can ruin a network whose gradients were all finite.
            outputs = self._examine(pixels, validation or Images(training.rows[:2], training.labels[:2])).outputs
            if np.isfinite(outputs).all():
                checkpoint = None if stretch.is_last else _serialise(self._model.state_dict() | state)
                model_file = self.export(about)
        return Segment(checkpoint, model_file, outputs, steps, step_seconds, self._halvings)

    def examine(self, pixels: Pixels, images: Images) -> Examined:
        """Give each image's row and its embedding. A head on feature maps needs their labels for that."""
        self._move_to_device()
        return self._examine(pixels, images)

    def examine_flipped(self, pixels: Pixels, images: Images, flips: Sequence[Flip]) -> list[np.ndarray]:
        """Give the images' rows under each flip, with what is found in them flipped back."""
        self._move_to_device()
        return [self._examine(pixels, images, flip).outputs for flip in flips]

    @torch.no_grad()
    def places(self, pixels: Pixels, images: Images) -> list[np.ndarray | None]:
        """Give each image's map for a report: a heat map, or a predicted mask."""
        self._move_to_device()

        def run(batch: Tensor) -> Tensor:
            size = self._batching(None)[1]
            batches = batch[self._filled(len(batch), size)].split(size)
            return torch.cat([self._forward(self._model, each) for each in batches])[: len(batch)]

        pictures = torch.from_numpy(pixels[images.rows])
        return self._within_memory(lambda: [self._model.head.places(run, each) for each in pictures])

    @torch.no_grad()
    def export(self, about: dict[str, Any]) -> bytes:
        """Serialise the model as a winner's file that is still to be sealed."""
        model = self._model.cpu()
        # By the outputs for a fixed image, a loader can tell that it has rebuilt the same network.
        sample_logits = model.signature(sample_image(model.preprocessing))[0].tolist()
        about = about | {"preprocessing": asdict(model.preprocessing), "sample_logits": sample_logits}
        about |= {"maps": [layer._asdict() for layer in model.maps], "tile": model.head.tile}
        about |= {"is_whole": model.head.is_whole}
        return _serialise(model.state_in_use(), {"kiteray": json.dumps(about)})

    def _optimiser(self, recipe: Recipe) -> Optimiser:
        """Make the optimiser, and leave gradients on only for the parameters that it trains."""
        model = self._model.requires_grad_(True)
        self._within_memory(lambda: self._choose_layout(lambda signature: signature.sum().backward()))
        pretrained, new = model.trained_parameters()
        rates = rates_of(pretrained, recipe, self._device) | dict.fromkeys(new, model.head.rate(recipe.new_head))
        model.zero_grad()
        for parameter in model.parameters():
            parameter.requires_grad_(parameter in rates)
        claim_memory(lambda: model.to(self._device), self._device)
        optimiser = claim_memory(lambda: Optimiser(rates, self._saved), self._device)
        self._saved = {}
        return optimiser

    def _take_steps(
        self, schedule: Schedule, stretch: Stretch, optimiser: Optimiser, pixels: Pixels, training: Images
    ) -> tuple[int, float]:
        """Return the number of steps, and the seconds that one took. The first is left out, since it warms up."""
        started, taken, progress, first = time.monotonic(), 0, 0.0, 0.0
        with closing(fetch_ahead(pixels, (training.rows[each] for each in stretch.batches), self._device)) as fetched:
            for places, images in zip(stretch.batches, fetched, strict=True):
                step = self._state.step + taken
                rate = stretch.rate(step, progress)
                self._add_gradients(schedule, step, rate, images, training.labels[places])
                optimiser.step(rate)
                taken += 1
                if (self._device == "cpu" or taken % STEPS_BETWEEN_WAITS == 1) and optimiser.has_diverged():
                    break
                first = first or time.monotonic() - started
                progress = stretch.progress(taken, time.monotonic() - started)
                if stretch.averages and progress > 0.5 and (taken % STEPS_BETWEEN_MEANS == 0 or progress >= 1):
                    self._within_memory(optimiser.add_to_mean)
                if progress >= 1:
                    break
        optimiser.has_diverged()  # for its wait, since the device may be some steps behind
        seconds = time.monotonic() - started
        return taken, (seconds - first) / (taken - 1) if taken > 1 else seconds

    def _add_gradients(self, schedule: Schedule, step: int, rate: float, pixels: Tensor, labels: np.ndarray) -> None:
        def accumulate() -> None:
            self._model.zero_grad()
            images, answers = self._model.head.training_batch(StepAugmenter(schedule, step, rate), pixels, labels)
            answers = answers.to(self._device, non_blocking=self._device == "cuda")
            norms, size = self._batching(schedule.recipe)
            with live_statistics(norms), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed_of("dropout", schedule.seed, step))  # a whole model draws
                for own, wanted in zip(images.split(size), answers.split(size), strict=True):
                    (self._forward(partial(self._model.loss, answers=wanted), own) * len(own) / len(images)).backward()

        self._within_memory(accumulate)

    def _retrain_head(self, pixels: Pixels, images: Images, deadline: float) -> None:
        head, task, found = self._model.head, self._state.task, []
        assert isinstance(task, LinearTask)
        for places in np.array_split(np.arange(len(images.rows)), min(RETRAINING_CHUNKS, len(images.rows))):
            if time.monotonic() > deadline:  # a call that is cancelled would lose its steps too
                return
            found.append(self._examine(pixels, Images(images.rows[places], images.labels[places])))
        outputs, features = map(np.concatenate, zip(*found, strict=True))
        if np.isfinite(outputs).all():
            new = task.retrain_head(FittedHead.from_bytes(_serialise(head.state_dict())), features, images.labels)
            head.load_state_dict(safetensors.torch.load(new.to_bytes()))

    def _recompute_statistics(self, recipe: Recipe, pixels: Pixels, sample: Images) -> None:
        def recompute() -> None:
            norms, size = self._batching(recipe)
            if norms:
                batches = (self._model.head.training_batch(*each)[0] for each in self._unchanged(pixels, sample, size))
                recompute_statistics(norms, lambda batch: self._forward(self._model.inputs, batch), batches)

        self._within_memory(recompute)

    @torch.no_grad()
    def _examine(self, pixels: Pixels, images: Images, flip: Flip | None = None) -> Examined:
        def examine() -> tuple[list[Tensor], list[Tensor]]:
            model, size, rows, embeddings = self._model, self._batching(None)[1], [], []
            places = self._filled(len(images.rows), size)
            for index, batch in enumerate(self._split(pixels, images.rows[places], size)):
                inputs = self._forward(partial(model.inputs, flip=flip), batch)
                outputs, labels = model.read(inputs), images.labels[places[index * size :][:size]]
                rows.append(model.head.held_out_rows(model.head.flipped(outputs, flip) if flip else outputs, labels))
                embeddings.append(embedding_of(inputs))
            return rows, embeddings

        found = ([batch.float().cpu().numpy() for batch in each] for each in self._within_memory(examine))
        return Examined(*(joined_rows(each)[: len(images.rows)] for each in found))

    def _unchanged(self, pixels: Pixels, images: Images, size: int) -> Iterator[tuple[Augmenter, Tensor, np.ndarray]]:
        """Yield batches with their labels, each with an augmenter that changes nothing but can draw a tile."""
        for step, batch in enumerate(self._split(pixels, images.rows, size)):
            yield StepAugmenter(UNCHANGED, step), batch, images.labels[step * size :][:size]

    def _filled(self, count: int, size: int) -> np.ndarray:
        """List the places of the images to pass. With masks or boxes, a repeated picture would cost too much."""
        return filled(count, size, self._device) if self._state.task.has_linear_head else np.arange(count)

    def _split(self, pixels: Pixels, rows: np.ndarray, size: int) -> Iterator[Tensor]:
        return fetch_ahead(pixels, map(np.array, batched(rows.tolist(), size)), self._device)

    def _batching(self, recipe: Recipe | None) -> tuple[Sequence[nn.Module], int]:
        """Choose the norms that follow the data, and how many images pass through the network at once."""
        if recipe and recipe.live_statistics and self._batch >> self._halvings >= LEAST_LIVE_BATCH:
            return self._norms, self._batch >> self._halvings
        quickest = PIXELS_PER_BATCH[self._device] // self._size**2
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

    def _move_to_device(self) -> None:
        with torch.no_grad():
            self._choose_layout(lambda _: None)
        claim_memory(lambda: self._model.to(self._device), self._device)

    def _choose_layout(self, use: Callable[[Tensor], object]) -> None:
        """Keep the first memory format in which the network runs on the CPU, and `use` takes its outputs."""
        for layout in (torch.channels_last, torch.contiguous_format):
            try:
                use_layout(self._model, layout)
                use(self._model.signature(sample_image(self._model.preprocessing)))
                return
            except RuntimeError:  # code that calls .view cannot take channels-last
                if layout == torch.contiguous_format:
                    raise


def _before_training(source: ModelSource, state: TrainState) -> TaskModel:
    """Put the head that a trial starts with on the pretrained network."""
    info, size = state.info, state.info.preprocessing.geometry.size
    if state.head.whole_classes:
        backbone = replace(open_whole(source, size, state.head.whole_classes), preprocessing=info.preprocessing)
        assert backbone.whole
        maps = [each._replace(name=backbone.whole.prefix + each.name) for each in info.maps]
        return TaskModel(
            backbone, untrained_head(state.task, [], state.head.outputs, size, state.head.tile, True), maps=maps
        )
    backbone = open_backbone(source, Network(info))
    width = info.extents[CUT + state.layer if state.layer else FEATURES].width
    widths = [each.channels for each in info.maps] or [width]
    head = untrained_head(state.task, widths, state.head.outputs, size, state.head.tile)
    if state.head.weights:
        head.load_state_dict(safetensors.torch.load(state.head.weights))
    return TaskModel(backbone, head, state.layer, info.maps)


def _serialise(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    whole, storages = {}, set[int]()
    for name, tensor in tensors.items():
        whole[name] = tensor.cpu().contiguous()
        if (storage := whole[name].untyped_storage()).data_ptr() in storages or storage.nbytes() != tensor.nbytes:
            whole[name] = whole[name].clone()  # safetensors refuses tensors that share memory
        storages.add(storage.data_ptr())
    return safetensors.torch.save(whole, metadata)
