"""Checkpoints of a module that wraps a known network with weights of its own."""

import pytest
import timm
import torch

from kiteray import ModelError
from kiteray.models.catalogue.names import parse_name
from kiteray.models.loaders import load


def loaded(tmp_path, extra):
    state = {f"backbone.{key}": each for key, each in timm.create_model("test_vit").state_dict().items()}
    saved = {"state_dict": state | dict.fromkeys(extra, torch.ones(3)), "optimizer": {"exp_avg": torch.ones(3)}}
    torch.save(saved, tmp_path / "wrapped.pt")
    return load(parse_name(f"timm:test_vit@{tmp_path}/wrapped.pt"))


def test_the_wrappers_own_layers_are_named(tmp_path):
    assert loaded(tmp_path, []).notes == ["its weights are the checkpoint's state_dict.backbone"]
    assert "the file's pool, pre stayed out" in loaded(tmp_path, ["pool.p", "pre.weight"]).notes[-1]


@pytest.mark.parametrize("key", ["prompt_embeddings", "backbone.rel_pos_bias.table", "backbone.rope.periods"])
def test_prompts_and_positions_that_would_be_lost_are_refused(tmp_path, key):
    with pytest.raises(ModelError, match=f"another architecture, which also has {key.removeprefix('backbone.')}"):
        loaded(tmp_path, [key])
