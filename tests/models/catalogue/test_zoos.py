"""The smallest member of each family, through everything that kiteray does with a model."""

import runpy
from pathlib import Path

import pytest
import timm
import torch
from torch import nn

from kiteray import ModelError, load_model
from kiteray.models.catalogue.names import module_source, parse_name
from kiteray.models.describe import describe, facts_of, open_network
from kiteray.models.forward.cuts import find_cuts
from kiteray.models.info import InputConfig, Network
from kiteray.models.loaders import load
from samples import HF_FAMILIES, as_if_trained, make_hf_folder

ZOOS = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/zoos.py"))
FAMILIES = [
    "timm:test_resnet", "timm:mobilenetv3_small_050", "timm:mobilenetv4_conv_small_035", "timm:test_efficientnet",
    "timm:test_convnext", "timm:convnextv2_atto", "timm:regnety_002", "timm:test_vit", "timm:tiny_vit_5m_224",
    "timm:swin_tiny_patch4_window7_224", "timm:xcit_nano_12_p16_224", "timm:fastvit_t8", "torchvision:googlenet",
    "torchvision:resnet18",
]  # fmt: skip


@pytest.mark.parametrize("name", [*FAMILIES, *HF_FAMILIES])
def test_every_family_gives_features_twins_layers_and_cuts_and_trains(tmp_path, name):
    if name in HF_FAMILIES:
        source = parse_name(f"hf:{make_hf_folder(tmp_path / 'model', name)}")
    else:
        source = ZOOS["with_random_weights"](name, tmp_path)
    assert ZOOS["exercise"](source, tmp_path)["size"] <= 64


@pytest.mark.parametrize(
    ("name", "cuts"),
    [
        ("regnety_002", ["s1", "s2", "s3"]),
        ("inception_v3", ["Mixed_5d", "Mixed_6e"]),
        ("torchvision:googlenet", ["inception3b", "inception4e"]),
        ("xcit_nano_12_p16_224", ["blocks.2", "blocks.5", "blocks.8"]),
        ("coat_lite_tiny", ["serial_blocks1.1", "serial_blocks2.1", "serial_blocks3.1"]),
    ],
)
def test_cuts_end_stages_and_lie_in_no_branch(name, cuts):
    assert find_cuts(load(parse_name(name), 96, pretrained=False)) == cuts


@torch.no_grad()
def test_a_stage_with_as_many_channels_as_rows_is_pooled_over_its_positions():
    options = {"embed_dim": 16, "depths": (1, 1, 1), "num_heads": (1, 1, 1), "window_size": 4, "img_size": 64}
    swin = as_if_trained(timm.create_model("swin_tiny_patch4_window7_224", **options))
    source, pixels = module_source(swin, "swin"), torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    info = describe(source, InputConfig(64, precision="fp32"), "cpu")
    cut = load_model(swin, 2, layer="layers.0", resolution=64)
    maps = swin.layers[0](swin.patch_embed(cut.normalise(pixels)))
    assert maps.shape == (2, 16, 16, 16)
    found = open_network(source, Network(info), "cpu")(pixels.numpy(), ["cut:layers.0"])["cut:layers.0"]
    for features in (torch.tensor(found), cut.features(cut.normalise(pixels))):
        torch.testing.assert_close(features, maps.mean((1, 2)), atol=1e-4, rtol=1e-4)


class ChannelsLast(nn.Conv2d):
    def forward(self, pixels):
        return super().forward(pixels).permute(0, 2, 3, 1).contiguous().relu()


@pytest.mark.parametrize(("kind", "positions"), [(nn.Conv2d, (2, 3)), (ChannelsLast, (1, 2))])
@torch.no_grad()
def test_a_modules_cube_of_outputs_is_pooled_over_its_positions(kind, positions):
    backbone = load(module_source(net := kind(3, 8, 4, 4), "own"), 32)
    torch.testing.assert_close(backbone.features(backbone.dummy_input()), net(backbone.dummy_input()).mean(positions))


@pytest.mark.parametrize(
    ("name", "size"), [("torchvision:vit_b_32", 50), ("torchvision:alexnet", 32), ("inception_v3", 32)]
)
def test_a_size_that_an_architecture_refuses_is_named(name, size):
    with pytest.raises(ModelError, match=f"does not run at {size} px; try another --resolution"):
        facts_of(parse_name(name), size)
