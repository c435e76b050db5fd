"""Checkpoints as training frameworks save them: which tensors are taken, and what is said of that."""

import argparse
import collections
import functools
import json
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from kiteray import InputError, ModelError
from kiteray.models.catalogue.names import parse_name
from kiteray.models.checkpoints.reader import read_checkpoint
from kiteray.models.loaders import load
from samples import as_if_trained


@functools.cache
def network(seed, architecture="test_resnet", **options):
    torch.manual_seed(seed)
    return as_if_trained(timm.create_model(architecture, num_classes=3, **options))


def state(seed, prefix="", architecture="test_resnet", **options):
    return {prefix + key: tensor for key, tensor in network(seed, architecture, **options).state_dict().items()}


def loaded(tmp_path, content, architecture="test_resnet", part="", size=None, **saving):
    torch.save(content, tmp_path / "saved.pt", **saving)
    return load(parse_name(f"{architecture}@{tmp_path / 'saved.pt'}{part}"), size)


@torch.no_grad()
def assert_features_of(model, backbone):
    image = backbone.dummy_input()
    expected = model.forward_head(model.forward_features(image), pre_logits=True)
    torch.testing.assert_close(backbone.features(image), expected)


def averaged(steps):
    return {"model": state(0), "model_ema": state(1, "module.") | {"n_averaged": torch.tensor(steps)}}


# In each, network 1 is the right one, and network 0 is the one that the last name chooses.
TWO_COPIES = {
    "timm": (lambda: {"state_dict": state(0), "state_dict_ema": state(1)}, "state_dict_ema", "state_dict"),
    "torchvision": (lambda: averaged(40), "model_ema.module", "model"),
    "DeiT": (lambda: {"model": state(1), "model_ema": state(0)}, "model", "model_ema"),
    "mmengine, which swaps its average in": (
        lambda: {"state_dict": state(1, "backbone."), "ema_state_dict": state(0, "module.backbone.")},
        "state_dict.backbone",
        "ema_state_dict",
    ),
    "DINO": (
        lambda: {"student": state(0, "module.backbone."), "teacher": state(1, "backbone.")},
        "teacher.backbone",
        "student",
    ),
    "MoCo": (
        lambda: {"state_dict": state(0, "module.encoder_k.") | state(1, "module.encoder_q.")},
        "encoder_q",
        "encoder_k",
    ),
    "MoCo v3": (
        lambda: {"state_dict": state(1, "module.base_encoder.") | state(0, "module.momentum_encoder.")},
        "base_encoder",
        "momentum_encoder",
    ),
    "BYOL": (
        lambda: state(1, "net.") | state(1, "online_encoder.net.") | state(0, "target_encoder.net."),
        "net",
        "target_encoder",
    ),
    "Lightning, compiled": (
        lambda: {"state_dict": state(1, "model._orig_mod.") | state(0, "ema.module._orig_mod.")},
        "state_dict.model",
        "ema",
    ),
}


@pytest.mark.parametrize("trainer", TWO_COPIES)
def test_the_copy_that_its_trainer_evaluates_is_taken_unless_the_name_chooses(tmp_path, trainer):
    content, taken, other = TWO_COPIES[trainer]
    backbone = loaded(tmp_path, content())
    assert_features_of(network(1), backbone)
    assert backbone.notes[0].endswith(taken) and other in backbone.notes[1]
    assert_features_of(network(0), loaded(tmp_path, content(), part=f"::{other}"))


def test_an_average_of_no_steps_is_not_taken(tmp_path):
    assert_features_of(network(0), loaded(tmp_path, averaged(0)))


def test_of_two_architectures_in_a_file_the_named_one_is_taken(tmp_path):
    content = {"teacher": state(0, architecture="test_resnet", layers=(2, 1, 1, 1)), "student": state(1)}
    assert_features_of(network(1), loaded(tmp_path, content))


def test_equal_claims_and_wrong_parts_are_refused_with_the_choices(tmp_path):
    content = {"left": state(0), "right": state(1)}
    with pytest.raises(ModelError, match=r"several networks that fit \(left, right\).*::right"):
        loaded(tmp_path, content)
    with pytest.raises(ModelError, match=r"no part 'teacher'.*choose from left, right"):
        loaded(tmp_path, content, part="::teacher")
    with pytest.raises(ModelError, match="holds one network"):
        loaded(tmp_path, state(0), part="::teacher")
    with pytest.raises(InputError, match="part of your own file"):
        parse_name("resnet18::teacher")


def test_timms_args_set_the_preprocessing_and_the_pooling(tmp_path):
    args = argparse.Namespace(model="test_resnet", gp="max", img_size=96, crop_pct=0.75, mean=[0.25], std=None)
    backbone = loaded(tmp_path, {"args": args, "state_dict": state(0, global_pool="max")})
    found = backbone.preprocessing
    assert (found.geometry.size, found.geometry.resize, found.mean) == (96, 128, (0.25,) * 3)
    assert found.std == network(0).pretrained_cfg["std"] and "global_pool=max" in backbone.notes[-1]
    assert_features_of(network(0, global_pool="max"), backbone)


def test_args_that_name_another_architecture_are_reported(tmp_path):
    content = {"args": argparse.Namespace(model="resnet18"), "state_dict": state(0)}
    assert "trained as resnet18" in loaded(tmp_path, content).notes[-1]


@pytest.mark.parametrize("saving", [{}, {"pickle_protocol": 4}, {"_use_new_zipfile_serialization": False}], ids=str)
def test_a_trainers_objects_are_passed_over_and_none_is_run(tmp_path, monkeypatch, saving):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    library = types.ModuleType("absent_trainer")
    library.Config = type("Config", (dict,), {"__module__": library.__name__})
    library.History = type("History", (list,), {"__module__": library.__name__})
    monkeypatch.setitem(sys.modules, library.__name__, library)
    extras = [Toucher(), library.History([1]), collections.defaultdict(list, a=[np.ones(2)]), {1}, b"x", range(3)]
    tensors = library.Config(state(0)) | {"half": torch.arange(6).bfloat16().view(2, 3).T[1:]}
    torch.save({"extras": extras, "state_dict": library.Config(tensors)}, tmp_path / "saved.pt", **saving)
    monkeypatch.delitem(sys.modules, library.__name__)
    found = read_checkpoint(tmp_path / "saved.pt").tensors
    torch.testing.assert_close(found, {f"state_dict.{key}": each for key, each in tensors.items()}, rtol=0, atol=0)
    assert not (tmp_path / "touched").exists()


def test_a_whole_pickled_module_gives_its_tensors(tmp_path):
    assert_features_of(network(0), loaded(tmp_path, network(0)))


@pytest.mark.parametrize("data", [b"", b"<html>Sign in</html>", b"PK\x03\x04 cut short"])
def test_a_file_that_is_no_checkpoint_is_named(tmp_path, data):
    (tmp_path / "best.pt").write_bytes(data)
    with pytest.raises(ModelError, match=r"best\.pt is damaged"):
        load(parse_name(f"test_resnet@{tmp_path / 'best.pt'}"))


@pytest.mark.parametrize("as_fastai", [False, True])
@torch.no_grad()
def test_numbered_layers_are_loaded_in_order(tmp_path, as_fastai):
    body = nn.Sequential(*list(as_if_trained(torchvision.models.resnet18()).children())[:-1])
    head = nn.Sequential(nn.BatchNorm1d(512), nn.Linear(512, 3))
    content = {"model": nn.Sequential(body, head).state_dict(), "opt": {}} if as_fastai else body.state_dict()
    backbone = loaded(tmp_path, content, "torchvision:resnet18", size=32)
    torch.testing.assert_close(backbone.features(backbone.dummy_input()), body(backbone.dummy_input()).flatten(1))
    assert not backbone.classifier_loaded and any("numbered" in note for note in backbone.notes)


@pytest.mark.parametrize(
    "extra", ["register_tokens", "storage_tokens", "reg_token", "dist_token", "norm_pre.weight", "attn_pool.latent"]
)
def test_a_tensor_left_over_on_the_feature_path_is_an_error(tmp_path, extra):
    with pytest.raises(ModelError, match=f"another architecture.*{extra}"):
        loaded(tmp_path, state(0, architecture="test_vit") | {extra: torch.ones(1, 4, 64)}, "test_vit")


def test_a_masked_autoencoders_decoder_is_left_out_and_said(tmp_path):
    decoder = dict.fromkeys(["mask_token", "decoder_pos_embed", "decoder_blocks.0.norm1.weight"], torch.ones(8))
    backbone = loaded(tmp_path, {"model": state(0, architecture="test_vit") | decoder}, "test_vit")
    assert_features_of(network(0, "test_vit"), backbone)
    assert "decoder_pos_embed, decoder_blocks" in backbone.notes[-1]


def test_a_vit_that_was_trained_on_its_mean_patch_keeps_that_pooling(tmp_path):
    backbone = loaded(tmp_path, {"model": state(0, architecture="test_vit", global_pool="avg")}, "test_vit")
    assert_features_of(network(0, "test_vit", global_pool="avg"), backbone)


def test_dinov2s_training_checkpoint_with_registers_and_chunks(tmp_path):
    name, options = "vit_small_patch14_reg4_dinov2", {"depth": 2, "embed_dim": 24, "img_size": 56}
    own, at_class = dict(network(0, name, **options).state_dict()), torch.randn(1, 1, 24)
    own |= {"register_tokens": own.pop("reg_token"), "mask_token": torch.zeros(1, 24)}
    own |= {"cls_token": own["cls_token"] - at_class, "pos_embed": torch.cat([at_class, own["pos_embed"]], 1)}
    teacher = {f"backbone.{key.replace('blocks.', 'blocks.0.')}": tensor for key, tensor in own.items()}
    content = {"teacher": teacher, "args": {"model_kwargs": {"depth": 2, "embed_dim": 24}}}
    assert_features_of(network(0, name, **options), loaded(tmp_path, content, name))


def test_patches_of_another_size_are_not_resampled_to_fit(tmp_path):
    with pytest.raises(ModelError, match=r"do not cover.*patch_embed"):
        loaded(tmp_path, state(0, architecture="test_vit", patch_size=8, img_size=80), "test_vit")


def test_an_unmerged_adapter_in_a_state_dict_is_refused(tmp_path):
    factors = {"blocks.0.attn.qkv.lora_A.weight": torch.ones(2, 64)}
    for content in (
        factors,
        state(0, "base_model.model.", "test_vit") | {f"base_model.model.{key}": each for key, each in factors.items()},
    ):
        with pytest.raises(ModelError, match=r"adapter.*merge"):
            loaded(tmp_path, content, "test_vit")


def timm_folder(folder, tensors, **config):
    own = {"architecture": "test_resnet", "pretrained_cfg": network(0).pretrained_cfg, "num_classes": 3}
    (folder / "config.json").write_text(json.dumps(own | config))
    save_file(tensors, folder / "model.safetensors")
    return parse_name(f"hf:{folder}")


@pytest.mark.parametrize("kind", ["TimmWrapperModel", "TimmWrapperForImageClassification"])
def test_timm_models_that_transformers_saved(tmp_path, kind):
    import transformers

    config = transformers.TimmWrapperConfig(architecture="test_resnet", pretrained_cfg=network(0).pretrained_cfg)
    wrapper = as_if_trained(getattr(transformers, kind)(config).timm_model)
    tensors = {f"timm_model.{key}": tensor for key, tensor in wrapper.state_dict().items()}
    backbone = load(timm_folder(tmp_path, tensors, model_type="timm_wrapper", model_args=None))
    assert_features_of(wrapper, backbone)
    assert backbone.classifier_loaded == (kind != "TimmWrapperModel")


def test_a_configs_model_args_shape_the_network_and_load_nothing(tmp_path):
    torch.save(state(1), tmp_path / "other.pt")
    options = {"act_layer": "silu", "checkpoint_path": str(tmp_path / "other.pt"), "features_only": True}
    backbone = load(timm_folder(tmp_path, state(0, act_layer="silu"), model_args=options))
    assert_features_of(network(0, act_layer="silu"), backbone)
    assert "checkpoint_path, features_only" in backbone.notes[-1]
