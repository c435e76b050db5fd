"""`load_model` and `list_models` load in the caller's process, which they must leave as it was."""

import argparse
import logging
import os
import random
import sys

import numpy as np
import pytest
import timm
import torch
import transformers
from huggingface_hub.utils import are_progress_bars_disabled

from kiteray import ModelError, list_models
from kiteray.models.catalogue.names import parse_name
from kiteray.models.loaders import load

FACTORY = """
from torch import nn

class Net(nn.Conv2d):
    def forward(self, pixels):
        import imported_late
        return super().forward(pixels)

def build():
    return Net(3, 4, 3)
"""


def state():
    hook = transformers.logging.set_tqdm_hook(None)
    transformers.logging.set_tqdm_hook(hook)
    return {
        "path": list(sys.path),
        "environment": dict(os.environ),
        "random": random.getstate(),
        "numpy": np.random.get_state()[1].tolist(),
        "torch": (torch.get_rng_state().tolist(), torch.is_grad_enabled(), torch.get_num_threads()),
        "safe globals": set(torch.serialization.get_safe_globals()),
        "verbosity": transformers.logging.get_verbosity(),
        "bars": (transformers.logging.is_progress_bar_enabled(), are_progress_bars_disabled(), hook),
    }


def test_a_factory_is_imported_from_its_folder_only_while_it_loads(tmp_path, monkeypatch):
    (tmp_path / "own_factory.py").write_text(FACTORY)
    (tmp_path / "imported_late.py").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    before = state()
    assert load(parse_name("python:own_factory:build"), 16).net.out_channels == 4
    with pytest.raises(ModelError, match="cannot import") as raised:
        load(parse_name("python:own_factory:absent"))
    assert state() == before and isinstance(raised.value.__cause__, AttributeError)


def test_transformers_is_quiet_only_while_it_loads(tiny_vit, caplog, capsys):
    with caplog.at_level(logging.INFO, "transformers"):
        before = state()
        load(parse_name(tiny_vit))
        assert not list_models(tiny_vit)[0].problem
        assert state() == before and not capsys.readouterr().err


def test_a_checkpoint_with_other_classes_draws_none_of_the_callers_random_numbers(tmp_path):
    torch.save(timm.create_model("test_resnet", num_classes=3).state_dict(), tmp_path / "own.pt")
    with torch.serialization.safe_globals([argparse.Namespace]):
        before = state()
        assert load(parse_name(f"test_resnet@{tmp_path / 'own.pt'}")).net.num_classes == 3
        assert state() == before
