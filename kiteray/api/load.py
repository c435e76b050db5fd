"""Loading a ranked model to train it yourself, or the winner that `select` or `verify` saved."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from kiteray.errors import unknown
from kiteray.inference.predictor import Predictor, load_predictor
from kiteray.models.backbone import run_to_cut
from kiteray.models.catalogue.zoos import choose_one
from kiteray.models.info import note_on
from kiteray.models.loaders import load
from kiteray.progress import LogObserver
from kiteray.settings import PixelRange, TargetSettings
from kiteray.tasks import CLASSIFICATION
from kiteray.tasks.head import untrained_head


def load_model(
    model: Any,
    classes: int | Sequence[str],
    *,
    layer: str | None = None,
    resolution: int | None = None,
    squash: bool = True,
    pixel_range: PixelRange = None,
    background: str | None = None,
) -> Predictor:
    """Load a pretrained network as `rank` saw it, with an untrained head, to train it yourself.

    Args:
        model: A model's name, or an `nn.Module`.
        classes: The number of classes, or their names.
        layer: The module after which to cut the network, such as `Ranking.best_layer`.
        resolution: The input size in pixels. The default is the model's own.
        squash: Whether `preprocess` squashes the whole picture to a square. False gives the checkpoint's centre crop.
        pixel_range: The black and the white value of 16-bit or float images.
        background: The colour on which transparent images are laid, as in `inspect`. The default is white.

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
    rendering = TargetSettings.of({"pixel_range": pixel_range, "background": background}).rendering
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
        run = run_to_cut(layer, backbone.run) if layer else backbone.run
        width = run(backbone.net, backbone.dummy_input())[0].shape[1]
    head: Any = untrained_head(CLASSIFICATION, [width], len(names), backbone.preprocessing.geometry.size)
    head.reset_parameters()
    classifier = Predictor(backbone, head, layer)
    classifier.classes, classifier.rendering = names, rendering
    return classifier.requires_grad_(True)


def load_classifier(path: str | os.PathLike[str], model: Any = None) -> Predictor:
    """Load the winner that `select` or `verify` saved.

    Args:
        path: The `.safetensors` file.
        model: The factory's name or the module that the winner was trained from, if it came from one. A file never
            names code to run.

    Returns:
        An `nn.Module` in eval mode, with `classes`, `preprocess(images)`, `predict(images)` and, for classes and
        tags, `predict_proba(images)`. A winner for masks or boxes [predicts those](masks-and-boxes.md#predicting).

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
    return load_predictor(path, model)
