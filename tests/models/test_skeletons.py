"""Twins that are drawn without loading their model again."""

from contextlib import nullcontext

import numpy as np
import pytest
import timm
import torch
from torch import nn

from kiteray.execution.worker import Worker
from kiteray.models import describe
from kiteray.models.catalogue.names import parse_name
from kiteray.models.info import InputConfig, Network, Twin
from kiteray.models.twins import redraw
from samples import make_timm_weights


@pytest.fixture
def model(request, tmp_path):
    if request.param in ("tiny_cnn", "tiny_vit"):
        return parse_name(request.getfixturevalue(request.param))
    return parse_name(f"timm:{request.param}@{make_timm_weights(tmp_path / 'net.safetensors', request.param)}")


# A ViT of one size is built once more for its twins. TinyViT caches what it computes from its weights.
@pytest.mark.parametrize(
    ("model", "loads"), [("tiny_cnn", 2), ("tiny_vit", 2), ("test_vit", 4), ("tiny_vit_5m_224", 2)], indirect=["model"]
)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_twins_need_no_load_of_their_own_and_give_the_same_features(model, loads, precision, monkeypatch):
    loaded, load = [], describe.load
    monkeypatch.setattr(describe, "load", lambda *arguments: loaded.append(arguments) or load(*arguments))
    worker, opened = Worker("cpu"), lambda: nullcontext(model)
    info = worker.info(opened, InputConfig(96, precision=precision))
    networks = [Network(info), *(Network(info, Twin("he-normal", seed)) for seed in range(3))]
    sizes = [network.preprocessing.geometry.size for network in networks]
    pixels = [np.random.default_rng(0).integers(256, size=(2, size, size, 3), dtype=np.uint8) for size in sizes]
    found = [worker.extract(opened, each, ["features"], None, own) for each, own in zip(networks, pixels, strict=True)]
    assert len(loaded) == loads and sizes[1] < sizes[0]
    for network, own, extracted in zip(networks, pixels, found, strict=True):
        afresh = describe.open_network(model, network, "cpu")(own)
        assert np.array_equal(extracted.outputs["features"], afresh["features"])


def test_a_twin_is_the_same_on_any_number_of_threads(monkeypatch):
    twins = []
    for threads in (1, 4):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        net = nn.Sequential(timm.create_model("test_resnet"), nn.Linear(8, 8), nn.Linear(8, 8))
        net[2].weight = net[1].weight
        redraw(net, Twin("he-normal", 0))
        twins.append(nn.utils.parameters_to_vector(net.parameters()))
    assert torch.equal(*twins)
