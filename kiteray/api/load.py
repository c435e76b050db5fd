"""Loading a ranked model to train it yourself, or the winner that `select` or `verify` saved."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from kiteray.batches import batched
from kiteray.data.decode import PixelRange
from kiteray.data.in_memory import encode
from kiteray.data.listing import Unreadable
from kiteray.data.pixels import pixel_batch
from kiteray.errors import InputError, unknown
from kiteray.models.backbone import Backbone, sample_image
from kiteray.models.info import note_on
from kiteray.models.loaders import load
from kiteray.models.winners import HEAD, Winner, read_winner
from kiteray.models.zoos import choose_one
from kiteray.progress import LogObserver
from kiteray.store.location import Location
from kiteray.tasks import CLASSIFICATION
from kiteray.tasks.base import Task
from kiteray.training.classifier import Classifier
from kiteray.training.recipes import BATCH

ImageLike = str | os.PathLike[str] | bytes | Image.Image | np.ndarray


class ImageClassifier(Classifier):
    """An `nn.Module` from normalised images to logits, or to values for regression, in the order of `classes`."""

    classes: list[str]
    task: Task = CLASSIFICATION
    pixel_range: PixelRange
    mean: Any = 0.0
    deviation: Any = 1.0
    """With `mean`, it takes the head's outputs to a regression's own units."""

    def forward(self, pixels: Tensor) -> Tensor:
        outputs = super().forward(pixels)
        return outputs * outputs.new_tensor(self.deviation) + outputs.new_tensor(self.mean)

    def preprocess(self, images: Iterable[ImageLike]) -> Tensor:
        """Make the module's input from paths, files' bytes, PIL images or arrays."""

        def content(image: ImageLike) -> bytes:
            data = (
                Location.of(image).read() if isinstance(image, str | os.PathLike) else encode(image, self.pixel_range)
            )
            if isinstance(data, Unreadable):
                raise data
            return data

        try:
            pixels = pixel_batch(list(map(content, _several(images))), self.preprocessing.geometry, self.pixel_range)
            return self.normalise(torch.from_numpy(pixels))
        except Unreadable as error:
            raise InputError(f"an image cannot be read: {error}") from error

    @torch.no_grad()
    def outputs(self, pixels: Tensor) -> np.ndarray:
        """Do as `forward` does, in float64, since labels such as times or latitudes vary little beside their mean."""
        return super().forward(pixels).cpu().double().numpy() * self.deviation + self.mean

    def predict(self, images: Iterable[ImageLike]) -> list[Any]:
        """Predict each image's class, its list of tags, its number, or its list of numbers, as the task has it."""
        predictions = []
        for batch in batched(_several(images), BATCH):
            predictions += self.task.decode(self.outputs(self.preprocess(batch)), self.classes)
        return predictions


def _several(images: Any) -> Iterable[ImageLike]:
    """Refuse a single image, which could be iterated too, by its rows or by the letters of its path."""
    shape = getattr(images, "shape", (0, 0, 0, 0))
    is_one_array = len(shape) == 2 or (len(shape) == 3 and bool({shape[0], shape[2]} & {1, 3, 4}))
    if is_one_array or isinstance(images, str | bytes | os.PathLike | Image.Image):
        raise InputError("give a list of images, even for one")
    return images


def load_model(
    model: Any,
    classes: int | Sequence[str],
    *,
    layer: str | None = None,
    resolution: int | None = None,
    squash: bool = False,
    pixel_range: PixelRange = None,
) -> ImageClassifier:
    """Load a pretrained network as `rank` saw it, with an untrained head, to train it yourself.

    Args:
        model: A model's name, or an `nn.Module`.
        classes: The number of classes, or their names.
        layer: The module after which to cut the network, such as `Ranking.best_layer`.
        resolution: The input size in pixels. The default is the model's own.
        squash: Whether `preprocess` squashes images to a square, where it would crop them.
        pixel_range: The black and the white value of 16-bit or float images.

    Returns:
        An `nn.Module` in eval mode, with `classes`, `preprocess(images)` and `predict(images)`.

    Raises:
        InputError: The name or the layer is not known.
        ModelError: The model cannot be loaded.

    Example:
        >>> import kiteray
        >>> model = kiteray.load_model(kiteray.load_run("latest").best, classes=3)
        >>> tuple(model(model.preprocess(["image.jpg"])).shape)
        (1, 3)
    """
    source = choose_one(model)
    backbone = replace(load(source, resolution), blueprint={})
    backbone.require_running()
    if backbone.notes:
        LogObserver().plan("Weights", note_on(source.name, backbone.notes))
    backbone.preprocessing = backbone.preprocessing.at(None, squash)
    if layer and layer not in (modules := dict(backbone.net.named_modules())):
        raise unknown("layer", layer, modules)
    names = list(map(str, range(classes) if isinstance(classes, int) else classes))
    with torch.no_grad():
        width = Classifier(backbone, layer, 1, 1).features(sample_image(backbone.preprocessing)).shape[1]
    classifier = ImageClassifier(backbone, layer, len(names), width)
    classifier.head.reset_parameters()
    classifier.classes, classifier.pixel_range = names, pixel_range
    return classifier.requires_grad_(True)


def load_classifier(path: str | os.PathLike[str], model: Any = None) -> ImageClassifier:
    """Load the winner that `select` or `verify` saved.

    Args:
        path: The `.safetensors` file.
        model: The factory's name or the module that the winner was trained from, if it came from one. A file never
            names code to run.

    Returns:
        An `nn.Module` in eval mode, with `classes`, `preprocess(images)` and `predict(images)`.

    Raises:
        InputError: The file is missing, damaged or from a newer kiteray, or `model` is needed.
        ModelError: The architecture cannot be loaded, or is not the one that was trained.

    Example:
        >>> import kiteray
        >>> model = kiteray.load_classifier("winner.safetensors")
        >>> [label] = model.predict(["image.jpg"])
        >>> label in model.classes
        True
    """
    winner = read_winner(path)
    return classifier_of(winner, trained_backbone(winner, model))


def trained_backbone(winner: Winner, model: Any) -> Backbone:
    """Build a winner's network, from the factory or module `model` if it came from one."""
    source = winner.base() if model is None else replace(choose_one(model), options=winner.blueprint["options"])
    if source is None:
        raise InputError(f"{winner.path} was trained from {winner.blueprint['model']}; pass that as `model` (--model)")
    return winner.restore(load(source, winner.preprocessing.geometry.size, pretrained=False), source.name)


def classifier_of(winner: Winner, backbone: Backbone) -> ImageClassifier:
    """Put a winner's head on its trained network."""
    classifier = ImageClassifier(replace(backbone, blueprint={}), None, *winner.tensors["head.weight"].shape)
    classifier.load_state_dict({name: winner.tensors[name] for name in HEAD}, strict=False)
    classifier.classes, classifier.pixel_range = winner.about["classes"], winner.about["pixel_range"]
    classifier.task = winner.task
    classifier.mean, classifier.deviation = winner.units
    return classifier.requires_grad_(True)
