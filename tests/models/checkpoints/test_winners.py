"""A saved winner as a model to rank and to train again, and what a run says of its models."""

import argparse
import json
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from torch import nn

import factories
import kiteray
from kiteray.models.catalogue.names import module_source, parse_name
from kiteray.models.loaders import load
from samples import QUICK, as_if_trained

HERE = {"address": "in-process"}


class Listener(kiteray.Observer):
    def __init__(self):
        self.heard = []

    def plan(self, topic, text):
        self.heard.append(text)

    def warn(self, text):
        self.heard.append(text)


def winner_of(shapes, home, model, **settings):
    earlier = set(home.glob("winners/*"))
    ranking = kiteray.rank(shapes, model, scores="ta", probe_size=12, precision="fp32", **HERE, **settings)
    kiteray.verify(ranking.run_id, top=1, epochs=1, **HERE)
    [path] = set(home.glob("winners/*")) - earlier
    return path, ranking


@torch.no_grad()
def assert_is_the_winner(backbone, path):
    classifier, image = kiteray.load_classifier(path), backbone.dummy_input()
    features, logits = backbone.run(backbone.net, image)
    assert backbone.preprocessing == classifier.preprocessing
    torch.testing.assert_close((features, logits()), (classifier.features(image), classifier(image)))


def test_a_winner_is_a_model_without_the_files_that_it_came_from(shapes, home, tmp_path):
    args = argparse.Namespace(gp="max", img_size=48, mean=[0.3] * 3)
    torch.save({"args": args, "model": as_if_trained(timm.create_model("test_resnet")).state_dict()}, tmp_path / "a.pt")
    first, _ = winner_of(shapes, home, f"test_resnet@{tmp_path / 'a.pt'}::model", squash=True)
    (tmp_path / "a.pt").unlink()
    backbone = load(parse_name(str(first)))
    assert_is_the_winner(backbone, first)
    assert (backbone.net.global_pool.pool_type, backbone.preprocessing.geometry.mode) == ("max", "squash")
    second, ranking = winner_of(shapes, home, first)
    first.unlink()
    assert (ranking.best, ranking.ranking[0].resolution) == (f"kiteray:{first}", 48)
    assert_is_the_winner(load(parse_name(str(second))), second)


@pytest.mark.parametrize("format", [1, 2])
def test_a_cut_winner_keeps_its_cut_at_any_size(shapes, tmp_path, format):
    torch.save(as_if_trained(timm.create_model("test_vit")).state_dict(), tmp_path / "vit.pt")
    model = kiteray.load_model(f"test_vit@{tmp_path / 'vit.pt'}", 3, layer="blocks.2", resolution=96)
    image = load(parse_name("test_vit"), 96, False).dummy_input()
    about = {"format": format, "model": "timm:test_vit@gone.pt", "folder": None, "layer": "blocks.2"}
    about |= {"classes": list("abc"), "pixel_range": None, "sample_logits": model(image)[0].tolist()}
    about |= {"preprocessing": json.loads(json.dumps(model.preprocessing, default=vars))}
    about |= {"task": "classes"} if format == 2 else {}
    safetensors.torch.save_file(model.state_dict(), path := tmp_path / "w.safetensors", {"kiteray": json.dumps(about)})
    for source in (parse_name(str(path)), module_source(kiteray.load_classifier(path), "own")):
        torch.testing.assert_close(load(source).features(image), model.features(image))
    earlier = kiteray.load_model(path, 3, layer="blocks.0").features(image)
    torch.testing.assert_close(earlier, model.net.blocks[0](model.net._pos_embed(model.net.patch_embed(image))).mean(1))
    [row] = kiteray.rank(shapes, str(path), scores="kite", twins=1, probe_size=6, **HERE).ranking
    assert (row.resolution, row.twin_resolution) == (96, 64)
    assert row.parameters < sum(tensor.numel() for tensor in model.net.blocks.parameters())


def test_a_winner_never_chooses_code_to_run():
    [path] = (Path(__file__).parents[2] / "store/release_0_1_0/home/winners").iterdir()
    assert "never chooses code to run" in kiteray.list_models(path)[0].problem


def test_the_part_taken_is_said_and_stored_on_a_repeat_too(shapes, tmp_path):
    state = as_if_trained(timm.create_model("test_resnet")).state_dict()
    torch.save({"student": state, "teacher": state}, tmp_path / "dino.pt")
    for forwarded in (36, 0):
        listener = Listener()
        ranking = kiteray.rank(
            shapes, f"test_resnet@{tmp_path}/dino.pt", scores="ta", observer=listener, **QUICK, **HERE
        )
        [note] = [note for note in kiteray.load_run(ranking.run_id).notes if "checkpoint's teacher" in note]
        assert note in listener.heard and "::student" in note and ranking.work.images_forwarded == forwarded


def test_names_and_modules_mix_in_one_dict(shapes, tiny_cnn):
    ranking = kiteray.rank(shapes, {"mine": factories.small(), "theirs": tiny_cnn}, scores="ta", **QUICK, **HERE)
    assert {row.model for row in ranking.ranking} == {"module:mine", tiny_cnn}


class OverflowsUntrained(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 6, 3)
        self.gain = nn.Parameter(torch.zeros(()))  # which is 1 in a twin

    def forward(self, pixels):
        return super().forward(pixels) * (1000 * self.gain).exp()


def test_a_twin_that_fails_costs_only_the_scores_that_need_it(shapes):
    models = {"overflows": OverflowsUntrained(), "sound": factories.small()}
    ranking = kiteray.rank(shapes, models, scores=["ta", "kite"], sort_by="ta", **QUICK, **HERE)
    scores = {row.model: row.scores for row in ranking.ranking}
    assert not ranking.failed and scores["module:sound"]["kite"].value and scores["module:overflows"]["ta"].value
    assert "twin failed: its features hold NaN" in scores["module:overflows"]["kite"].reason
    assert any(note.startswith("module:overflows has no kite") for note in ranking.notes)


@pytest.mark.parametrize(("reference", "reason"), [("resnet188", "no model"), ("python:factories:overflowing", "NaN")])
def test_a_reference_that_fails_costs_only_the_scores_that_need_it(shapes, tiny_cnn, reference, reason):
    [row] = kiteray.rank(shapes, tiny_cnn, scores=["ta", "rsa"], reference_model=reference, **QUICK, **HERE).ranking
    assert row.scores["ta"].value and "the reference model failed" in row.scores["rsa"].reason
    assert reason in row.scores["rsa"].reason
