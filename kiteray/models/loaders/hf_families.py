"""Where each family of transformers models keeps its pooled features."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from timm.models import FeatureListNet
from torch import Tensor, nn
from transformers import BackboneMixin

from kiteray.data.images.preprocessing import Preprocessing
from kiteray.errors import ModelError
from kiteray.models.backbone import Backbone, last_linear, run_to_head
from kiteray.models.catalogue.pretraining import source_images_in
from kiteray.models.pooling import pooled

# Their classifiers read the CLS token; the pooler that AutoModel adds is on no path that is fine-tuned.
CLS_TOKEN_FAMILIES = ("vit", "deit", "vit_mae", "vit_msn")
SOURCE_IMAGES = {"dinov2": 142_000_000, "dinov2_with_registers": 142_000_000, "detr": 118_287}
WHOLE_TASKS = {"ForObjectDetection": "detection", "ForSemanticSegmentation": "segmentation"}
NOT_ARCHITECTURE = {"_name_or_path", "architectures", "id2label", "label2id", "transformers_version", "problem_type"}


def is_classifier(config: Any) -> bool:
    return any(name.endswith("ForImageClassification") for name in config.architectures or ())


def backbone_of(model: Any, preprocessing: Preprocessing, has_pooler: bool = True) -> Backbone:
    """Wrap a transformers model, with the function that gets its family's features."""
    config = model.eval().config
    classifies = type(model).__name__.endswith("ForImageClassification")
    architecture = {key: value for key, value in config.to_dict().items() if key not in NOT_ARCHITECTURE}
    source_images = SOURCE_IMAGES.get(config.model_type)
    if classifies and config.id2label.get(0, "").startswith("tench"):
        source_images = source_images or source_images_in("in1k" if config.num_labels == 1000 else "in21k")

    def backbone(net: nn.Module, run: Any) -> Backbone:
        return Backbone(net, run, preprocessing, ["hf", classifies, repr(architecture)], [], source_images)

    if config.model_type == "detr":
        return backbone(model.base_model.backbone.model, _run_feature_maps)
    if type(model).__name__.endswith(tuple(WHOLE_TASKS)):
        parts = (each for each in model.modules() if isinstance(each, BackboneMixin | FeatureListNet))
        if (inner := next(parts, None)) is not None:
            return replace(backbone(inner, _run_feature_maps), blueprint={"options": {"backbone": True}})
    # DINOv3 calls its stack of blocks `model`, which transformers then takes for the base model.
    towers = [model] if classifies else [getattr(model, "vision_model", model.base_model), model]
    net = next((each for each in towers if "pixel_values" in inspect.signature(each.forward).parameters), None)
    if net is None:
        raise ModelError(f"it is a {config.model_type} model, which takes no images")
    if classifies:
        return backbone(net, run_to_head(last_linear(net) or "classifier", call))
    if config.model_type == "vit_mae":
        config.mask_ratio = 0.0  # it drops patches even in eval mode
    has_cls_token = any(name.endswith(("cls_token", "class_embedding")) for name, _ in net.named_parameters())
    pooler = getattr(net, "pooler", None)
    pooler_missing = isinstance(pooler, nn.Module) and any(tensor.isnan().any() for tensor in pooler.parameters())
    pooler_missing = pooler_missing or not has_pooler
    use_pooler = config.model_type not in CLS_TOKEN_FAMILIES and not pooler_missing

    def run(net: nn.Module, pixels: Tensor) -> tuple[Tensor, None]:
        output = call(net, pixels)
        if use_pooler and output.get("pooler_output") is not None:
            return output.pooler_output.flatten(1), None
        tokens = output.last_hidden_state
        return tokens[:, 0] if has_cls_token else pooled(tokens, pixels.shape[0]), None

    # A saved winner is built without the checkpoint, and must leave out the same pooler.
    return replace(backbone(net, run), blueprint={"options": {"pooler": False}} if pooler_missing else {})


def call(net: Any, pixels: Tensor) -> Any:
    options: dict[str, Any] = {}
    config = getattr(net.config, "vision_config", net.config)
    if getattr(config, "image_size", None) != pixels.shape[-1] and _takes(net, "interpolate_pos_encoding"):
        options["interpolate_pos_encoding"] = True
    if config.model_type == "vit_mae":  # keep the patches in their order
        patches = (pixels.shape[-1] // config.patch_size) ** 2
        options["noise"] = torch.arange(patches, device=pixels.device).expand(pixels.shape[0], -1)
    return net(pixel_values=pixels, **options)


def _takes(net: Any, option: str) -> bool:
    return any(
        option in inspect.signature(part.forward).parameters for part in (net, getattr(net, "vision_model", net))
    )


def _run_feature_maps(net: nn.Module, pixels: Tensor) -> tuple[Tensor, Callable[[], Tensor] | None]:
    maps = net(pixels)
    return pooled(getattr(maps, "feature_maps", maps)[-1], pixels.shape[0]), None
