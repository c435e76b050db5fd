import copy
import platform

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn

import factories
from kiteray import ModelError
from kiteray.models.catalogue.names import module_source, parse_name
from kiteray.models.describe import describe
from kiteray.models.devices import best_precision
from kiteray.models.forward.activations import recording_activations
from kiteray.models.forward.extraction import Forward
from kiteray.models.forward.optimize import cast_weights, fold_batch_norm, pack_linear_weights
from kiteray.models.info import InputConfig, Twin
from kiteray.models.loaders import load
from kiteray.models.twins import redraw
from samples import as_if_trained

PIXELS = np.random.default_rng(0).integers(256, size=(10, 32, 32, 3), dtype=np.uint8)
needs_bf16 = pytest.mark.skipif(best_precision("cpu") != "bf16", reason="needs a CPU with bfloat16")
needs_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 CPU")


def backbone_of(module, size=32):
    return load(module_source(module, "own"), size)


class Fussy(nn.Module):
    """Feeds a convolution's output past its norm, calls .view, and has room for three images."""

    def __init__(self, room=3):
        super().__init__()
        self.conv, self.norm, self.room = nn.Conv2d(3, 4, 8, stride=8), nn.BatchNorm2d(4), room

    def forward(self, pixels):
        if len(pixels) > self.room:
            raise torch.OutOfMemoryError
        maps = self.conv(pixels)
        return (self.norm(maps) + maps).view(len(pixels), -1)


@torch.no_grad()
def test_awkward_modules_give_their_plain_features():
    module = as_if_trained(Fussy())
    backbone = backbone_of(module)
    normalised = (PIXELS / 255 - backbone.preprocessing.mean) / backbone.preprocessing.std
    expected = torch.cat(
        [module(batch.contiguous()) for batch in torch.tensor(normalised).float().permute(0, 3, 1, 2).split(1)]
    )
    forward = Forward(backbone)
    np.testing.assert_allclose(forward(PIXELS)["features"], expected, atol=1e-5)
    assert forward.batch_size == 2


def test_running_out_of_memory_on_one_image_is_the_models_failure():
    backbone = backbone_of(Fussy())
    forward = Forward(backbone)
    backbone.net.room = 0
    with pytest.raises(ModelError, match="single image"):
        forward(PIXELS)


@pytest.mark.parametrize("architecture", ["test_resnet", "test_efficientnet"])
@torch.no_grad()
def test_every_batch_norm_is_folded(architecture):
    backbone = backbone_of(as_if_trained(timm.create_model(architecture)))
    norms = sum(isinstance(module, nn.BatchNorm2d) for module in backbone.net.modules())
    assert fold_batch_norm(backbone) == norms > 0


class Cosine(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(32, 8)

    def forward(self, images):
        self.linear.weight.data = nn.functional.normalize(self.linear.weight.data)
        return self.linear(images)


@pytest.mark.parametrize(
    "dtype", [pytest.param(torch.float32, marks=needs_x86), pytest.param(torch.bfloat16, marks=needs_bf16)]
)
@pytest.mark.parametrize(
    "make",
    [
        Cosine,
        lambda: timm.create_model("test_vit", img_size=32),
        lambda: timm.create_model("test_convnext"),
        lambda: nn.Sequential(nn.Linear(32, 8, bias=False), nn.utils.spectral_norm(nn.Linear(8, 4))),
    ],
)
@torch.no_grad()
def test_packing_linear_weights_leaves_the_outputs_as_they_are(make, dtype):
    net, images = as_if_trained(make()).eval(), torch.randn(3, 3, 32, 32)
    original = copy.deepcopy(net)
    cast_weights(net, dtype)
    cast_weights(original, dtype)
    assert pack_linear_weights(net, dtype) > 0
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        found, expected = net(images).float(), original(images).float()
    assert (found - expected).norm() <= 0.01 * expected.norm()  # other CPUs may add up in another order


@pytest.mark.parametrize("name", ["timm:vgg16", "torchvision:vgg16"])
@torch.no_grad()
def test_vgg16s_embedding_has_12416_features(name):
    backbone, found = load(parse_name(name), 32, pretrained=False), {}
    with recording_activations(backbone.net, 1, found):
        backbone.features(backbone.dummy_input())
    assert (len(found), sum(rows.shape[1] for rows in found.values())) == (15, 12_416)


@torch.no_grad()
def test_layers_are_taken_after_their_nonlinearity_though_it_is_shared():
    net, found = as_if_trained(torchvision.models.resnet18()), {}
    image = torch.randn(1, 3, 32, 32)
    with recording_activations(net, 1, found):
        net(image)
    block_output = net.layer1[0](net.maxpool(net.relu(net.bn1(net.conv1(image)))))
    assert len(found) == 17
    assert torch.allclose(found["layer:layer1.0.conv2"], block_output.mean((2, 3)), atol=1e-6)


def test_a_transformers_layers_are_its_blocks_and_a_cnns_cuts_its_stages(tiny_vit):
    assert describe(parse_name(tiny_vit), InputConfig(), "cpu").layers == {
        f"layer:encoder.layer.{n}": 32 for n in range(4)
    }
    info = describe(module_source(torchvision.models.resnet18(), "own"), InputConfig(32), "cpu")
    assert list(info.extents) == ["cut:layer1.1", "cut:layer2.1", "cut:layer3.1", "features"]
    assert info.extents["features"].layers == 20
    stem, first_stage = 16 * 16 * 64 * 3 * 7 * 7, 4 * 8 * 8 * 64 * 64 * 3 * 3  # multiply-adds at 32 px
    assert info.extents["cut:layer1.1"].gflops == pytest.approx((stem + first_stage) / 1e9)
    assert info.extents["cut:layer3.1"].gflops < info.extents["features"].gflops == info.gflops


@pytest.mark.parametrize(
    ("init", "deviation", "bounded"),
    [("he-normal", 0.0589, False), ("he-uniform", 0.0589, True), ("xavier-normal", 0.0340, False)],
)
def test_twins_draw_weights_by_the_named_rule(init, deviation, bounded):
    net = as_if_trained(timm.create_model("resnet18"))
    redraw(net, Twin(init, 0))
    weight, norm = net.layer2[0].conv1.weight, net.layer2[0].bn2
    assert weight.std().item() == pytest.approx(deviation, rel=0.02)
    assert (weight.abs().max().item() < 1.8 * deviation) == bounded
    assert [tensor.unique().tolist() for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var)] == [
        [1],
        [0],
        [0],
        [1],
    ]


def test_twins_depend_on_the_architecture_and_the_seed_alone():
    def twin(seed, classes):
        net = as_if_trained(timm.create_model("test_vit", init_values=1e-5, num_classes=classes))
        redraw(net, Twin("he-normal", seed))
        return {key: tensor for key, tensor in net.state_dict().items() if not key.startswith("head")}

    first, same, other = twin(0, 3), twin(0, 7), twin(1, 3)
    assert all(torch.equal(first[key], same[key]) for key in first)
    assert not torch.equal(first["pos_embed"], other["pos_embed"])
    assert first["pos_embed"].std().item() == pytest.approx(0.02, rel=0.05)
    assert first["blocks.0.ls1.gamma"].unique().tolist() == [1]


def test_twins_take_the_nearest_size_that_the_architecture_does():
    patches = nn.Sequential(nn.Conv2d(3, 4, 14, stride=14), nn.ReLU())
    fixed = nn.Sequential(patches, nn.Flatten(), nn.Linear(4 * 16 * 16, 2))
    sizes = [
        describe(module_source(net, "own"), InputConfig(), "cpu").twin_preprocessing.geometry.size
        for net in (patches, fixed)
    ]
    assert sizes == [70, 224]


def test_a_callers_own_choice_of_tf32_is_no_obstacle_and_is_kept():
    convolutions = torch.backends.cudnn.conv
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        forward = Forward(load(module_source(factories.small(), "net"), 32))
        assert forward(np.zeros((2, 32, 32, 3), np.uint8))["features"].shape == (2, 16)
        assert convolutions.fp32_precision == "ieee"
    finally:
        convolutions.fp32_precision = before
