"""The catalogue: listing it offline, picking from it behind a stand-in for the Hub, and the prior."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter

import pytest
import timm
from huggingface_hub import constants

import kiteray
import stand_in
from kiteray.models.catalogue.entries import catalogue
from kiteray.models.catalogue.licences import why_not_commercial
from kiteray.models.catalogue.names import parse_name
from kiteray.models.catalogue.pretraining import pretraining_in
from kiteray.models.catalogue.zoos import ZOOS, choose_models
from kiteray.models.checkpoints import hub
from kiteray.models.describe import facts_of
from samples import make_hf_folder, make_timm_weights

HERE = {"resolution": 32, "precision": "fp32", "address": "in-process"}
NAMES = [f"tiny/model-{number}" for number in range(30)]


def test_the_most_promising_are_listed_without_torch_or_a_network():
    arguments = ["models", "--zoo", "all", "--top", "10", "--max-params", "30M", "--licence", "commercial", "--json"]
    script = f"""
import sys
from kiteray_cli.main import app
app({arguments}, standalone_mode=False)
assert "torch" not in sys.modules
"""
    rows = json.loads(subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"HF_HUB_OFFLINE": "1"}))
    assert len(rows) == 10 and max(Counter(row["family"] for row in rows).values()) <= 3
    assert len({row["supervision"] for row in rows}) >= 3 and rows[0]["pretraining"] != "ImageNet-1k"
    for row in rows:
        assert row["parameters"] <= 30e6 and not why_not_commercial(row["licence"]) and not row["problem"]
        assert row["pretraining"] in row["reason"]


@pytest.mark.parametrize("pattern", ["*", "*in1k", "resnet18*", "convnext_tiny.*22k*", "mobilenetv3_small_1?0"])
def test_a_wildcard_matches_what_timm_does(pattern):
    own = {source.reference for source in choose_models(f"timm:{pattern}")}
    assert own == {name for name in timm.list_models(pattern, pretrained=True) if f"timm:{name}" in catalogue()}
    assert len(kiteray.list_models(f"timm:{pattern}")) == len(own) > 0


@pytest.mark.parametrize(
    "name", ["timm:resnet18.a1_in1k", *ZOOS["mobile"][::3], ZOOS["classic"][2], "hf:facebook/dinov2-small"]
)
def test_the_catalogue_agrees_with_measuring(name):
    entry, facts = catalogue()[name], facts_of(parse_name(name), None)
    assert (entry.input_size, entry.licence) == (facts.input_size, facts.licence)
    assert entry.parameters == pytest.approx(facts.parameters, rel=0.01)
    assert entry.gflops == pytest.approx(facts.gflops, rel=0.2)


def test_a_tag_tells_the_largest_data_set_and_how_it_was_learnt():
    found = [pretraining_in(tag) for tag in ("fb_in22k_ft_in1k", "fcmae_ft_in1k", "laion2b_ft_in12k_in1k", "mine")]
    assert [each and (each.data, each.supervision) for each in found] == [
        ("ImageNet-21k", "labels"),
        ("ImageNet-1k", "masking"),
        ("LAION-2B", "captions"),
        None,
    ]


def test_the_prior_follows_the_pretraining_and_leaves_copies_of_a_network_to_the_scores(shapes, tiny_cnn, tmp_path):
    copy = f"timm:test_resnet@{make_timm_weights(tmp_path / 'in21k.safetensors', 'test_resnet', seed=1)}"
    plain = kiteray.rank(shapes, [tiny_cnn, copy], scores="overall", **HERE).ranking
    last = plain[1].model
    stated = kiteray.rank(shapes, [tiny_cnn, copy], scores="overall", source_images={last: 10**8}, **HERE).ranking
    assert plain[0].prior == plain[1].prior < stated[0].prior == stated[1].prior
    assert [row.model for row in plain] == [row.model for row in stated]
    both = {"scores": "overall", "source_images": {last: 10**8, plain[0].model: 10**3}}
    assert kiteray.rank(shapes, [tiny_cnn, copy], **both, **HERE).best == last


def test_one_twin_serves_every_model_and_every_cut(shapes, tiny_cnn, tiny_vit):
    run = kiteray.rank(shapes, [tiny_cnn, tiny_vit], scores="kite", twins=2, layers=True, **HERE)
    assert run.work.images_forwarded == 36 * (2 + 2) and all(row.scores["kite"].value for row in run.ranking)
    assert kiteray.rank(shapes, [tiny_cnn, tiny_vit], scores="kite", twins=2, **HERE).work.images_forwarded == 0


@pytest.fixture
def tiny_hub(tmp_path, monkeypatch):
    """Of its catalogue, the second checkpoint is missing and the third is damaged."""
    repositories = {name: stand_in.tiny_repository(seed) for seed, name in enumerate(NAMES) if seed != 1}
    size = len(repositories[NAMES[0]]["model.safetensors"])
    repositories[NAMES[2]]["model.safetensors"] = b"damaged"
    with stand_in.serving(repositories) as (address, sent):
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(hub, "_offline_until", 0)
        monkeypatch.setenv("KITERAY_CATALOGUE", str(stand_in.write_catalogue(tmp_path / "tiny.csv", NAMES, size)))
        yield size, sent


class Plan(kiteray.Observer):
    def __init__(self, sent):
        self.sent, self.lines = sent, {}

    def plan(self, topic, text):
        self.lines.setdefault(topic, (text, len(self.sent)))


def test_only_the_picks_are_fetched_and_one_that_cannot_be_had_gives_its_place_to_the_next(shapes, tiny_hub):
    size, sent = tiny_hub
    run = kiteray.rank(
        shapes, zoo="all", scores="probe", max_download=8.5 * size, observer=(plan := Plan(sent)), **HERE
    )
    fetched = {repository: length for repository, name, length in sent if name == "model.safetensors"}
    assert {row.model for row in run.ranking} == {f"hf:{name}" for name in (NAMES[0], *NAMES[3:10])}
    assert [each.model for each in run.excluded] == [f"hf:{name}" for name in NAMES[1:3]] and not run.failed
    assert fetched.keys() == {NAMES[0], *NAMES[2:10]} and sum(fetched.values()) <= 8.5 * size
    assert plan.lines["Download"][1] == 0 and "of the 30 checkpoints" in plan.lines["Catalogue"][0]


def test_a_selection_picks_what_its_budget_can_score_and_a_limit_can_leave_nothing(shapes, tiny_hub, clock):
    run = kiteray.select(shapes, zoo="all", budget=90, method="linear", top=1, **HERE)
    assert 2 <= len(run.ranking) < 10 and run.model.classes and run.settings["models"][0] == f"hf:{NAMES[0]}"
    with pytest.raises(kiteray.NothingRanked, match="No checkpoint of the catalogue is within the limits"):
        kiteray.rank(shapes, zoo="all", max_params="1k", **HERE)


def test_a_damaged_catalogue_is_refused_with_its_line(tmp_path, monkeypatch):
    file = stand_in.write_catalogue(tmp_path / "bad.csv", NAMES[:2], "large")
    monkeypatch.setenv("KITERAY_CATALOGUE", str(file))
    with pytest.raises(kiteray.InputError, match="line 2, download_bytes"):
        kiteray.list_models(zoo="all")


@pytest.mark.parametrize(
    ("header", "licence", "is_commercial"),
    [
        ("license:\n- mit\n- apache-2.0", "mit and apache-2.0", True),
        ("license: [mit, cc-by-nc-4.0]", "mit and cc-by-nc-4.0", False),
        ("license: {name: mit}", None, False),
        ("license: [mit\n  tags: :", None, False),
        ("license: cc-by-nd-4.0", "cc-by-nd-4.0", False),
        ("license: bsl-1.1", "bsl-1.1", False),
    ],
)
def test_any_model_card_gives_a_licence_or_none(header, licence, is_commercial, tiny_vit, tmp_path):
    folder = shutil.copytree(tiny_vit.removeprefix("hf:"), tmp_path / "model")
    (folder / "README.md").write_text(f"---\n{header}\n---\n")
    [listed] = kiteray.list_models(folder)
    assert (listed.licence, listed.problem) == (licence, None)
    assert bool(kiteray.list_models(folder, licence="commercial")) == is_commercial


def test_an_adapter_is_bound_by_the_licence_of_its_base(tmp_path):
    base, adapter = make_hf_folder(tmp_path / "base", "vit"), tmp_path / "adapter"
    adapter.mkdir()
    (adapter / "adapter_config.json").write_text(
        json.dumps({"peft_type": "LORA", "base_model_name_or_path": str(base)})
    )
    for folder, licence in ((base, "cc-by-nc-4.0"), (adapter, "mit")):
        (folder / "README.md").write_text(f"---\nlicense: {licence}\n---\n")
    assert kiteray.list_models(adapter)[0].licence == "mit and cc-by-nc-4.0"
    assert not kiteray.list_models(adapter, licence="commercial")
