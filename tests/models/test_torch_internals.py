"""These fail when torch moves something private that kiteray uses, and show what kiteray then falls back on."""

import copy
import platform
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import kiteray
from kiteray.models.catalogue.names import module_source
from kiteray.models.forward import complexity
from kiteray.models.forward.optimize import pack_linear_weights
from kiteray.models.loaders import load
from kiteray.models.torch_internals import leaf_of, uncompiled


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="weights are packed only on x86")
@pytest.mark.parametrize("bias", [True, False])
@torch.no_grad()
def test_onednns_operators_compute_a_linear_layer(bias):
    layer, rows = nn.Linear(32, 8, bias), torch.randn(3, 5, 32)
    packed = copy.deepcopy(layer)
    assert pack_linear_weights(packed, torch.float32) == layer.weight.nbytes
    torch.testing.assert_close(packed(rows), layer(rows))


@pytest.mark.parametrize(
    "operators",
    [
        {},
        {"_reorder_linear_weight": lambda: None},
        {"_reorder_linear_weight": id, "_linear_pointwise": lambda x, *_: x},
    ],
    ids=["absent", "other arguments", "other result"],
)
def test_without_those_operators_layers_stay_plain(monkeypatch, operators):
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**operators))
    layer = nn.Linear(4, 2)
    assert pack_linear_weights(layer) == 0 and "forward" not in vars(layer)


def test_a_compiled_module_is_unwrapped():
    net = nn.Sequential(nn.Conv2d(3, 4, 3))
    compiled = torch.compile(net, backend="eager")
    assert compiled is not net and uncompiled(compiled) is net and uncompiled(net) is net
    assert type(load(module_source(nn.DataParallel(compiled), "own"), 16).net) is nn.Sequential


def test_an_autograd_graph_names_its_parameters():
    weight = torch.ones(2, requires_grad=True)
    node = weight.sum().grad_fn
    assert leaf_of(node) is None and leaf_of(node.next_functions[0][0]) is weight


def test_without_those_names_every_parameter_is_counted(monkeypatch):
    backbone = load(module_source(nn.Sequential(nn.Conv2d(3, 4, 1), nn.Conv2d(4, 2, 1)), "own"), 16)
    assert complexity.measure_network(backbone, ["0"])[1]["cut:0"].parameters == 16
    monkeypatch.setattr(complexity, "leaf_of", lambda node: None)
    assert complexity.measure_network(backbone, ["0"])[1]["cut:0"].parameters == 26


def test_no_other_module_uses_them():
    private = re.compile(r"torch\.ops|torch(\.\w+)*\._[a-zA-Z]|_orig_mod")
    files = Path(kiteray.__file__).parent.rglob("*.py")
    assert [file.name for file in files if private.search(file.read_text(encoding="utf-8"))] == ["torch_internals.py"]
