"""`torchvision:architecture.WEIGHTS` and `torchvision:architecture@weights`."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import torch
from huggingface_hub.constants import HF_HUB_OFFLINE
from torchvision import models
from torchvision.models.vision_transformer import interpolate_embeddings

from kiteray.data.images.preprocessing import Geometry, Preprocessing
from kiteray.errors import ModelError, did_you_mean
from kiteray.models.backbone import Backbone, last_linear, run_to_head
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.catalogue.pretraining import source_images_in
from kiteray.models.checkpoints.hub import OFFLINE, TIMEOUT_SECONDS, Download
from kiteray.models.checkpoints.reader import as_trained, describe_args, read_checkpoint, require_file
from kiteray.models.checkpoints.weights import SkipRandomInit, fill, require_coverage

# What torchvision's builders set when they load these two's weights.
INCEPTION_OPTIONS = {"transform_input": True, "aux_logits": False, "init_weights": False}
HASH_IN_NAME = re.compile(r"-([a-f0-9]*)\.")


def pending_download(source: ModelSource) -> Download | None:
    weights = _weights(source)[1]
    if source.path:
        require_file(source.path)
    if source.path or _cached(weights).exists():
        return None
    unreachable = ModelError(OFFLINE.format(host="download.pytorch.org"))
    if HF_HUB_OFFLINE:
        raise unreachable
    try:
        with urlopen(Request(weights.url, method="HEAD"), timeout=TIMEOUT_SECONDS) as response:
            return Download(int(response.headers.get("Content-Length", 0)), partial(_fetch, source, weights))
    except OSError as error:
        raise unreachable from error


def licence(source: ModelSource) -> str | None:
    if source.path:
        return None
    return "cc-by-nc-4.0" if "SWAG" in _weights(source)[1].name else "bsd-3-clause"


def load(source: ModelSource, size: int | None, pretrained: bool) -> Backbone:
    architecture, weights = _weights(source)
    preset = weights.transforms()
    geometry = Geometry(preset.crop_size[0], preset.resize_size[0], "center", preset.interpolation.value)
    preprocessing = Preprocessing(geometry, tuple(preset.mean), tuple(preset.std))
    if not pretrained:
        return _build(architecture, preprocessing.at(size))
    file = require_file(source.path) if source.path else _fetch(source, weights)
    checkpoint = read_checkpoint(file)
    preprocessing, changes = as_trained(preprocessing, checkpoint.args)
    backbone = _build(architecture, preprocessing)
    missing, notes = fill(backbone.net, checkpoint.tensors, [_head(backbone.net)], source.part)
    backbone.files = [file]
    if source.path:
        backbone.notes = notes + describe_args(changes, file)
    elif "SWAG" not in weights.name:
        backbone.source_images = source_images_in(weights.name)
    if (pooling := checkpoint.args.get("gp")) not in (None, "", "avg", "token"):
        raise ModelError(f"timm trained it with {pooling} pooling, which torchvision lacks; name it with timm:")
    return require_coverage(backbone, missing).at(size)


def options_for(architecture: str, size: int) -> dict[str, Any]:
    """Give the arguments with which `get_model` builds a network that fits its released weights, for an input size."""
    if architecture in ("googlenet", "inception_v3"):
        return INCEPTION_OPTIONS
    return {"image_size": size} if architecture.startswith("vit_") else {}


def _build(architecture: str, preprocessing: Preprocessing) -> Backbone:
    options = options_for(architecture, preprocessing.geometry.size)
    is_vit = "image_size" in options
    with SkipRandomInit():
        net = models.get_model(architecture, **options)

    def resized(old: Backbone, size: int) -> Backbone:
        new = _build(architecture, old.preprocessing.at(size)).net
        fill(new, interpolate_embeddings(size, old.net.patch_size, old.net.state_dict()), [_head(new)])
        return replace(old, net=new)

    run = run_to_head(_head(net), lambda net, pixels: net(pixels))
    return Backbone(net, run, preprocessing, ["torchvision", architecture], resized=resized if is_vit else None)


def _head(net: Any) -> str:
    return last_linear(net) or "classifier"  # SqueezeNet has no linear layer


def _weights(source: ModelSource) -> tuple[str, Any]:
    architecture, _, tag = source.reference.partition(".")
    known = models.list_models(models)
    if architecture not in known:
        raise ModelError(f"torchvision has no model {architecture!r}{did_you_mean(architecture, known)}")
    choices = models.get_model_weights(architecture).__members__
    if (tag.upper() or "DEFAULT") not in choices:
        raise ModelError(f"{architecture} has no weights {tag!r}{did_you_mean(tag.upper(), choices, 0)}")
    return architecture, choices[tag.upper() or "DEFAULT"]


def _cached(weights: Any) -> Path:
    return Path(torch.hub.get_dir(), "checkpoints", weights.url.rpartition("/")[2])


def _fetch(source: ModelSource, weights: Any) -> Path:
    path = _cached(weights)
    if pending_download(source) is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        expected_hash = HASH_IN_NAME.search(path.name)
        torch.hub.download_url_to_file(weights.url, str(path), expected_hash and expected_hash[1], progress=False)
    return path
