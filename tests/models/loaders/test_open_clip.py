"""The open_clip loader, against open_clip's own transform and encoder."""

import json
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import kiteray
from kiteray.data.images.resizing import pixel_batch
from kiteray.models.catalogue.names import parse_name
from kiteray.models.describe import describe, open_network
from kiteray.models.info import FEATURES, InputConfig, Network, Twin
from kiteray.models.loaders import load, open_clip_models
from samples import as_if_trained, encoded, shape_image

open_clip = pytest.importorskip("open_clip")

IMAGES = [shape_image("circle", 0, (121, 90)), shape_image("stripe", 1, (70, 103))]
TEXT = {"context_length": 4, "vocab_size": 49408, "width": 8, "heads": 1, "layers": 1}
TOWERS = {
    "vit": ({"layers": 4, "width": 32, "head_width": 16, "patch_size": 16}, "shortest"),
    "resnet": ({"layers": [1, 1, 1, 1], "width": 8, "head_width": 16}, "squash"),
    "timm": ({"timm_model_name": "test_convnext", "timm_pool": "", "timm_proj": "linear"}, "longest"),
}


def make_folder(folder, tower):
    vision, mode = TOWERS[tower]
    model = {"embed_dim": 12, "quick_gelu": True, "vision_cfg": vision | {"image_size": 96}, "text_cfg": TEXT}
    own = {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.25], "resize_mode": mode}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": model, "preprocess_cfg": own}))
    torch.manual_seed(0)
    net = open_clip.CLIP(**model)
    as_if_trained(net.visual)
    save_file(net.state_dict(), folder / "open_clip_model.safetensors")
    return folder


def projected(features, visual):
    if hasattr(visual, "trunk"):
        return visual.head(features)
    return visual.attnpool.c_proj(features) if hasattr(visual, "attnpool") else features @ visual.proj


@pytest.mark.parametrize("size", [96, 64])
@pytest.mark.parametrize("tower", TOWERS)
@torch.no_grad()
def test_features_are_what_open_clip_projects(tmp_path, tower, size):
    source = parse_name(f"open_clip:{make_folder(tmp_path, tower)}")
    model, transform = open_clip.create_model_from_pretrained(f"local-dir:{tmp_path}", force_image_size=size)
    expected = model.eval().encode_image(torch.stack(list(map(transform, IMAGES))))
    info = describe(source, InputConfig(size, precision="fp32", twin_resolution="full"), "cpu")
    pixels = pixel_batch(list(map(encoded, IMAGES)), info.preprocessing.geometry)
    found = open_network(source, Network(info), "cpu")(pixels, [*info.extents, *info.layers])
    torch.testing.assert_close(projected(torch.tensor(found[FEATURES]), model.visual), expected, atol=1e-4, rtol=1e-3)
    twin = open_network(source, Network(info, Twin("he-normal", 0)), "cpu")(pixels)
    assert len(info.extents) > 1 and np.ptp(twin[FEATURES], axis=0).any()


def test_a_repository_is_read_from_the_hubs_cache_under_each_spelling(tmp_path, monkeypatch):
    repository = tmp_path / "models--owner--clip"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text("a" * 40)
    (snapshot := repository / "snapshots" / ("a" * 40)).mkdir(parents=True)
    expected = load(parse_name(f"open_clip:local-dir:{make_folder(snapshot, 'vit')}"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    trained = tmp_path / "epoch_1.pt"
    torch.save({"state_dict": {f"module.visual.{k}": v for k, v in expected.net.state_dict().items()}}, trained)
    for name in ("hf-hub:owner/clip", "owner/clip"):
        found = load(parse_name(f"open_clip:{name}"))
        assert torch.equal(found.features(found.dummy_input()), expected.features(found.dummy_input()))
    found = load(parse_name(f"open_clip:owner/clip@{trained}"))
    assert torch.equal(found.features(found.dummy_input()), expected.features(found.dummy_input()))
    assert "name it open_clip:" in kiteray.list_models(f"hf:{snapshot}")[0].problem


def test_a_built_in_name_has_its_tags_repository_activation_and_preprocessing():
    source = parse_name("open_clip:ViT-B-32.openai")
    assert open_clip_models._origin(source).repository.reference == "timm/vit_base_patch32_clip_224.openai"
    backbone = load(source, pretrained=False)
    assert "QuickGELU" in repr(backbone.net) and backbone.preprocessing.mean == open_clip.OPENAI_DATASET_MEAN


@pytest.mark.parametrize(
    ("name", "message"), [("ViT-B32", "did you mean ViT-B-32"), ("RN50.opnai", "openai"), ("RN50", r"as in .*RN50\.")]
)
def test_a_wrong_built_in_name_gets_a_hint(name, message):
    with pytest.raises(kiteray.ModelError, match=message):
        open_clip_models.pending_download(parse_name(f"open_clip:{name}"))


def test_without_the_library_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "open_clip", None)
    assert "pip install 'kiteray[open-clip]'" in kiteray.list_models("open_clip:owner/clip")[0].problem
