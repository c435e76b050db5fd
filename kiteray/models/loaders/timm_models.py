"""`timm:architecture.tag` and `timm:architecture@weights`."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
from torch import Tensor

from kiteray.data.images.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Geometry, Preprocessing
from kiteray.errors import ModelError, did_you_mean
from kiteray.models.backbone import Backbone
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.catalogue.pretraining import source_images_in
from kiteray.models.checkpoints import hub
from kiteray.models.checkpoints.hub import Download
from kiteray.models.checkpoints.network_copies import choose_part, under
from kiteray.models.checkpoints.reader import as_trained, describe_args, read_checkpoint, require_file
from kiteray.models.checkpoints.weights import SkipRandomInit, fill, require_coverage

NOT_ARCHITECTURE = {"features_only", "out_indices", "feature_cls"}


def pending_download(source: ModelSource) -> Download | None:
    config = _config(source)
    if source.path:
        require_file(source.path)
        return None
    return hub.pending_download(*_hub_files(config))


def licence(source: ModelSource) -> str | None:
    return None if source.path else _config(source).get("license")


def load(source: ModelSource, size: int | None, pretrained: bool) -> Backbone:
    config = _config(source)
    if not pretrained:
        return build(source.reference, size, config, None, **architecture_options(source.options))
    if source.path:
        return _load_own(source, size, config, require_file(source.path))
    file = hub.fetch(*_hub_files(config))
    backbone = build(source.reference, size, config, timm.models.load_state_dict(str(file), weights_only=True))
    backbone.files = [file, hub.revision_file(file)]
    backbone.source_images = source_images_in(config.get("tag", ""))
    return backbone


def build(
    name: str, size: int | None, config: Mapping[str, Any], state: Mapping[str, Tensor] | None, /, **options: Any
) -> Backbone:
    """Build a timm model. timm adapts `state` to the size, and insists that all of it fits."""
    preprocessing = preprocessing_of(config).at(size)
    is_fixed = config.get("fixed_input_size")
    if is_fixed and (preprocessing.geometry.size != config["input_size"][1] or "img_size" in options):
        options["img_size"] = preprocessing.geometry.size
    overlay = {**config, "state_dict": state, "source": "", "custom_load": False}
    with SkipRandomInit():
        net = timm.create_model(name, pretrained=state is not None, pretrained_cfg=overlay, **options)
    net.pretrained_cfg = net.default_cfg = dict(config)  # without a second copy of the weights
    architecture = ["timm", name.partition(".")[0], str(getattr(net, "global_pool", "")), options]

    def resized(old: Backbone, size: int) -> Backbone:
        head = {"num_classes": old.net.num_classes, "label_offset": 0}
        rest = {key: value for key, value in options.items() if key != "img_size" or size != config["input_size"][1]}
        new = build(name, size, {**config, **head}, old.net.state_dict(), **rest)
        return replace(old, net=new.net, architecture=new.architecture)

    return Backbone(net, run, preprocessing, architecture, resized=resized if is_fixed else None)


def architecture_options(options: Any) -> dict[str, Any]:
    """Keep the options from a file that shape the network, and drop those that would load or return other things."""
    if not isinstance(options, Mapping | None):
        raise ModelError(f"its options for timm are {options!r}, and not a dictionary")
    factories = (timm.create_model, timm.models.build_model_with_cfg)
    reserved = {name for factory in factories for name in inspect.signature(factory).parameters} | NOT_ARCHITECTURE
    return {key: value for key, value in (options or {}).items() if key not in reserved and "pretrained" not in key}


def from_checkpoint(
    name: str,
    size: int | None,
    config: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
    part: str | None,
    /,
    **options: Any,
) -> Backbone:
    """Build a timm model at the size that it was trained at, and fill it with whichever of `tensors` are its own."""
    named = config.get("classifier") or ()
    heads = [named] if isinstance(named, str) else named  # a distilled model has two
    backbone = build(name, size, config, None, **options)
    saved = under(tensors, choose_part(backbone.net, tensors, heads, part)[0].prefix)
    size = (implied_size := _size_trained_at(backbone.net, saved)) or size
    inferred = _pooling_trained_with(backbone.net, saved) if "global_pool" not in options else {}
    if inferred or size not in (None, backbone.preprocessing.geometry.size):
        backbone = build(name, size, config, None, **options | inferred)
    net: Any = backbone.net
    missing, backbone.notes = fill(net, tensors, heads, part)
    if heads and net.num_classes:
        net.num_classes = getattr(net.get_submodule(heads[0]), "out_features", net.num_classes)
    if implied_size:
        backbone.notes.append(f"its position embeddings were taken for a square input of {implied_size} px")
    if inferred:
        backbone.notes.append("it averages its patch tokens, since the weights have an fc_norm")
    backbone.blueprint = {"options": options | inferred} if options or inferred else {}
    return require_coverage(backbone, missing)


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


def _load_own(source: ModelSource, size: int | None, config: dict[str, Any], file: Path) -> Backbone:
    checkpoint, name, notes = read_checkpoint(file), source.reference, []
    args, architecture = checkpoint.args, name.partition(".")[0]
    trained_as = args["model"] if isinstance(args.get("model"), str) and timm.is_model(args["model"]) else name
    options = {}
    if trained_as.partition(".")[0] != architecture:
        notes.append(f"the checkpoint's args say that it was trained as {trained_as}")
    else:
        options = architecture_options(args.get("model_kwargs"))
        if name == architecture != trained_as and timm.is_model_pretrained(trained_as):  # a tag has its own mean
            config = timm.get_pretrained_cfg(trained_as).to_dict()
            notes.append(f"the checkpoint's args name the preprocessing of {trained_as}")
    if args.get("gp") and isinstance(args["gp"], str):
        options["global_pool"] = args["gp"]
    asked = {"img_size": options.get("img_size")} | {key: value for key, value in args.items() if value}
    preprocessing, changes = as_trained(preprocessing_of(config), asked)
    changes += [f"{key}={value}" for key, value in options.items()]
    trained_size = preprocessing.geometry.size
    backbone = from_checkpoint(name, trained_size, config, checkpoint.tensors, source.part, **options).at(size)
    backbone.preprocessing, backbone.files = preprocessing.at(backbone.preprocessing.geometry.size), [file]
    backbone.notes += notes + describe_args(changes, file)
    return backbone


def _size_trained_at(net: Any, tensors: Mapping[str, Tensor]) -> int | None:
    """Find a vision transformer's input size, if its position embeddings were saved for another than its own."""
    own = getattr(net, "pos_embed", None)
    saved = tensors.get("pos_embed", tensors.get("positional_embedding"))
    if not isinstance(own, Tensor) or saved is None or own.ndim != 3 or saved.ndim not in (2, 3):
        return None
    if saved.shape[-2] == own.shape[1]:
        return None
    patches = net.patch_embed.num_patches + saved.shape[-2] - own.shape[1]
    return math.isqrt(max(1, patches)) * net.patch_embed.patch_size[0]


def _pooling_trained_with(net: Any, tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """MAE's fine-tuning, among others, replaces a ViT's class token by the normalised mean of its patches."""
    is_averaged = "fc_norm.weight" in tensors and "norm.weight" not in tensors
    return {"global_pool": "avg"} if is_averaged and getattr(net, "global_pool", None) == "token" else {}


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
