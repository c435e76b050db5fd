"""A loaded model that takes images as users have them, and making one from a saved winner."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from kiteray.batches import batched
from kiteray.data.formats.in_memory import encode
from kiteray.data.images.decode import decode
from kiteray.data.images.resizing import pixel_batch
from kiteray.data.listing import Unreadable
from kiteray.errors import InputError
from kiteray.models.backbone import Backbone
from kiteray.models.catalogue.zoos import choose_one
from kiteray.models.checkpoints.winner_file import DenseWinner, Winner
from kiteray.models.loaders import load
from kiteray.settings import Rendering
from kiteray.store.location import Location
from kiteray.tasks.base import CPU_BATCH
from kiteray.tasks.dense.task import DenseTask, SaveMask
from kiteray.tasks.dense_labels import Size
from kiteray.tasks.detection.box_metrics import THRESHOLD
from kiteray.tasks.linear import LinearTask
from kiteray.training.classifier import Classifier
from kiteray.training.dense_model import DenseModel
from kiteray.training.task_model import TaskModel

ImageLike = str | os.PathLike[str] | bytes | Image.Image | np.ndarray


class Picture(NamedTuple):
    """A decoded image."""

    pixels: np.ndarray
    """1 × size × size × 3 bytes."""
    size: Size | None = None
    """Its upright width and height before it was resized, for a model that needs those."""


class Predictor(TaskModel):
    """A model with the names of its `classes`, which reads images as they were read in training."""

    classes: list[str]
    rendering: Rendering

    def preprocess(self, images: Iterable[ImageLike]) -> Tensor:
        """Make the module's input from paths, files' bytes, PIL images or arrays."""
        return self._input(self._pictures(images))

    def read(self, content: bytes) -> Picture:
        """Decode an image file, or raise `Unreadable`."""
        return Picture(pixel_batch([content], self.preprocessing.geometry, self.rendering))

    @abstractmethod
    def outputs(self, pixels: Tensor) -> np.ndarray:
        """Give what `forward` does as one array."""

    @abstractmethod
    def columns(self, paths: list[str], pictures: list[Picture], save_mask: SaveMask) -> dict[str, Any]:
        """Predict these pictures, and give the columns that `kiteray.predict` writes."""

    def _pictures(self, images: Iterable[ImageLike]) -> list[Picture]:
        def content(image: ImageLike) -> bytes:
            if isinstance(image, str | os.PathLike):
                return Location.of(image).read()
            data = encode(image, self.rendering.pixel_range)
            if isinstance(data, Unreadable):
                raise data
            return data

        try:
            return [self.read(content(image)) for image in _several(images)]
        except Unreadable as error:
            raise InputError(f"an image cannot be read: {error}") from error

    def _input(self, pictures: Sequence[Picture]) -> Tensor:
        return self.normalise(torch.from_numpy(np.concatenate([each.pixels for each in pictures])))


class ImageClassifier(Classifier, Predictor):
    """An `nn.Module` from normalised images to logits, or to values for regression, in the order of `classes`."""

    mean: Any = 0.0
    deviation: Any = 1.0
    """With `mean`, it takes the head's outputs to a regression's own units."""

    def forward(self, pixels: Tensor) -> Tensor:
        outputs = super().forward(pixels)
        return outputs * outputs.new_tensor(self.deviation) + outputs.new_tensor(self.mean)

    @torch.no_grad()
    def outputs(self, pixels: Tensor) -> np.ndarray:
        """Do as `forward` does, in float64, since labels such as times or latitudes vary little beside their mean."""
        return super().forward(pixels).cpu().double().numpy() * self.deviation + self.mean

    def predict(self, images: Iterable[ImageLike]) -> list[Any]:
        """Predict each image's class, its list of tags, its number, or its list of numbers, as the task has it."""
        predictions = []
        for batch in batched(_several(images), CPU_BATCH):
            predictions += self.task.decode(self.outputs(self.preprocess(batch)), self.classes)
        return predictions

    def columns(self, paths: list[str], pictures: list[Picture], save_mask: SaveMask) -> dict[str, Any]:
        return {"path": paths} | self.task.prediction_columns(self.outputs(self._input(pictures)), self.classes)


class DensePredictor(DenseModel, Predictor):
    """An `nn.Module` from normalised images to each pixel's logits, or to all candidates' boxes and scores."""

    task: DenseTask
    threshold = THRESHOLD
    """The least probability of a predicted box."""

    def forward(self, pixels: Tensor) -> Tensor | tuple[Tensor, ...]:
        outputs = self.head.finish(super().forward(pixels))
        return outputs[0] if len(outputs) == 1 else outputs

    def read(self, content: bytes) -> Picture:
        return super().read(content)._replace(size=decode(content, self.rendering).size)

    @torch.no_grad()
    def outputs(self, pixels: Tensor) -> np.ndarray:
        return torch.cat(self.head.finish(super().forward(pixels)), dim=-1).cpu().numpy()

    def predict(self, images: Iterable[ImageLike]) -> list[Any]:
        """Predict each image's array of class numbers, or its list of boxes, at the image's own size."""
        batches = batched(_several(images), self.task.batch_on(has_gpu=False))
        return [each for batch in batches for each in self._predictions(self._pictures(batch))]

    def columns(self, paths: list[str], pictures: list[Picture], save_mask: SaveMask) -> dict[str, Any]:
        predictions = zip(paths, self._predictions(pictures), strict=True)
        return self.task.prediction_columns(predictions, self.classes, save_mask)

    @torch.no_grad()
    def _predictions(self, pictures: Sequence[Picture]) -> Iterator[Any]:
        for outputs, picture in zip(super().forward(self._input(pictures)), pictures, strict=True):
            assert picture.size
            yield self.head.prediction(outputs, picture.size, self.classes, self.threshold)


def _several(images: Any) -> Iterable[ImageLike]:
    """Refuse a single image, which could be iterated too, by its rows or by the letters of its path."""
    shape = getattr(images, "shape", (0, 0, 0, 0))
    is_one_array = len(shape) == 2 or (len(shape) == 3 and bool({shape[0], shape[2]} & {1, 3, 4}))
    if is_one_array or isinstance(images, str | bytes | os.PathLike | Image.Image):
        raise InputError("give a list of images, even for one")
    return images


def trained_backbone(winner: Winner, model: Any) -> Backbone:
    """Build a winner's network, from the factory or module `model` if it came from one."""
    source = winner.base() if model is None else replace(choose_one(model), options=winner.blueprint["options"])
    if source is None:
        raise InputError(f"{winner.path} was trained from {winner.blueprint['model']}; pass that as `model` (--model)")
    return winner.restore(load(source, winner.preprocessing.geometry.size, pretrained=False), source.name)


def classifier_of(winner: Winner, backbone: Backbone) -> ImageClassifier | DensePredictor:
    """Put a winner's head on its trained network."""
    backbone, task, classes = replace(backbone, blueprint={}), winner.task, winner.about["classes"]
    model: ImageClassifier | DensePredictor
    if isinstance(winner, DenseWinner):
        assert isinstance(task, DenseTask)
        model = DensePredictor(backbone, winner.layers, task, len(classes))
        model.task = task
    else:
        assert isinstance(task, LinearTask)
        model = ImageClassifier(backbone, None, *winner.tensors["head.weight"].shape)
        model.task, (model.mean, model.deviation) = task, winner.units
    winner.load_head(model)
    model.classes, model.rendering = classes, winner.rendering
    return model.requires_grad_(True)
