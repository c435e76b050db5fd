import pytest
import torch
from torch import nn

from kiteray.errors import ModelError
from kiteray.models.catalogue.zoos import choose_one
from kiteray.models.forward.feature_maps import feature_maps, find_maps, read_regions
from kiteray.models.loaders import load


def untrained(model, size=64):
    backbone = load(choose_one(model), size, pretrained=False)
    for parameter in backbone.net.parameters():
        nn.init.uniform_(parameter, -0.1, 0.1, generator=torch.Generator().manual_seed(0))
    return backbone


@pytest.mark.parametrize(
    ("model", "size", "shapes"),
    [
        ("torchvision:resnet18", 64, [(128, 8), (256, 4), (512, 2)]),
        ("timm:test_vit", 64, [(64, 4)] * 3),
        ("timm:swin_tiny_patch4_window7_224", 64, [(192, 8), (384, 4), (768, 2)]),
    ],
)
def test_maps_come_from_three_depths_with_their_channels_first(model, size, shapes):
    backbone = untrained(model, size)
    layers = find_maps(backbone)
    maps = feature_maps(backbone, layers, torch.zeros(2, 3, size, size))
    assert [tuple(each.shape) for each in maps] == [(2, channels, side, side) for channels, side in shapes]
    assert [(layer.channels, size / layer.stride) for layer in layers] == shapes
    assert len({layer.name for layer in layers}) == 3


def test_a_transformers_tokens_keep_their_places():
    backbone = untrained("timm:test_vit")
    pixels = torch.zeros(2, 3, 64, 64)
    pixels[1, :, 16:32, 48:] = 5
    first = feature_maps(backbone, find_maps(backbone), pixels)[0]
    assert divmod(int((first[1] - first[0]).norm(dim=0).argmax()), 4) == (1, 3)


def test_gradients_reach_the_network():
    backbone = untrained(nn.Sequential(nn.Conv2d(3, 4, 3, stride=2), nn.Tanh(), nn.Conv2d(4, 8, 3, stride=2)))
    layers = find_maps(backbone)
    backbone.net.requires_grad_(True)
    feature_maps(backbone, layers, backbone.dummy_input())[-1].sum().backward()
    assert all(parameter.grad.any() for parameter in backbone.net.parameters())


def test_a_network_without_maps_is_refused():
    with pytest.raises(ModelError, match="no feature map"):
        find_maps(untrained(nn.Sequential(nn.Flatten(), nn.Linear(3 * 64 * 64, 4), nn.Tanh())))


def test_points_are_read_bilinearly_and_boxes_are_averaged():
    generator = torch.Generator().manual_seed(0)
    maps = [torch.randn(2, channels, side, side, generator=generator) for channels, side in ((3, 8), (5, 2))]
    points = torch.rand(2, 7, 2, generator=generator)
    grid = 2 * points[:, :, None] - 1
    plain = [nn.functional.grid_sample(each, grid, padding_mode="border", align_corners=False) for each in maps]
    found = read_regions(maps, points.repeat(1, 1, 2)).view(2, 7, 8)
    assert torch.allclose(found, torch.cat(plain, dim=1)[..., 0].mT, atol=5e-3)
    box = read_regions(maps[:1], torch.tensor([0.25, 0, 0.75, 0.5]).repeat(2, 1, 1))
    assert torch.allclose(box, maps[0][..., :4, 2:6].mean(dim=(2, 3)), atol=1e-5)
