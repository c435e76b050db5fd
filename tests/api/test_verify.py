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
from kiteray.tasks import METRICS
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
    assert {trial["model"] for trial in document["trials"]} == {tiny_cnn, tiny_vit} and document["learnt_from"] == 75
    assert document["steps"] > sum(trial["rounds"][-1]["steps"] for trial in document["trials"]) > 0
    assert 0 < winner["epochs"] <= 8 and winner["test_accuracy"]["low"] < winner["test_accuracy"]["value"]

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
        assert torch.equal(classifier.net[2].weight, module[2].weight) != moved == (result.steps > 0)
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
    result = kiteray.verify(ranking, epochs=10, recipes="gentle", learning_rates=[0.5])
    [winner] = result.results
    assert result.steps and (winner.learning_rate, winner.epochs) == (None, 0)
    assert accuracy_on(data / "test", kiteray.load_classifier(result.saved)) == winner.head_test_accuracy
    assert any("winner is a head alone" in note or "diverged" in note for note in result.notes)


def test_a_repeat_trains_nothing_and_a_damaged_checkpoint_is_made_again(data, tiny_cnn, home, caplog):
    ranking, brief = kiteray.rank(data, tiny_cnn, **SMALL), BRIEF | {"learning_rates": [1e-3]}
    calm, again = (kiteray.verify(ranking, **brief) for _ in range(2))
    assert calm.steps > again.steps == 0 and again.results == calm.results and again.ended == "limit"
    for checkpoint in home.glob("cache/checkpoints/*"):
        checkpoint.write_bytes(b"damaged")
    with patch.object(logging.getLogger("ray"), "handlers", [caplog.handler]):
        remade = kiteray.verify(ranking, **brief)
        gc.collect()  # Ray prints an error that nobody read when its reference is freed
    assert "Unhandled error" not in caplog.text and remade.steps and remade.results[0].recipe and not remade.failed
    assert accuracy_on(data / "test", kiteray.load_classifier(remade.saved)) == remade.results[0].test_accuracy.value


def test_a_budget_too_short_for_training_leaves_the_head_of_a_cut_network(data, tiny_cnn, clock):
    ranking = kiteray.rank(data, tiny_cnn, layers=True, **SMALL)
    del ranking.settings["group_column"]  # as in a run from before a setting was added
    result = kiteray.verify(ranking, top=2, budget="1m", epochs=None, observer=Timekeeper(clock, "Leader"))
    assert ranking.best_layer == ranking.ranking[0].layer == result.results[0].layer
    assert (result.steps, result.ended) == (0, "budget") and any("budget was spent" in note for note in result.notes)
    assert accuracy_on(data / "test", kiteray.load_classifier(result.saved)) == result.results[0].head_test_accuracy


def test_bad_requests_name_their_cause(data, tiny_cnn):
    ranking = kiteray.rank(data, tiny_cnn, **SMALL)
    for settings, message in (
        ({"budget": "5"}, "budget must be a time such as 90s"),
        ({"recipes": "brisk"}, "recipes must be 'gentle', 'layer-wise', 'live' or 'whole'"),
        ({"augmentation": "wild"}, "augmentation must be 'none', 'light' or 'strong'"),
        ({"models": "resnet18"}, "unknown model of this run"),
        ({"save": tiny_cnn.partition("@")[2]}, "it is an input"),
    ):
        with pytest.raises(kiteray.InputError, match=message):
            kiteray.verify(ranking, **settings)
    ranking.target.source = "moved"
    with pytest.raises(kiteray.InputError, match="give --target"):
        kiteray.verify(ranking)


@pytest.mark.parametrize("rates", [[1e-4, 0.9], [0.9]])
def test_a_trial_that_diverges_loses_and_fails_nothing(data, rates):
    module = torch.nn.Sequential(factories.small(), factories.Brittle())
    ranking = kiteray.rank(data, module, **SMALL, **HERE)
    result = kiteray.verify(ranking, models=module, **BRIEF | {"learning_rates": rates}, **HERE)
    assert result.results[0].learning_rate == (1e-4 if len(rates) > 1 else None) and not result.failed
    assert {(trial.learning_rate, trial.error) for trial in result.trials if trial.error} == {(0.9, "it diverged")}
    assert any(note.startswith("Training diverged for module:Sequential") for note in result.notes)
    assert json.loads(result.model_dump_json())["results"][0]["test_accuracy"]["value"] > 0


def test_a_trial_that_diverges_late_keeps_what_it_had_earned(data):
    module = torch.nn.Sequential(factories.normed(), factories.Brittle(steps=40))
    ranking = kiteray.rank(data, module, **SMALL, **HERE)
    result = kiteray.verify(ranking, models=module, method="full", recipes="gentle", **HERE)
    assert any(trial.rounds and trial.error for trial in result.trials) and result.results[0].recipe == "gentle"
    assert (
        accuracy_on(data / "test", kiteray.load_classifier(result.saved, module))
        == result.results[0].test_accuracy.value
    )


def test_a_recipe_that_raises_takes_nothing_else_from_its_model(data):
    module = factories.normed()
    module[1] = factories.FixedBatchNorm(8)
    ranking = kiteray.rank(data, module, **SMALL, **HERE)
    result = kiteray.verify(ranking, models=module, method="full", epochs=5, recipes=["live", "gentle"], **HERE)
    assert {trial.recipe: bool(trial.error) for trial in result.trials} == {"live": True, "gentle": False}
    assert result.results[0].recipe == "gentle" and not result.failed
    assert any("(live, all layers)" in note and "must stay frozen" in note for note in result.notes)


@pytest.mark.parametrize("killed", [False, True])
def test_running_out_of_memory_halves_the_batch_and_changes_nothing_else(data, killed, capfd):
    body, weights = factories.small(), []
    for most in (16, 8):
        module = torch.nn.Sequential(body, factories.Hungry(most, killed))
        module.register_buffer("name", torch.tensor(most))  # so that the two do not share their trials
        ranking = kiteray.rank(data, module, **SMALL)
        result = kiteray.verify(ranking, models=module, **BRIEF | {"learning_rates": [1e-3]})
        assert any("to fit in memory" in note for note in result.notes) == (most < 16)
        weights.append(kiteray.load_classifier(result.saved, module).net[0][2].weight)
    assert torch.allclose(*weights, atol=1e-4) and not torch.allclose(weights[0], body[2].weight, atol=1e-3)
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
        options = {"method": "full", "epochs": 16, "augmentation": "none"}  # a margin would change the mean colour
        result = kiteray.verify(ranking, target=frame, models=module, **options, **HERE)
        score, model = result.results[0].test_accuracy, kiteray.load_classifier(result.saved, module)
        assert result.steps and 0.3 < score.low <= score.value <= score.high <= 1 and score.value > 0.7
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
    assert model.predict(test.path) == [
        list(np.compress(row.sigmoid() > model.threshold, model.classes)) for row in logits
    ]


def test_a_trial_is_validated_anew_on_other_images_and_outlives_a_shorter_run(data, tiny_cnn, tmp_path):
    own, brief = shutil.copytree(data, tmp_path / "data"), {"method": "full", "recipes": "live", **HERE}
    make_shapes(own / "val", range(50, 55))
    ranking = kiteray.rank(own, tiny_cnn, **SMALL, **HERE)
    [first] = kiteray.verify(ranking, epochs=20, **brief).trials
    kiteray.verify(ranking, epochs=1, **brief)
    shutil.rmtree(own / "val")
    make_shapes(own / "val", range(60, 66))
    [again] = kiteray.verify(ranking, epochs=20, **brief).trials
    assert again.rounds[0].steps == first.rounds[-1].steps
    assert again.rounds[0].validation_loss != first.rounds[-1].validation_loss
