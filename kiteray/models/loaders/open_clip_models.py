"""`open_clip:owner/name`, `open_clip:architecture.tag` and `open_clip:./folder`: the image tower of a CLIP model."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import timm
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from kiteray.data.images.preprocessing import Geometry, Preprocessing
from kiteray.errors import ModelError, did_you_mean
from kiteray.models.backbone import Backbone
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.catalogue.pretraining import source_images_in
from kiteray.models.checkpoints import repositories
from kiteray.models.checkpoints.hub import Download
from kiteray.models.checkpoints.reader import read_checkpoint, require_file, side_of
from kiteray.models.checkpoints.weights import SkipRandomInit, fill, require_coverage
from kiteray.models.loaders.timm_models import architecture_options

CONFIG = ["open_clip_config.json"]
WEIGHTS = ["open_clip_model.safetensors", "open_clip_pytorch_model.bin", "model.safetensors", "pytorch_model.bin"]
RESIZE_MODES: dict[str, Any] = {"shortest": "center", "squash": "squash", "longest": "border"}
# The text tower is never run, and a real one may need a download of its own.
LEAST_TEXT = {"context_length": 2, "vocab_size": 2, "width": 2, "heads": 1, "layers": 1}
RESNET_STRIDE = 32


class Origin(NamedTuple):
    """The repository or folder that holds a model, and the names that its weights may have there."""

    repository: ModelSource
    weights: list[str]


def pending_download(source: ModelSource) -> Download | None:
    _library()
    if _is_built_in(source):
        _built_in(source)
    if _has_own_weights(source):
        require_file(source.path or "")
        return None
    return repositories.pending_download(*_origin(source))


def licence(source: ModelSource) -> str | None:
    try:
        return None if _has_own_weights(source) else repositories.licence(_origin(source).repository)
    except ModelError:
        return None


def load(source: ModelSource, size: int | None, pretrained: bool) -> Backbone:
    _library()
    files = []
    if source.options:
        config = source.options
    elif _is_built_in(source):
        config = _built_in(source)
    else:
        repository = replace(source, path=None) if _has_own_weights(source) else source
        file = repositories.file(repository, CONFIG)
        config, files = repositories.read_json(file), repositories.files_beside(repository, file)
    backbone = _build(config)
    missing: list[str] = []
    if pretrained:
        file = require_file(source.path or "") if _has_own_weights(source) else repositories.file(*_origin(source))
        missing, notes = fill(backbone.net, read_checkpoint(file).tensors, [], source.part)
        backbone.files = [*files, file]
        if _has_own_weights(source):
            backbone.notes = notes
        elif not source.path:
            backbone.source_images = source_images_in(source.reference)
    _drop_projection(backbone.net)
    return require_coverage(backbone, missing).at(size)


def _build(config: dict[str, Any]) -> Backbone:
    open_clip, model = _library(), config.get("model_cfg", config)
    if not isinstance(model.get("vision_cfg"), dict) or "embed_dim" not in model:
        raise ModelError("its open_clip configuration has no image tower")
    vision = dict(model["vision_cfg"])
    if trunk := vision.get("timm_model_name"):
        if ":" in trunk or not timm.is_model(trunk):
            raise ModelError(f"its image tower is {trunk!r}, which timm does not have")
        vision["timm_model_pretrained"] = False
        if "timm_model_kwargs" in vision:
            vision["timm_model_kwargs"] = architecture_options(vision["timm_model_kwargs"])
    shape = {"embed_dim": model["embed_dim"], "vision_cfg": vision, "quick_gelu": bool(model.get("quick_gelu"))}
    try:
        with SkipRandomInit():
            net = open_clip.CLIP(**shape, text_cfg=LEAST_TEXT).visual
    except TypeError as error:
        raise ModelError(f"this version of open_clip cannot build it ({error}); upgrade open_clip_torch") from error
    own = {key: value for key, value in (config.get("preprocess_cfg") or {}).items() if value is not None}
    side = side_of(net.image_size) or 224
    mode, interpolation = RESIZE_MODES[own.get("resize_mode", "shortest")], own.get("interpolation", "bicubic")
    border: Any = (own.get("fill_color", 0),) * 3
    geometry = Geometry(side, side, mode, "bilinear" if interpolation == "bilinear" else "bicubic", fill=border)
    mean, std = own.get("mean", open_clip.OPENAI_DATASET_MEAN), own.get("std", open_clip.OPENAI_DATASET_STD)
    return Backbone(
        net,
        _run,
        Preprocessing(geometry, tuple(mean), tuple(std)),
        ["open_clip", shape],
        blueprint={"options": {"model_cfg": shape}},
        resized=_resized,
    )


def _run(net: nn.Module, pixels: Tensor) -> tuple[Tensor, None]:
    output = net(pixels)
    return output["pooled"] if isinstance(output, dict) else output[0] if isinstance(output, tuple) else output, None


def _drop_projection(net: Any) -> None:
    """Remove the projection into the space shared with text, as the other loaders of CLIP models do."""
    if hasattr(net, "attnpool"):
        net.attnpool.c_proj = nn.Identity()
    elif not hasattr(net, "trunk"):
        net.proj = None
    elif net.trunk.num_classes:  # the trunk's classifier serves as the projection
        net.trunk.reset_classifier(0)
    else:
        net.head = nn.Sequential(*(module for name, module in net.head.named_children() if name == "pool"))


def _resized(backbone: Backbone, size: int) -> Backbone:
    net: Any = backbone.net
    if hasattr(net, "trunk"):
        if hasattr(net.trunk, "set_input_size"):
            net.trunk.set_input_size(img_size=(size, size))
    else:
        owner, stride = (net.attnpool, RESNET_STRIDE) if hasattr(net, "attnpool") else (net, net.patch_size[0])
        net.image_size, net.grid_size = (size, size), (size // stride,) * 2
        positions = resample_abs_pos_embed(owner.positional_embedding[None], list(net.grid_size))
        owner.positional_embedding = nn.Parameter(positions[0])
    return backbone


def _is_folder(source: ModelSource) -> bool:
    return bool(source.path) and "@" not in source.name.removesuffix(source.reference)


def _has_own_weights(source: ModelSource) -> bool:
    return bool(source.path) and not _is_folder(source)


def _is_built_in(source: ModelSource) -> bool:
    return not _is_folder(source) and "/" not in source.reference


def _built_in(source: ModelSource) -> dict[str, Any]:
    """Give the configuration of an architecture that open_clip lists, with the preprocessing of its tag."""
    open_clip = _library()
    architecture, _, tag = source.reference.replace(":", ".").partition(".")
    if architecture not in (known := open_clip.list_models()):
        raise ModelError(f"open_clip has no model {architecture!r}{did_you_mean(architecture, known)}")
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    release = open_clip.get_pretrained_cfg(architecture, tag or next(iter(tags), ""))
    if tag and not release:
        raise ModelError(f"{architecture} has no weights {tag!r}{did_you_mean(tag, tags, 0)}")
    model = open_clip.get_model_config(architecture)
    if tag and release.get("quick_gelu"):  # open_clip itself only warns, and then runs the wrong activation
        model["quick_gelu"] = True
    return {"model_cfg": model, "preprocess_cfg": release, "tags": tags, "tag": tag}


def _origin(source: ModelSource) -> Origin:
    if not _is_built_in(source):
        folder = Path(source.path) if source.path else None
        others = [file.name for kind in ("safetensors", "bin") for file in folder.glob(f"*.{kind}")] if folder else []
        return Origin(source, WEIGHTS + others * (len(others) == 1))
    config = _built_in(source)
    if not config["tag"]:
        example = f", as in {source.name}.{config['tags'][0]}," if config["tags"] else ""
        raise ModelError(f"name its weights{example} or give your own after an @")
    repository, _, name = config["preprocess_cfg"].get("hf_hub", "").rpartition("/")
    if not repository:
        raise ModelError("open_clip has no weights for it on the Hugging Face Hub; give your own after an @")
    names = [str(Path(name).with_suffix(".safetensors")), name] if name else WEIGHTS[:2]
    return Origin(replace(source, reference=repository), names)


def _library() -> Any:
    try:
        import open_clip
    except ImportError as error:
        raise ModelError("it needs open_clip; install that with: pip install 'kiteray[open-clip]'") from error
    return open_clip
