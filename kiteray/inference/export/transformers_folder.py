"""Exporting a folder that transformers loads with `from_pretrained`."""

import copy
import re
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor

from kiteray.data.images.preprocessing import Preprocessing
from kiteray.inference.export.trained import NoPlainForm, TrainedModel, Written, copy_weights
from kiteray.models.backbone import last_linear
from kiteray.models.loaders.hf_families import CLS_TOKEN_FAMILIES

PROBLEM_TYPES = {
    "classes": "single_label_classification",
    "multi-label": "multi_label_classification",
    "regression": "regression",
}
POSITIONS = re.compile(r"position_embeddings?(\.weight)?$")


def write(model: TrainedModel, folder: Path) -> Written:
    trained: Any = model.backbone.net
    config, state = copy.deepcopy(trained.config), trained.state_dict()
    config.id2label = dict(enumerate(model.classes))
    config.label2id = {name: number for number, name in enumerate(model.classes)}
    config.problem_type, config.name_or_path = PROBLEM_TYPES[model.winner.task.name], ""
    if model.layer:
        _cut(config, model)
    _resize_positions(trained, config, state, model.backbone.preprocessing.geometry.size)
    _processor(model.backbone.preprocessing).save_pretrained(folder)
    if (classifier := _classifier(model, config, state)) is not None:
        classifier.save_pretrained(folder)
        return Written("transformers", "with_transformers")
    if config.model_type in CLS_TOKEN_FAMILIES or type(config) not in transformers.MODEL_MAPPING:
        raise NoPlainForm(f"transformers has no classifier for {config.model_type} that reads the trained features")
    body = transformers.AutoModel.from_config(config, dtype=torch.float32)
    copy_weights(state, body)
    body.save_pretrained(folder)
    save_file({"weight": model.weight, "bias": model.bias}, folder / "head.safetensors")
    note = f"transformers has no such classifier for {config.model_type}, so load.py applies head.safetensors itself."
    return Written("transformers", "with_transformers_and_head", (note,))


@torch.no_grad()
def _classifier(model: TrainedModel, config: Any, state: dict[str, Tensor]) -> Any:
    """Build the family's own classifier, or return None if there is none that pools as the model was trained to."""
    if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        return None
    was_classifier = type(model.backbone.net).__name__.endswith("ForImageClassification")
    net = transformers.AutoModelForImageClassification.from_config(config, dtype=torch.float32).eval()
    copy_weights(state, net if was_classifier else net.base_model)
    model.set_head(net.get_submodule(last_linear(net) or ""))
    image = model.backbone.dummy_input()
    expected = torch.nn.functional.linear(model.backbone.features(image), model.weight, model.bias)
    return net if was_classifier or torch.allclose(net(image).logits, expected, atol=1e-3) else None


def _cut(config: Any, model: TrainedModel) -> None:
    """Shorten a ResNet's configuration, so that it ends at the cut."""
    stage = re.search(r"encoder\.stages\.(\d+)$", model.layer or "")
    if config.model_type != "resnet" or not stage:
        raise model.no_cut("transformers")
    stages = int(stage[1]) + 1
    config.depths, config.hidden_sizes = config.depths[:stages], config.hidden_sizes[:stages]
    config.stage_names = config.stage_names[: stages + 1]
    config.set_output_features_output_indices(None, None)


@torch.no_grad()
def _resize_positions(trained: Any, config: Any, state: dict[str, Tensor], size: int) -> None:
    """Store position embeddings for the size in use, where transformers would interpolate them only when asked."""
    vision = getattr(config, "vision_config", config)
    for key in filter(POSITIONS.search, list(state)):
        owner = trained.get_submodule(POSITIONS.sub("", key).rstrip("."))
        if hasattr(owner, "interpolate_pos_encoding") and vision.image_size != size:
            *batch, positions, width = state[key].shape
            positions += (size // vision.patch_size) ** 2 - (vision.image_size // vision.patch_size) ** 2
            resized = owner.interpolate_pos_encoding(torch.zeros(1, positions, width), size, size)
            state[key], vision.image_size = resized.reshape(*batch, positions, width), size


def _processor(preprocessing: Preprocessing) -> Any:
    geometry = preprocessing.geometry
    settings = {
        "size": dict.fromkeys(["height", "width"] if geometry.mode == "squash" else ["shortest_edge"], geometry.resize),
        "resample": Image.Resampling[geometry.interpolation.upper()],
        "do_center_crop": True,
        "crop_size": {"height": geometry.size, "width": geometry.size},
    }
    if preprocessing.bgr:  # only this processor reorders the channels, and it does not normalise them
        return transformers.MobileViTImageProcessor(**settings, do_flip_channel_order=True)
    return transformers.BitImageProcessor(**settings, image_mean=preprocessing.mean, image_std=preprocessing.std)
