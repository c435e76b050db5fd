import gc
import json
import logging
import shutil
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import factories
import kiteray
from kiteray.progress import Observer
from kiteray.tasks import METRICS
from kiteray.training.recipes import Profile
from kiteray.training.trainer import Trainer
from kiteray_cli.main import app
from samples import Timekeeper, make_shapes, rows_of

pytestmark = pytest.mark.usefixtures("engine")
SMALL = {"resolution": 32, "precision": "fp32", "scores": "ta"}
BRIEF = {"method": "full", "epochs": 5, "recipes": "gentle", "learning_rates": [1e-3, 0.5]}
HERE = {"address": "in-process"}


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
    options = ["--epochs", "8", "--mirror", "--augmentation", "strong", "--output", tmp_path / "out.json"]
    result = CliRunner().invoke(
        app, ["verify", "latest", "--method", "full", *map(str, options)], catch_exceptions=False
    )
    document = json.loads((tmp_path / "out.json").read_text())
    winner = document["results"][0]
    assert document["images"] == {"training": 60, "validation": 15, "test": 30}
    assert {(trial["model"], trial["recipe"]) for trial in document["trials"]} == {
        *((model, recipe) for model in (tiny_cnn, tiny_vit) for recipe in ("gentle", "layer-wise")),
        (tiny_cnn, "live"),
    }
    assert document["steps"] == sum(trial["rounds"][-1]["steps"] for trial in document["trials"]) <= 5 * 15
    assert winner["epochs"] == 8 and winner["test_accuracy"]["low"] < winner["test_accuracy"]["value"]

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
    result = kiteray.verify(ranking, epochs=1, recipes="gentle", learning_rates=[0.05])
    [winner] = result.results
    assert result.steps == 8 and (winner.learning_rate, winner.epochs) == (None, 0)
    assert accuracy_on(data / "test", kiteray.load_classifier(result.saved)) == winner.head_test_accuracy
    assert "more epochs than were asked" in result.notes[-2] and "Only the head was kept" in result.notes[-1]


def test_an_interrupted_run_resumes_and_a_damaged_checkpoint_is_made_again(data, tiny_cnn, home, caplog):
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
    assert (calm.steps, resumed.steps, resumed.results) == (12, 6, calm.results)
    assert kiteray.verify(ranking, **BRIEF).steps == 0
    [checkpoint] = home.glob("cache/checkpoints/*")
    checkpoint.write_bytes(b"damaged")
    with patch.object(logging.getLogger("ray"), "handlers", [caplog.handler]):
        assert kiteray.verify(ranking, **BRIEF).steps == 9
        gc.collect()  # Ray prints an error that nobody read when its reference is freed
    assert "Unhandled error" not in caplog.text
    assert torch.equal(kiteray.load_classifier(calm.saved).head.weight, weights)


def test_a_budget_too_short_for_training_leaves_the_heads_of_cut_networks(data, tiny_cnn, clock):
    ranking = kiteray.rank(data, tiny_cnn, layers=True, **SMALL)
    del ranking.settings["group_column"]  # as in a run from before a setting was added
    result = kiteray.verify(ranking, top=2, budget="1m", epochs=None, observer=Timekeeper(clock, "Timing"))
    assert ranking.best_layer == ranking.ranking[0].layer
    assert result.steps == 0 and "Only heads are trained" in result.notes[-1]
    assert {row.layer for row in result.results} == {row.layer for row in ranking.ranking[:2]}
    assert accuracy_on(data / "test", kiteray.load_classifier(result.saved)) == result.results[0].head_test_accuracy


def test_bad_requests_name_their_cause(data, tiny_cnn):
    ranking = kiteray.rank(data, tiny_cnn, **SMALL)
    for settings, message in (
        ({"budget": "5"}, "budget must be a time such as 90s"),
        ({"recipes": "brisk"}, "recipes must be 'gentle', 'layer-wise' or 'live'"),
        ({"augmentation": "wild"}, "augmentation must be 'none', 'light' or 'strong'"),
        ({"models": "resnet18"}, "unknown model of this run"),
        ({"save": tiny_cnn.partition("@")[2]}, "it is an input"),
    ):
        with pytest.raises(kiteray.InputError, match=message):
            kiteray.verify(ranking, **settings)
    ranking.target.source = "moved"
    with pytest.raises(kiteray.InputError, match="give --target"):
        kiteray.verify(ranking)


class Listener(Observer):
    def __init__(self):
        self.events = []

    def warn(self, text):
        self.events.append(text)

    def progress(self, stage, done, total):
        self.events.append(stage)


def test_a_short_budget_is_said_before_the_work_and_a_plan_belongs_to_its_hardware(data, clock, monkeypatch):
    module, listener = factories.normed(), Listener()
    ranking = kiteray.rank(data, module, **SMALL, **HERE)
    monkeypatch.setattr(Trainer, "profile", lambda *_: Profile(True, 0.1, load_seconds=0, step_seconds=1))
    settings = {"models": module, "budget": "1m", "epochs": 100, **HERE}
    result = kiteray.verify(ranking, observer=listener, **settings)
    warning = "The budget allows 16 of 188 steps, which is too few to show what fine-tuning gains; the full training"
    assert result.steps == 3 * 16 and result.notes[1].startswith(warning) and result.notes[1].endswith("--budget 12m.")
    assert listener.events.index(result.notes[1]) < listener.events.index("Heads")

    monkeypatch.setattr(Trainer, "profile", lambda *_: Profile(True, 0.1, load_seconds=0, step_seconds=0.5))
    assert kiteray.verify(ranking, **settings).steps == 0
    monkeypatch.setattr("platform.node", lambda: "a faster machine")
    assert kiteray.verify(ranking, **settings).steps == 3 * 32


def test_a_round_that_the_deadline_cuts_does_not_count(data, tiny_cnn, clock):
    ranking = kiteray.rank(data, tiny_cnn, **SMALL)
    result = kiteray.verify(ranking, observer=Timekeeper(clock, "Round 2/3"), budget="10h", **BRIEF | {"epochs": 160})
    assert result.results[0].epochs == pytest.approx(160 / 3) and result.steps == 2 * 100
    assert "The time ran out in round 2 of 3" in result.notes[1]
    assert accuracy_on(data / "test", kiteray.load_classifier(result.saved)) == result.results[0].test_accuracy.value


@pytest.mark.parametrize("rates", [[1e-4, 0.9], [0.9]])
def test_a_trial_that_diverges_loses_and_fails_nothing(data, rates):
    module = torch.nn.Sequential(factories.small(), factories.Brittle())
    ranking = kiteray.rank(data, module, **SMALL, **HERE)
    result = kiteray.verify(ranking, models=module, **BRIEF | {"learning_rates": rates}, **HERE)
    assert result.results[0].learning_rate == (1e-4 if len(rates) > 1 else None) and not result.failed
    assert [each.validation_accuracy for each in result.trials[-1].rounds] == [None]
    assert "Training diverged for module:Sequential (gentle, at a rate of 0.9)." in result.notes
    assert json.loads(result.model_dump_json())["results"][0]["test_accuracy"]["value"] > 0


def test_a_late_divergence_loses_too_and_validation_orders_heads_and_trials_alike(data):
    models = {
        "brittle": torch.nn.Sequential(factories.normed(), factories.Brittle(steps=20)),
        "blind": factories.blind(),
    }
    ranking = kiteray.rank(data, models, **SMALL, **HERE)
    ranking.ranking.sort(key=lambda row: row.model != "module:brittle")  # the first pick is never dropped
    result = kiteray.verify(ranking, models=models, method="full", recipes="gentle", **HERE)
    [rounds] = [trial.rounds for trial in result.trials if trial.model == "module:brittle"]
    assert [(each.steps, each.validation_accuracy is None) for each in rounds] == [(16, False), (33, True)]
    assert {row.model: row.recipe for row in result.results} == {"module:brittle": None, "module:blind": "gentle"}
    assert result.results[0].validation_accuracy > result.results[1].validation_accuracy


@pytest.mark.parametrize("killed", [False, True])
def test_running_out_of_memory_halves_the_batch_and_changes_nothing_else(data, killed, capfd):
    body, weights = factories.small(), []
    for most in (32, 16):
        module = torch.nn.Sequential(body, factories.Hungry(most, killed))
        module.register_buffer("name", torch.tensor(most))  # so that the two do not share their trials
        ranking = kiteray.rank(data, module, **SMALL)
        result = kiteray.verify(ranking, models=module, **BRIEF | {"learning_rates": [1e-3]})
        assert any("to fit in memory" in note for note in result.notes) == (most < 32)
        weights.append(kiteray.load_classifier(result.saved, module).net[0][0].weight)
    assert torch.allclose(*weights, atol=1e-4) and not torch.allclose(weights[0], body[0].weight, atol=1e-3)
    assert capfd.readouterr().out == ""


def test_multi_label_and_regression_targets_are_trained_and_predicted_in_their_own_terms(data, tmp_path):
    from sklearn.metrics import average_precision_score, r2_score

    frame = pd.DataFrame(
        [
            (str(data / split / path), label, split)
            for split in ("train", "test")
            for path, label in rows_of(data / split)
        ],
        columns=["path", "shape", "split"],
    )
    frame["tags"] = [["round"] if shape == "circle" else ["straight", shape] for shape in frame["shape"]]
    frame["moment"] = [1.7e9 + np.asarray(Image.open(path)).mean() for path in frame.path]
    frame["red"] = [np.asarray(Image.open(path))[..., 0].mean() / 1000 for path in frame.path]
    module, test = factories.normed(), frame[frame.split == "test"]
    generator_state = torch.get_rng_state()

    def trained(columns):
        ranking = kiteray.rank(frame, module, label_column=columns, **SMALL, **HERE)
        result = kiteray.verify(ranking, target=frame, models=module, method="full", epochs=16, **HERE)
        score, model = result.results[0].test_accuracy, kiteray.load_classifier(result.saved, module)
        assert result.steps == 3 * 30 and 0.3 < score.low <= score.value <= score.high <= 1 and score.value > 0.7
        assert f"in {METRICS[result.metric].label} on the test images" in result.verdict
        assert result.task == ranking.target.task
        return model, score.value

    for columns in (["moment"], ["moment", "red"]):
        model, value = trained(columns)
        assert model.classes == columns and r2_score(test[columns], model.predict(test.path)) == pytest.approx(
            value, 1e-3
        )
    assert model(model.preprocess(test.path))[:, 1].tolist() == pytest.approx(np.array(model.predict(test.path))[:, 1])
    model, value = trained("tags")
    assert torch.equal(torch.get_rng_state(), generator_state)
    logits = model(model.preprocess(test.path)).detach()
    flags = [[name in tags for name in model.classes] for tags in test.tags]
    assert average_precision_score(flags, logits) == pytest.approx(value, 1e-3)
    assert model.predict(test.path) == [list(np.compress(row > 0, model.classes)) for row in logits]
