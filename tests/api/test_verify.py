import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import factories
import kiteray
from kiteray.progress import Observer
from kiteray.results.ranking import ScoreValue
from kiteray.results.verification import Finisher, judge_ranking
from kiteray.selection.finetuning import survivors
from kiteray_cli.main import app
from samples import make_shapes, rows_of

pytestmark = pytest.mark.usefixtures("engine")
SMALL = {"resolution": 32, "precision": "fp32", "scores": "ta"}
BRIEF = {"method": "full", "epochs": 4, "learning_rates": [1e-3, 0.5]}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("verify")
    make_shapes(root / "train", range(25))
    make_shapes(root / "test", range(30, 40))
    return root


def accuracy_on(folder, classifier):
    paths, labels = zip(*rows_of(folder), strict=True)
    return np.mean(np.array(classifier.predict(folder / path for path in paths)) == labels)


def test_the_winner_is_trained_saved_and_loaded_by_the_printed_lines(data, tiny_cnn, tiny_vit, tmp_path, monkeypatch):
    kiteray.rank(data, [tiny_cnn, tiny_vit], **SMALL)
    options = ["--epochs", "8", "--learning-rate", "1e-3", "--learning-rate", "0.5", "--output", tmp_path / "out.json"]
    result = CliRunner().invoke(
        app, ["verify", "latest", "--method", "full", *map(str, options)], catch_exceptions=False
    )
    document = json.loads((tmp_path / "out.json").read_text())
    winner = document["results"][0]
    assert document["images"] == {"training": 60, "validation": 15, "test": 30}
    assert document["steps"] == 4 * 4 + 2 * 4 + 8 * sum(row["epochs"] > 8 for row in document["results"])
    assert winner["learning_rate"] == 1e-3 and winner["test_accuracy"]["low"] < winner["test_accuracy"]["value"]

    monkeypatch.chdir(tmp_path)
    shutil.copy(data / "test/stripe/stripe30.png", "image.jpg")
    exec(result.stdout.rpartition("\n\n")[2], names := {})
    assert names["model"].classes == ["circle", "square", "stripe"]
    assert accuracy_on(data / "test", names["model"]) == winner["test_accuracy"]["value"] > 0.5


def test_fine_tuning_moves_the_network_and_a_linear_run_does_not(data, tmp_path):
    module = factories.small()
    ranking = kiteray.rank(data, module, **SMALL)
    for method, moved in (("linear", False), ("full", True)):
        result = kiteray.verify(
            ranking, models=module, save=tmp_path / "winner.safetensors", **BRIEF | {"method": method}
        )
        classifier = kiteray.load_classifier(result.saved, module)
        assert torch.equal(classifier.net[0].weight, module[0].weight) != moved == (result.steps > 0)
        assert accuracy_on(data / "test", classifier) == result.results[0].test_accuracy.value
    image = Image.open(data / "test/circle/circle30.png")
    assert torch.equal(*classifier.preprocess([image, np.asarray(image)]))
    for one in (image, np.asarray(image), np.asarray(image.convert("L")), image.filename):
        for method in (classifier.predict, classifier.preprocess):
            with pytest.raises(kiteray.InputError, match="a list of images"):
                method(one)
    with pytest.raises(kiteray.InputError, match="pass that as `model`"):
        kiteray.load_classifier(result.saved)
    with pytest.raises(kiteray.ModelError, match="is not the network"):
        kiteray.load_classifier(result.saved, torch.nn.Sequential(*module, torch.nn.Sigmoid()))
    with pytest.raises(kiteray.InputError, match="was not saved by"):
        kiteray.load_classifier(image.filename)


def test_a_network_that_training_ruins_is_not_the_one_saved(data, tiny_cnn):
    ranking = kiteray.rank(data, tiny_cnn, **SMALL)
    result = kiteray.verify(ranking, epochs=1, learning_rates=[0.9])
    [winner] = result.results
    assert result.steps == 8 and (winner.learning_rate, winner.epochs) == (None, 0)
    assert accuracy_on(data / "test", kiteray.load_classifier(result.saved)) == winner.head_test_accuracy
    assert "more epochs than were asked" in result.notes[-2] and "Only the head was kept" in result.notes[-1]


def test_an_interrupted_run_resumes_and_a_damaged_checkpoint_is_made_again(data, tiny_cnn, home):
    class Interrupter(Observer):
        def progress(self, stage, done, total):
            if stage == "Round 2/3":
                raise InterruptedError

    ranking = kiteray.rank(data, tiny_cnn, **SMALL)
    calm = kiteray.verify(ranking, **BRIEF)
    weights = kiteray.load_classifier(calm.saved).head.weight
    shutil.rmtree(home)
    kiteray.rank(data, tiny_cnn, **SMALL)  # features in other batches differ in their last bits, which training shows
    with pytest.raises(InterruptedError):
        kiteray.verify(ranking, observer=Interrupter(), **BRIEF)
    resumed = kiteray.verify(ranking, **BRIEF)
    assert (calm.steps, resumed.steps, resumed.results) == (10, 6, calm.results)
    assert kiteray.verify(ranking, **BRIEF).steps == 0
    [checkpoint] = home.glob("cache/checkpoints/*")
    checkpoint.write_bytes(b"damaged")
    assert kiteray.verify(ranking, **BRIEF).steps == 8
    assert torch.equal(kiteray.load_classifier(calm.saved).head.weight, weights)


def test_a_budget_too_short_for_training_leaves_the_heads_of_cut_networks(data, tiny_cnn):
    ranking = kiteray.rank(data, tiny_cnn, layers=True, **SMALL)
    del ranking.settings["group_column"]  # as in a run from before a setting was added
    result = kiteray.verify(ranking, top=2, budget="0.01s", epochs=None)
    assert ranking.best_layer == ranking.ranking[0].layer
    assert result.steps == 0 and "Only heads were trained" in result.notes[-1]
    assert {row.layer for row in result.results} == {row.layer for row in ranking.ranking[:2]}
    assert accuracy_on(data / "test", kiteray.load_classifier(result.saved)) == result.results[0].head_test_accuracy


def test_bad_requests_name_their_cause(data, tiny_cnn):
    ranking = kiteray.rank(data, tiny_cnn, **SMALL)
    for settings, message in (
        ({"budget": "5"}, "budget must be a time such as 90s"),
        ({"models": "resnet18"}, "unknown model of this run"),
        ({"save": tiny_cnn.partition("@")[2]}, "it is an input"),
    ):
        with pytest.raises(kiteray.InputError, match=message):
            kiteray.verify(ranking, **settings)
    ranking.target.source = "moved"
    with pytest.raises(kiteray.InputError, match="give --target"):
        kiteray.verify(ranking)


def test_halving_drops_learning_rates_before_models_and_keeps_the_favourite():
    class Trial(SimpleNamespace):
        __hash__, __eq__ = object.__hash__, object.__eq__

    def kept(names, favourite):
        marks = {Trial(entrant=name[0], name=name): -place for place, name in enumerate(names.split())}
        return " ".join(trial.name for trial in survivors(marks, favourite))

    assert kept("a1 a2 a3 b1 b2 b3 c1 c2 c3", "a") == "a1 b1 c1 a2 a3"
    assert kept("a1 b1 c1 d1", "d") == "a1 b1 d1"


@pytest.mark.parametrize(
    ("lows", "outcome"),
    [([None], "unchecked"), ([None, -0.1], "held"), ([-0.01, None], "tied"), ([0.01, None], "overturned"),
     ([None, 0.01], "tied")],
)  # fmt: skip
def test_the_verdict_follows_the_paired_interval(lows, outcome):
    rows = [
        Finisher.model_construct(
            model=f"m{index}",
            layer=None,
            epochs=1,
            rank=2 if low else 1,
            test_accuracy=ScoreValue(value=0.9),
            lead=low and ScoreValue(value=low + 0.02, low=low, high=low + 0.04),
        )
        for index, low in enumerate(lows)
    ]
    assert judge_ranking(rows)[0] == outcome and "Take m0" in judge_ranking(rows)[1]
    rows[lows.index(None)].rank = 2
    assert judge_ranking(rows)[0] == outcome.replace("held", "unchecked")


def test_a_ranking_that_held_owns_up_to_bare_heads_and_a_rival_ahead():
    common = {"layer": None, "epochs": 0}
    first = Finisher.model_construct(model="a", rank=1, test_accuracy=ScoreValue(value=0.94), lead=None, **common)
    lead = ScoreValue(value=0.025, low=-0.01, high=0.06)
    rival = Finisher.model_construct(model="b", rank=2, test_accuracy=ScoreValue(value=0.965), lead=lead, **common)
    outcome, verdict = judge_ranking([first, rival])
    assert outcome == "held" and "for heads alone" in verdict and "b is +2.5 points (-1.0 to +6.0)" in verdict
