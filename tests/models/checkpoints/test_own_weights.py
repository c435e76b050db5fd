import argparse
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from kiteray import ModelError
from kiteray.models.catalogue.names import module_source, parse_name
from kiteray.models.describe import describe
from kiteray.models.info import InputConfig
from kiteray.models.loaders import load
from samples import as_if_trained, make_hf_folder, make_timm_weights


@pytest.fixture(scope="module")
def model():
    return as_if_trained(timm.create_model("test_resnet", num_classes=3))


def prefixed(state, prefix):
    return {prefix + key: tensor for key, tensor in state.items()}


def saved(tmp_path, content, architecture="test_resnet"):
    torch.save(content, tmp_path / "weights.ckpt")
    return parse_name(f"{architecture}@{tmp_path / 'weights.ckpt'}")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: prefixed(state, "module."),
        lambda state: prefixed(state, "_orig_mod."),
        lambda state: {
            "epoch": 3,
            "hyper_parameters": {"data": Path("data"), "best": np.float64(0.9), "curve": np.ones(3)},
            "state_dict": prefixed(state, "model.") | {"loss.weight": torch.ones(3)},
            "optimizer_states": [{}],
        },
        lambda state: {
            "args": argparse.Namespace(lr=1),
            "model": state,
            "model_ema": {key: 0 * value for key, value in state.items()},
        },
        lambda state: {key: tensor for key, tensor in state.items() if not key.startswith("fc.")},
    ],
    ids=["plain", "DataParallel", "compiled", "Lightning", "with an average", "headless"],
)
@torch.no_grad()
def test_checkpoints_as_trainers_save_them(tmp_path, model, wrap):
    backbone = load(saved(tmp_path, wrap(model.state_dict())))
    image = backbone.dummy_input()
    assert torch.equal(backbone.features(image), model.forward_head(model.forward_features(image), pre_logits=True))


def test_a_missing_classifier_gives_no_probabilities(tmp_path, model):
    headless = {key: tensor for key, tensor in model.state_dict().items() if not key.startswith("fc.")}
    assert not describe(saved(tmp_path, headless), InputConfig(), "cpu").has_classifier
    assert describe(saved(tmp_path, model.state_dict()), InputConfig(), "cpu").has_classifier


@pytest.mark.parametrize("key", ["conv1.0.weight", "layer2.0.bn1.running_var", "layer4.0.downsample.1.weight"])
def test_one_missing_tensor_on_the_feature_path_is_an_error(tmp_path, model, key):
    state = model.state_dict()
    del state[key]
    with pytest.raises(ModelError, match=f"do not cover.*{key}"):
        load(saved(tmp_path, state))


def test_a_transformers_folder_with_a_missing_tensor_is_an_error(tmp_path):
    tensors = load_file(make_hf_folder(tmp_path, "dinov2") / "model.safetensors")
    save_file(
        {key: value for key, value in tensors.items() if key != "layernorm.weight"}, tmp_path / "model.safetensors"
    )
    with pytest.raises(ModelError, match=r"do not cover.*layernorm\.weight"):
        load(parse_name(str(tmp_path)))


def test_weights_of_a_deeper_relative_are_refused(tmp_path):
    with pytest.raises(ModelError, match="another architecture"):
        load(saved(tmp_path, timm.create_model("resnet34").state_dict(), "resnet18"))


def test_weights_with_layer_scales_that_the_architecture_lacks_are_refused(tmp_path):
    state = timm.create_model("vit_tiny_patch16_224", init_values=0.1).state_dict()
    with pytest.raises(ModelError, match=r"another architecture.*ls1\.gamma"):
        load(saved(tmp_path, state, "vit_tiny_patch16_224"))


@torch.no_grad()
def test_a_transformer_trained_at_another_size_keeps_that_size(tmp_path):
    model = as_if_trained(timm.create_model("test_vit", img_size=96))
    source = saved(tmp_path, model.state_dict(), "test_vit")
    backbone = load(source)
    assert torch.equal(backbone.net(backbone.dummy_input()), model(backbone.dummy_input()))
    assert load(source, 160).preprocessing == load(parse_name("test_vit"), pretrained=False).preprocessing
    for other in (load(source, 160), load(source, 64), load(module_source(model, "own"), 64)):
        assert other.features(other.dummy_input()).shape == (1, 64)


class Wrapper(nn.Module):
    def __init__(self, body, ending):
        super().__init__()
        self.body, self.ending = body, ending

    def forward(self, pixels):
        with torch.no_grad():
            return self.ending(self.body(pixels))


def test_modules_that_share_weights_but_not_their_output_share_no_features():
    body = nn.Conv2d(3, 8, 3)
    endings = [lambda maps: maps, lambda maps: maps[:, :6], lambda maps: maps[:, [0, 1, 2, 3, 4, 5, 7, 6]]]
    infos = [describe(module_source(Wrapper(body, ending), "own"), InputConfig(32), "cpu") for ending in endings]
    assert len({info.architecture for info in infos}) == 3
    assert infos[0].extents["features"].parameters == 224


def test_several_outputs_give_the_last_map_or_a_refusal():
    pyramid = load(module_source(timm.create_model("test_resnet", features_only=True), "own"), 32)
    assert pyramid.features(pyramid.dummy_input()).shape == (1, 96)
    with pytest.raises(ModelError, match="returns several things"):
        load(module_source(Wrapper(nn.Flatten(), lambda rows: (rows, rows)), "own"), 32)


def test_a_pickle_that_would_run_code_is_refused_unrun(tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    with pytest.raises(ModelError, match="could run code"):
        load(saved(tmp_path, {"extra": Toucher()}))
    assert not (tmp_path / "touched").exists()


def test_position_embeddings_are_interpolated_for_another_resolution(tmp_path):
    weights = make_timm_weights(tmp_path / "vit.safetensors", "test_vit")
    expected = timm.layers.resample_abs_pos_embed(load_file(weights)["pos_embed"], [6, 6])
    assert torch.allclose(load(parse_name(f"test_vit@{weights}"), 96).net.pos_embed, expected)


@pytest.mark.parametrize(
    ("ending", "width", "classifies"),
    [
        ([], 6, False),
        ([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 4)], 6, True),
        ([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 4), nn.LogSoftmax(1)], 6, True),
        ([nn.AdaptiveAvgPool2d(1), nn.Flatten(), Wrapper(nn.Linear(6, 4), lambda logits: logits / 2)], 6, True),
        ([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 40), nn.ReLU(inplace=True)], 40, False),
    ],
)
def test_a_modules_features_are_its_classifiers_input_or_its_output(ending, width, classifies):
    module = nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU(), *ending)
    backbone = load(module_source(module, "own"), 32)
    features, logits = backbone.run(backbone.net, backbone.dummy_input())
    assert (features.shape, logits is not None) == ((1, width), classifies)
    assert module.training and module[0].weight.requires_grad  # the caller's own is untouched
