"""A loaded model that takes images as users have them, and making one from a saved winner."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import starmap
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
from kiteray.inference.familiarity import Familiarity
from kiteray.models.backbone import Backbone
from kiteray.models.catalogue.zoos import choose_one
from kiteray.models.checkpoints.winner_file import Winner, read_winner
from kiteray.models.loaders import load
from kiteray.report.reliability_text import why_no_promise
from kiteray.results.reliability import Acceptance, most_accepted
from kiteray.settings import PLAIN, Rendering
from kiteray.store.location import Location
from kiteray.store.winners import REFERENCES, SEEN
from kiteray.tasks import CLASSIFICATION
from kiteray.tasks.base import SaveMask, Task
from kiteray.tasks.calibration import THRESHOLD
from kiteray.tasks.dense_labels import Size
from kiteray.tasks.head import embedding_of
from kiteray.training.task_model import TaskModel

ImageLike = str | os.PathLike[str] | bytes | Image.Image | np.ndarray


class Picture(NamedTuple):
    """A decoded image."""

    pixels: np.ndarray
    """1 × size × size × 3 bytes."""
    size: Size | None = None
    """Its upright width and height before it was resized, for a model that needs those."""


class Predictor(TaskModel):
    """An `nn.Module` from normalised images to logits, a regression's values, or all candidates' boxes and scores.

    It has the names of its `classes`, and reads images as they were read in training.
    """

    classes: list[str]
    task: Task = CLASSIFICATION
    rendering: Rendering = PLAIN
    threshold = THRESHOLD
    """The least probability of a predicted tag or box."""
    acceptance: Sequence[Acceptance] = ()
    familiarity: Familiarity | None = None
    seen: np.ndarray | None = None
    """The marks of the images that it has learnt from, if its file records them."""
    tiled_size: Size | None = None
    """The usual width and height of the pictures that its tiles were chosen for, if it has tiles."""

    def forward(self, pixels: Tensor) -> Tensor | tuple[Tensor, ...]:
        outputs = self.head.finish(super().forward(pixels))
        return outputs[0] if len(outputs) == 1 else outputs

    def preprocess(self, images: Iterable[ImageLike]) -> Tensor:
        """Make the module's input from paths, files' bytes, PIL images or arrays."""
        return self.input_of(self._pictures(images))

    def predict(self, images: Iterable[ImageLike]) -> list[Any]:
        """Predict each image's class, its tags, its number or numbers, its mask, or its boxes, as the task has it."""
        found = (self._predictions(pictures)[0] for pictures in self._batches(images))
        return [each for batch in found for each in self.task.predicted(batch, self.classes, self.threshold)]

    def predict_proba(self, images: Iterable[ImageLike]) -> np.ndarray:
        """Give each image's probability of each class or tag, in the order of `classes`."""
        logits = [self.task.probabilities(np.zeros((0, len(self.classes))))]  # other tasks are refused at once
        logits += [self.task.probabilities(self._predictions(pictures)[0]) for pictures in self._batches(images)]
        return np.concatenate(logits)

    def picture(self, content: bytes) -> Picture:
        """Decode an image file, or raise `Unreadable`."""
        pixels = pixel_batch([content], self.preprocessing.geometry, self.rendering)
        return Picture(pixels, decode(content, self.rendering).size if self.head.needs_sizes else None)

    def input_of(self, pictures: Sequence[Picture]) -> Tensor:
        return self.normalise(torch.from_numpy(np.concatenate([each.pixels for each in pictures])))

    @torch.no_grad()
    def exact(self, pixels: Tensor) -> list[Tensor]:
        """Give what `forward` does, on the CPU and with all the precision that the labels' units need."""
        return [each.cpu() for each in self.head.exact(super().forward(pixels))]

    def least_confidence(self, precision: float) -> float:
        """Give the confidence from which answers have a precision, or say why it cannot be promised."""
        if not isinstance(precision, int | float) or not 0 < precision <= 1:
            raise InputError(f"min-precision must be a share, such as 0.95, not {precision!r}", "min_precision")
        if not self.acceptance:
            raise InputError(
                "min-precision needs a winner for classes, tags or boxes that this version of kiteray has tested",
                "min_precision",
            )
        if not (found := most_accepted(list(self.acceptance), precision)):
            raise InputError(why_no_promise(list(self.acceptance), precision), "min_precision")
        return found.confidence

    def columns(
        self,
        paths: list[str],
        pictures: list[Picture],
        save_mask: SaveMask,
        least_confidence: float | None = None,
        also: Callable[[int, Any], Any] | None = None,
    ) -> dict[str, Any]:
        """Predict these pictures, and give the columns that `kiteray.predict` writes.

        `also` is given each picture's place and its prediction, which it hands back.
        """
        predictions, embeddings = self._predictions(pictures)
        predictions = starmap(also, enumerate(predictions)) if also else predictions
        columns, confidence = self.task.prediction_columns(paths, predictions, self.classes, self.threshold, save_mask)
        is_unfamiliar = np.zeros(len(confidence), bool)
        if self.familiarity:
            by_path = dict(zip(paths, self.familiarity.is_unfamiliar(embeddings), strict=True))
            is_unfamiliar = columns["unfamiliar"] = np.array([by_path[str(path)] for path in columns["path"]])
        if least_confidence is not None:  # the promise holds only for images like those that it was measured on
            columns["accepted"] = (np.array(confidence, float) >= least_confidence) & ~is_unfamiliar
        return columns

    @torch.no_grad()
    def _predictions(self, pictures: Sequence[Picture]) -> tuple[Any, np.ndarray]:
        """Give the head's predictions, and the pictures' embeddings."""
        inputs, sizes = self.inputs(self.input_of(pictures)), [each.size for each in pictures]
        predictions = self.head.predictions(self.read(inputs), sizes, self.classes, self.threshold)
        return predictions, embedding_of(inputs).cpu().numpy()

    def _batches(self, images: Iterable[ImageLike]) -> Iterator[list[Picture]]:
        return map(self._pictures, batched(_several(images), self.task.batch_on(has_gpu=False)))

    def _pictures(self, images: Iterable[ImageLike]) -> list[Picture]:
        def content(image: ImageLike) -> bytes:
            if isinstance(image, str | os.PathLike):
                return Location.of(image).read()
            data = encode(image, self.rendering.pixel_range)
            if isinstance(data, Unreadable):
                raise data
            return data

        try:
            return [self.picture(content(image)) for image in _several(images)]
        except (Unreadable, OSError) as error:
            raise InputError(f"an image cannot be read: {error}") from error


def is_one_image(images: Any) -> bool:
    """Tell a single image, which could be iterated too, by its rows or by the letters of its path, from several."""
    shape = getattr(images, "shape", (0, 0, 0, 0))
    is_one_array = len(shape) == 2 or (len(shape) == 3 and bool({shape[0], shape[2]} & {1, 3, 4}))
    return is_one_array or isinstance(images, str | bytes | os.PathLike | Image.Image)


def _several(images: Any) -> Iterable[ImageLike]:
    if is_one_image(images):
        raise InputError("give a list of images, even for one")
    return images


def trained_backbone(winner: Winner, model: Any) -> Backbone:
    """Build a winner's network, from the factory or module `model` if it came from one."""
    source = winner.base() if model is None else replace(choose_one(model), options=winner.blueprint["options"])
    if source is None:
        raise InputError(f"{winner.path} was trained from {winner.blueprint['model']}; pass that as `model` (--model)")
    return winner.restore(load(source, winner.preprocessing.geometry.size, pretrained=False), source.name)


def predictor_of(winner: Winner, backbone: Backbone) -> Predictor:
    """Put a winner's head on its trained network."""
    model, about = Predictor(replace(backbone, blueprint={}), winner.head, maps=winner.maps), winner.about
    model.preprocessing = model.preprocessing.at(winner.head.tile.picture_size(model.preprocessing.geometry.size))
    model.task, model.classes, model.rendering = winner.task, about["classes"], winner.rendering
    model.threshold, model.acceptance = winner.threshold, [Acceptance(**each) for each in about.get("acceptance", ())]
    model.tiled_size = about.get("tiled_size")
    if SEEN in winner.tensors:
        model.seen = winner.tensors[SEEN].numpy().copy()
    if REFERENCES in winner.tensors:
        model.familiarity = Familiarity(winner.tensors[REFERENCES].numpy().copy(), about["familiar_within"])
    return model.requires_grad_(True)


def load_predictor(path: Any, model: Any = None) -> Predictor:
    winner = read_winner(path)
    return predictor_of(winner, trained_backbone(winner, model))
