"""Features against each library's own, on tiny configurations of the common families."""

import json
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers

from kiteray.data.images.resizing import pixel_batch
from kiteray.errors import ModelError
from kiteray.models.catalogue.names import parse_name
from kiteray.models.describe import describe, open_network
from kiteray.models.info import CUT, FEATURES, PROBABILITIES, InputConfig, Network, Twin
from samples import HF_FAMILIES, as_if_trained, encoded, make_hf_folder, make_timm_weights, shape_image

IMAGES = [shape_image(shape, 0, (96, 96)) for shape in ("circle", "square", "stripe")]
FP32 = InputConfig(precision="fp32")
CLASSIFIERS = sorted(HF_FAMILIES.keys() - {"vit_mae", "dinov3_vit", "dinov3_convnext"})
TIMM_FAMILIES = [
    "test_resnet", "test_convnext", "test_efficientnet", "test_nfnet", "mobilenetv3_small_050", "test_vit",
    "deit_tiny_distilled_patch16_224", "swin_tiny_patch4_window7_224",
]  # fmt: skip


def extract(name, network, outputs):
    pixels = pixel_batch([encoded(image) for image in IMAGES], network.preprocessing.geometry)
    return open_network(parse_name(name), network, "cpu")(pixels, outputs)


def assert_close(found, expected):
    expected = expected.flatten(1).numpy()
    assert np.ptp(expected, axis=0).max() > 1e-3 * np.abs(expected).max()  # the images do differ
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


def assert_every_output_works(name, info):
    """Layers and cuts, in the checkpoint and in its twin, in both precisions."""
    cuts = [output for output in info.extents if output.startswith(CUT)]
    assert cuts and info.layers
    assert all(info.extents[cut].parameters < info.extents[FEATURES].parameters for cut in cuts)
    own = extract(name, Network(replace(info, precision="bf16")), [*cuts, *info.layers])
    assert {layer: own[layer].shape[1] for layer in info.layers} == info.layers
    twin = extract(name, Network(info, Twin("he-normal", 0)), [FEATURES, *cuts])
    assert all(twin[cut].shape == own[cut].shape for cut in cuts)
    assert np.ptp(twin[FEATURES], axis=0).max() > 0


def hf_pixels(folder):
    return transformers.AutoImageProcessor.from_pretrained(folder)(IMAGES, return_tensors="pt").pixel_values


@pytest.mark.parametrize("family", HF_FAMILIES)
@torch.no_grad()
def test_transformers_models_without_a_classifier(tmp_path, family):
    name = f"hf:{make_hf_folder(tmp_path, family)}"
    model = transformers.AutoModel.from_pretrained(tmp_path, **{"mask_ratio": 0.0} if family == "vit_mae" else {})
    output = getattr(model, "vision_model", model)(pixel_values=hf_pixels(tmp_path))
    expected = output.last_hidden_state[:, 0] if family in ("vit", "deit", "vit_mae") else output.pooler_output
    info = describe(parse_name(name), FP32, "cpu")
    assert_close(extract(name, Network(info), [FEATURES])[FEATURES], expected)
    assert not info.has_classifier and info.twin_preprocessing.geometry.size == 64
    assert_every_output_works(name, info)


@pytest.mark.parametrize("family", CLASSIFIERS)
@torch.no_grad()
def test_transformers_classifiers_give_their_classifiers_input(tmp_path, family):
    name = f"hf:{make_hf_folder(tmp_path, family, classifier=True)}"
    model = transformers.AutoModelForImageClassification.from_pretrained(tmp_path)
    logits = model(pixel_values=hf_pixels(tmp_path)).logits
    info = describe(parse_name(name), FP32, "cpu")
    found = extract(name, Network(info), [FEATURES, PROBABILITIES])
    assert_close(model.classifier(torch.from_numpy(found[FEATURES])).numpy(), logits)
    np.testing.assert_allclose(found[PROBABILITIES], logits.softmax(1), atol=1e-4)
    assert info.twin_preprocessing.geometry.size == 64


@pytest.mark.parametrize("architecture", TIMM_FAMILIES)
@torch.no_grad()
def test_timm_models(tmp_path, architecture):
    weights = make_timm_weights(tmp_path / "weights.safetensors", architecture, num_classes=5)
    model = timm.create_model(architecture, num_classes=5, checkpoint_path=str(weights)).eval()
    batch = torch.stack(list(map(timm.data.create_transform(**timm.data.resolve_model_data_config(model)), IMAGES)))
    name = f"timm:{architecture}@{weights}"
    info = describe(parse_name(name), FP32, "cpu")
    found = extract(name, Network(info), [FEATURES, PROBABILITIES])
    assert_close(found[FEATURES], model.forward_head(model.forward_features(batch), pre_logits=True))
    np.testing.assert_allclose(found[PROBABILITIES], model(batch).softmax(1), atol=1e-4)
    assert info.twin_preprocessing.geometry.size == 64
    assert_every_output_works(name, info)


@pytest.mark.parametrize(
    ("architecture", "head"), [("googlenet", "fc"), ("mobilenet_v3_small", "classifier.3"), ("vit_b_32", "heads")]
)
@torch.no_grad()
def test_torchvision_weights_from_their_cache(tmp_path, monkeypatch, architecture, head):
    weights = torchvision.models.get_model_weights(architecture)["IMAGENET1K_V1"]
    options = {"transform_input": True, "init_weights": False} if architecture == "googlenet" else {}
    model = as_if_trained(torchvision.models.get_model(architecture, **options))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(model.state_dict(), tmp_path / "hub/checkpoints" / weights.url.rpartition("/")[2])
    model.set_submodule(head, torch.nn.Identity())
    name = f"torchvision:{architecture}.IMAGENET1K_V1"
    info = describe(parse_name(name), FP32, "cpu")
    assert_close(
        extract(name, Network(info), [FEATURES])[FEATURES], model(torch.stack(list(map(weights.transforms(), IMAGES))))
    )
    assert (info.source_images, info.twin_preprocessing.geometry.size) == (1_281_167, 64)
    assert_every_output_works(name, info)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 64}}),
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 384}}),
        ("CLIPImageProcessor", {}),
        ("SiglipImageProcessor", {}),
        ("DeiTImageProcessor", {}),
        ("BeitImageProcessor", {}),
        ("EfficientNetImageProcessor", {}),
        ("MobileNetV2ImageProcessor", {}),
        ("MobileViTImageProcessor", {"size": {"shortest_edge": 288}}),
    ],
)
def test_preprocessing_equals_the_processors(tmp_path, kind, options):
    from kiteray.models.loaders.hf_processors import read_preprocessing

    processor = getattr(transformers, kind)(**options)
    processor.save_pretrained(tmp_path)
    image, found = shape_image("circle", 0, (75, 52)), read_preprocessing(tmp_path)
    expected = processor(image, return_tensors="pt").pixel_values[0].permute(1, 2, 0).numpy() * found.std + found.mean
    pixels = pixel_batch([encoded(image)], found.geometry)[0]
    assert np.abs(pixels[..., :: -1 if found.bgr else 1] - 255 * expected).mean() < 0.3


def with_config(folder, **fields):
    name, file = f"hf:{make_hf_folder(folder, 'vit')}", folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))
    return parse_name(name)


@pytest.mark.parametrize("fields", [{}, {"attn_implementation": "kernels-community/flash-attn2"}])
def test_transformers_is_not_left_to_fetch_kernels_from_the_hub(tmp_path, monkeypatch, fields):
    source = with_config(tmp_path, **fields)
    for function in ("modeling_utils.kernelize", "integrations.hub_kernels.get_kernel"):
        monkeypatch.setattr(f"transformers.{function}", lambda *_, **__: pytest.fail("kernels were sought"))
    assert describe(source, FP32, "cpu").extents[FEATURES].width


def test_a_quantised_checkpoint_is_refused(tmp_path):
    with pytest.raises(ModelError, match="quantised"):
        describe(with_config(tmp_path, quantization_config={"quant_method": "fp8"}), FP32, "cpu")
