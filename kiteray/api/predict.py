"""Loading a ranked model to train it yourself, or the winner that `verify` saved."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from pydantic import TypeAdapter
from torch import Tensor

from kiteray.batches import batched
from kiteray.data.decode import PixelRange
from kiteray.data.in_memory import encode
from kiteray.data.listing import Unreadable
from kiteray.data.pixels import pixel_batch
from kiteray.data.preprocessing import Preprocessing
from kiteray.errors import InputError, ModelError, require_format, unknown
from kiteray.models.backbone import sample_image
from kiteray.models.lessons import BATCH
from kiteray.models.loaders import load
from kiteray.models.names import parse_name
from kiteray.models.zoos import choose_one
from kiteray.results.verification import CLASSIFIER_FORMAT
from kiteray.store.location import Location
from kiteray.training.classifier import Classifier

ImageFile = str | os.PathLike[str] | bytes | Image.Image | np.ndarray


class ImageClassifier(Classifier):
    """An `nn.Module` from normalised images to logits, in the order of `classes`."""

    classes: list[str]
    pixel_range: PixelRange

    def preprocess(self, images: Iterable[ImageFile]) -> Tensor:
        """The module's input, from paths, files' bytes, PIL images or arrays."""

        def content(image: ImageFile) -> bytes:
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
            raise InputError(f"an image cannot be read: {error}") from None

    @torch.no_grad()
    def predict(self, images: Iterable[ImageFile]) -> list[str]:
        """The class of each image."""
        batches = (self(self.preprocess(batch)) for batch in batched(_several(images), BATCH))
        return [self.classes[number] for logits in batches for number in logits.argmax(dim=1).tolist()]


def _several(images: Any) -> Iterable[ImageFile]:
    """One image can be iterated too, by its rows or by the letters of its path."""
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
    """A pretrained network as `rank` saw it, cut after `layer`, with an untrained head."""
    backbone = load(choose_one(model), resolution)
    backbone.preprocessing = backbone.preprocessing.at(None, squash)
    if layer and layer not in (modules := dict(backbone.net.named_modules())):
        raise unknown("layer", layer, modules)
    names = list(map(str, range(classes) if isinstance(classes, int) else classes))
    with torch.no_grad():
        width = Classifier(backbone, layer, 1, 1).features(sample_image(backbone.preprocessing)).shape[1]
    classifier = ImageClassifier(backbone, layer, len(names), width)
    classifier.classes, classifier.pixel_range = names, pixel_range
    return classifier.requires_grad_(True)


def load_classifier(path: str | os.PathLike[str], model: Any = None) -> ImageClassifier:
    """A file never names code to run, so a winner that came from a factory or a module needs it again as `model`."""
    about, tensors = _read(path)
    if model is None and about["model"].startswith(("python:", "module:")):
        raise InputError(f"{path} was trained from {about['model']}; pass that as `model`")
    source = replace(parse_name(about["model"]), path=about["folder"]) if model is None else choose_one(model)
    preprocessing = TypeAdapter(Preprocessing).validate_python(about["preprocessing"])
    backbone = load(source, preprocessing.geometry.size, pretrained=False)
    backbone.preprocessing = preprocessing
    classifier = ImageClassifier(backbone, about["layer"], *tensors["head.weight"].shape)
    classifier.classes, classifier.pixel_range = about["classes"], about["pixel_range"]
    shapes = {name: tensor.shape for name, tensor in classifier.state_dict().items()}
    # The checkpoint's old classifier, which nothing uses, may have had other classes than the architecture's.
    classifier.load_state_dict({name: each for name, each in tensors.items() if shapes.get(name) == each.shape}, False)
    expected = torch.tensor(about["sample_logits"])
    try:
        with torch.no_grad():
            is_same = (classifier(sample_image(preprocessing))[0] - expected).norm() <= 0.01 * expected.norm()
    except RuntimeError:
        is_same = False
    if not is_same:
        raise ModelError(f"{source.name} is not the network that {path} was trained from")
    return classifier.requires_grad_(True)


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        data = Location.of(path).read()
        header = data[8 : 8 + int.from_bytes(data[:8], "little")]  # safetensors reads metadata from local files only
        about = json.loads(json.loads(header)["__metadata__"]["kiteray"])
        found, tensors = about["format"], safetensors.torch.load(data)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist") from None
    except (OSError, ValueError, LookupError, safetensors.SafetensorError):
        raise InputError(f"{path} is damaged, or was not saved by `kiteray verify`") from None
    require_format(path, found, CLASSIFIER_FORMAT)
    return about, tensors
