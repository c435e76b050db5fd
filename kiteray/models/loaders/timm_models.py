"""`timm:architecture.tag` and `timm:architecture@weights`."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import timm
from torch import Tensor

from kiteray.data.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Geometry, Preprocessing
from kiteray.errors import ModelError, did_you_mean
from kiteray.models import hub
from kiteray.models.backbone import Backbone, source_images_in
from kiteray.models.names import ModelSource
from kiteray.models.weights import SkipRandomInit, fill, poison, read_tensors, require_coverage, require_file


def download_bytes(source: ModelSource) -> int | None:
    config = _config(source)
    if source.path:
        require_file(source.path)
        return None
    return hub.download_bytes(*_hub_files(config))


def licence(source: ModelSource) -> str | None:
    return None if source.path else _config(source).get("license")


def load(source: ModelSource, size: int | None, pretrained: bool) -> Backbone:
    config = _config(source)
    if not pretrained:
        return build(source.reference, size, config, None)
    if source.path:
        return _load_own(source.reference, size, config, require_file(source.path))
    file = hub.fetch(*_hub_files(config))
    backbone = build(source.reference, size, config, timm.models.load_state_dict(str(file), weights_only=True))
    backbone.files = [file, hub.revision_file(file)]
    backbone.source_images = source_images_in(config.get("tag", ""))
    return backbone


def build(
    name: str, size: int | None, config: Mapping[str, Any], state: Mapping[str, Tensor] | None, **options: Any
) -> Backbone:
    """Build a timm model. timm adapts `state` to the size, and insists that all of it fits."""
    preprocessing = preprocessing_of(config).at(size)
    if config.get("fixed_input_size") and preprocessing.geometry.size != config["input_size"][1]:
        options["img_size"] = preprocessing.geometry.size
    overlay = {**config, "state_dict": state, "source": "", "custom_load": False}
    with SkipRandomInit():
        net = timm.create_model(name, pretrained=state is not None, pretrained_cfg=overlay, **options)
    net.pretrained_cfg = net.default_cfg = dict(config)  # without a second copy of the weights
    architecture = ["timm", name.partition(".")[0], str(getattr(net, "global_pool", "")), options]
    return Backbone(net, run, preprocessing, architecture)


def run(net: Any, pixels: Tensor) -> tuple[Tensor, Callable[[], Tensor] | None]:
    unpooled = net.forward_features(pixels)
    features = net.forward_head(unpooled, pre_logits=True)
    # The head of a CLIP tower is a projection, and has no classes.
    classifies = net.num_classes and ("clip" not in str(net.pretrained_cfg) or "ft_in" in str(net.pretrained_cfg))
    return features.flatten(1), (lambda: net.forward_head(unpooled)) if classifies else None


def preprocessing_of(config: Mapping[str, Any]) -> Preprocessing:
    channels, height, width = config.get("input_size", (3, 224, 224))
    if channels != 3 or height != width:
        raise ModelError(f"it takes {channels} × {height} × {width}, and only square RGB input is supported")
    mean, std = tuple(config.get("mean", IMAGENET_MEAN)), tuple(config.get("std", IMAGENET_STD))
    mode = config.get("crop_mode", "center")
    border: Any = tuple(round(255 * value) if mode == "border" else 0 for value in mean)
    resize = math.floor(height / config.get("crop_pct", 0.875))
    return Preprocessing(Geometry(height, resize, mode, config.get("interpolation", "bicubic"), fill=border), mean, std)


def _load_own(name: str, size: int | None, config: dict[str, Any], file: Path) -> Backbone:
    tensors, native = read_tensors(file), build(name, None, config, None)
    trained_size = _size_trained_at(native.net, tensors)
    native = build(name, trained_size, config, None) if trained_size else native
    named = config.get("classifier", ())
    heads = [named] if isinstance(named, str) else named  # a distilled model has two
    missing = fill(native.net, tensors, heads)
    poison(native.net, missing)
    net: Any = native.net
    if heads and net.num_classes:
        net.num_classes = getattr(net.get_submodule(heads[0]), "out_features", net.num_classes)
    backbone = native
    if config.get("fixed_input_size") and size not in (None, native.preprocessing.geometry.size):
        backbone = build(name, size, config | {"num_classes": net.num_classes, "label_offset": 0}, net.state_dict())
    backbone.preprocessing, backbone.files = backbone.preprocessing.at(size), [file]
    return require_coverage(backbone, missing)


def _size_trained_at(net: Any, tensors: Mapping[str, Tensor]) -> int | None:
    """Find a vision transformer's input size, if its position embeddings were saved for another than its own."""
    own = getattr(net, "pos_embed", None)
    saved = next((tensor for key, tensor in tensors.items() if key.rpartition(".")[2] == "pos_embed"), None)
    if not isinstance(own, Tensor) or saved is None or saved.ndim != 3 or saved.shape[1] == own.shape[1]:
        return None
    patches = net.patch_embed.num_patches + saved.shape[1] - own.shape[1]
    return math.isqrt(max(1, patches)) * net.patch_embed.patch_size[0]


def _config(source: ModelSource) -> dict[str, Any]:
    architecture, _, tag = source.reference.partition(".")
    tagged = timm.list_pretrained() if tag or not timm.is_model(architecture) else []
    if not timm.is_model(architecture) or (tag and not timm.is_model_pretrained(source.reference)):
        siblings = [name for name in tagged if name.startswith(f"{architecture}.")]
        known = siblings or (tagged if tag else timm.list_models())
        hint = did_you_mean(source.reference, known, 0 if siblings else 0.6)
        raise ModelError(f"timm has no model {source.reference!r}{hint}")
    return timm.get_pretrained_cfg(source.reference).to_dict()


def _hub_files(config: Mapping[str, Any]) -> tuple[str, list[str]]:
    if not config.get("hf_hub_id"):
        raise ModelError("timm has no weights for it on the Hugging Face Hub; give your own after an @")
    name = config.get("hf_hub_filename") or "pytorch_model.bin"
    safe = name.replace("pytorch_model.bin", "model.safetensors")
    return config["hf_hub_id"], list(dict.fromkeys([safe, name]))
