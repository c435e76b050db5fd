"""PEFT adapters and other transformers folders, against the model that they stand for."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from kiteray import ModelError
from kiteray.models.catalogue.names import parse_name
from kiteray.models.describe import describe, open_network
from kiteray.models.info import InputConfig, Network
from kiteray.models.loaders import load
from samples import TRANSFORMER, as_if_trained, make_hf_folder


def adapter(folder, base, tensors, **config):
    folder.mkdir(exist_ok=True)
    about = {"peft_type": "LORA", "base_model_name_or_path": str(base), "r": 4, "lora_alpha": 6}
    (folder / "adapter_config.json").write_text(json.dumps(about | config))
    save_file({f"base_model.model.{key}": each for key, each in tensors.items()}, folder / "adapter_model.safetensors")
    return parse_name(f"hf:{folder}")


def factors(layer):
    return {f"{layer}.lora_A.weight": torch.randn(4, 32), f"{layer}.lora_B.weight": torch.randn(32, 4)}


@pytest.mark.parametrize(
    ("config", "scale"), [({}, 1.5), ({"use_rslora": True}, 3), ({"alpha_pattern": {"value": 2}}, 0.5)]
)
@torch.no_grad()
def test_a_lora_adapter_is_merged_into_its_base(tmp_path, config, scale):
    base = make_hf_folder(tmp_path / "base", "vit", classifier=True)
    tensors = load_file(base / "model.safetensors")
    layer = next(key for key in tensors if key.endswith("value.weight")).removesuffix(".weight")
    own = factors(layer)
    down, up = own.values()
    whole = {"vit.layernorm.weight": torch.rand(32), "classifier.weight": torch.rand(7, 32)}
    merged = load(adapter(tmp_path / "adapter", base, own | whole, **config))
    tensors |= {f"{layer}.weight": tensors[f"{layer}.weight"] + scale * up @ down}
    save_file(tensors | {"vit.layernorm.weight": whole["vit.layernorm.weight"]}, base / "model.safetensors")
    image = merged.dummy_input()
    expected = transformers.AutoModel.from_pretrained(base)(image).last_hidden_state[:, 0]
    torch.testing.assert_close(merged.features(image), expected, atol=1e-4, rtol=1e-4)
    assert "merged into" in merged.notes[0] and not merged.classifier_loaded


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"peft_type": "IA3"}, "IA3"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"base_model_name_or_path": None}, "names no base"),
        ({"base_model_name_or_path": "/absent/base"}, "not here"),
        ({}, "does not fit"),
    ],
)
def test_other_adapters_are_refused_with_the_way_to_merge_them(tmp_path, tiny_vit, config, message):
    with pytest.raises(ModelError, match=f"{message}.*merge_and_unload"):
        load(adapter(tmp_path, tiny_vit.removeprefix("hf:"), factors("encoder.layer.9.query"), **config))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 3, "out_features": None, "out_indices": None}, "another architecture"),
        ({"model_type": "dinov2"}, "another architecture.*register_tokens"),
        ({"num_register_tokens": 2}, "do not cover.*register_tokens"),
    ],
)
def test_weights_that_a_config_does_not_describe_are_refused(tmp_path, changes, message):
    transformers.Dinov2WithRegistersModel(transformers.Dinov2WithRegistersConfig(**TRANSFORMER)).save_pretrained(
        tmp_path
    )
    transformers.ViTImageProcessor(size={"height": 96, "width": 96}).save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(ModelError, match=message):
        load(parse_name(f"hf:{tmp_path}"))


def test_the_layers_of_a_vit_without_a_pooler_are_its_blocks(tmp_path):
    as_if_trained(transformers.ViTModel(transformers.ViTConfig(**TRANSFORMER), False)).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 96, "width": 96}).save_pretrained(tmp_path)
    source = parse_name(f"hf:{tmp_path}")
    info = describe(source, InputConfig(precision="fp32"), "cpu")
    found = open_network(source, Network(info), "cpu")(torch.zeros(1, 96, 96, 3).byte().numpy(), list(info.layers))
    assert [rows.shape for rows in found.values()] == [(1, 32)] * 4


@torch.no_grad()
def test_a_beit_without_its_poolers_norm_gives_its_class_token(tmp_path):
    model = as_if_trained(transformers.BeitForMaskedImageModeling(transformers.BeitConfig(**TRANSFORMER)))
    model.save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 96, "width": 96}).save_pretrained(tmp_path)
    backbone = load(parse_name(f"hf:{tmp_path}"), 64)
    image = backbone.dummy_input()
    torch.testing.assert_close(backbone.features(image), model.beit(image).last_hidden_state[:, 0])
