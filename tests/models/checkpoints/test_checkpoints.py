"""Real weights from the Hugging Face Hub."""

import numpy as np
import pytest
import timm
import torch
import transformers

from kiteray.data.images.resizing import pixel_batch
from kiteray.models.catalogue.names import parse_name
from kiteray.models.describe import facts_of
from kiteray.models.forward.extraction import Forward
from kiteray.models.loaders import load
from samples import encoded, shape_image

IMAGES = [shape_image("circle", 0, (48, 40)).resize((301, 230)), shape_image("stripe", 1).resize((150, 203))]


def features(name, size=None, precision="fp32", geometry=None):
    backbone = load(parse_name(name), size)
    pixels = pixel_batch([encoded(image) for image in IMAGES], geometry or backbone.preprocessing.geometry)
    return Forward(backbone, precision=precision)(pixels)["features"]


def error(found, expected):
    return np.linalg.norm(found - np.asarray(expected)) / np.linalg.norm(expected)


@torch.no_grad()
def test_timm_features_equal_timms_own():
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    expected = model(
        torch.stack(list(map(timm.data.create_transform(**timm.data.resolve_model_data_config(model)), IMAGES)))
    )
    assert error(features("resnet18.a1_in1k"), expected) < 1e-4
    assert error(features("timm/resnet18.a1_in1k"), expected) < 1e-4
    assert error(features("resnet18.a1_in1k", precision="bf16"), expected) < 0.1


@pytest.mark.parametrize("repo", ["facebook/dinov2-small", "google/vit-base-patch16-224"])
@torch.no_grad()
def test_transformers_features_equal_its_own_cls_token(repo):
    found = features(repo)
    inputs = transformers.AutoImageProcessor.from_pretrained(repo, backend="pil")(IMAGES, return_tensors="pt")
    assert error(found, transformers.AutoModel.from_pretrained(repo)(**inputs).last_hidden_state[:, 0]) < 1e-4


def test_two_loaders_agree_on_the_same_weights_and_pixels():
    geometry = load(parse_name("resnet50.a1_in1k")).preprocessing.geometry
    assert error(features("microsoft/resnet-50", geometry=geometry), features("resnet50.a1_in1k")) < 1e-4


@torch.no_grad()
def test_detr_gives_its_backbones_last_map_averaged():
    repo = "facebook/detr-resnet-50"
    geometry = load(parse_name(repo), 128).preprocessing.geometry
    crops = list(pixel_batch([encoded(image) for image in IMAGES], geometry))
    inputs = transformers.AutoImageProcessor.from_pretrained(repo)(crops, do_resize=False, return_tensors="pt")
    last_map, _ = transformers.AutoModel.from_pretrained(repo).backbone(inputs.pixel_values, inputs.pixel_mask)[-1]
    assert error(features(repo, 128), last_map.mean((2, 3))) < 1e-4


@pytest.mark.parametrize(
    ("name", "parameters", "gflops", "licence"),
    [
        ("resnet18.a1_in1k", 11_176_512, 1.81, "apache-2.0"),
        ("torchvision:resnet50.IMAGENET1K_V2", 23_508_032, 4.09, "bsd-3-clause"),
        ("google/vit-base-patch16-224", 85_798_656, 17.56, "apache-2.0"),
    ],
)
def test_facts_equal_the_published_ones(name, parameters, gflops, licence):
    facts = facts_of(parse_name(name), None)
    assert (facts.parameters, facts.input_size, facts.licence) == (parameters, 224, licence)
    assert facts.gflops == pytest.approx(gflops, abs=0.01)
