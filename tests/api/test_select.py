"""`select`, and the one stored run that it and a later `verify` make."""

import errno
import json
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import metrics
from threadpoolctl import threadpool_info
from torch import nn
from typer.testing import CliRunner

import factories
import kiteray
from kiteray.models.catalogue.zoos import ZOOS
from kiteray.search.loop import Search
from kiteray.store.checkpoints import Checkpoints
from kiteray_cli.main import app
from prepared import request_for
from samples import Timekeeper, make_shapes, rows_of, write_files

SMALL = {"resolution": 32, "precision": "fp32", "address": "in-process", "epochs": 5}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return make_shapes(tmp_path_factory.mktemp("select") / "data", range(30))


@pytest.fixture(autouse=True)
def _time_stands_still(clock):
    pass


class Lines(kiteray.Observer):
    def __init__(self):
        self.topics, self.texts = [], []

    def plan(self, topic, text):
        self.topics.append(topic)
        self.texts.append(text)


def test_the_terminal_gives_the_answer_first_and_commands_that_run(data, tiny_cnn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "it's best.safetensors"
    options = ["-m", tiny_cnn, "--resolution", 32, "--epochs", 1, "--save", file, "--address", "in-process"]
    result = CliRunner().invoke(app, list(map(str, ["select", data, *options])), catch_exceptions=False)
    lines, words = result.stdout.splitlines(), result.stdout.split()  # the lines depend on how long the paths are
    assert words[:2] == ["Take", f"{tiny_cnn},"] and len(words) < 220 and "probe" not in result.stdout
    assert "Search for the best way to train the model" in result.stderr
    predict, export, show = (shlex.split(line)[1:] for line in lines if line.startswith("  kiteray "))
    CliRunner().invoke(app, [str(data) if word == "FOLDER" else word for word in predict], catch_exceptions=False)
    assert (tmp_path / "labels.csv").read_text().startswith("path,label,probability")
    assert export[:2] == ["export", str(file)] and "probe" in CliRunner().invoke(app, show).stdout


@pytest.mark.usefixtures("engine")
def test_one_command_scores_trains_tests_saves_and_stores(data, tiny_cnn, tiny_vit, tmp_path):
    options = ["--resolution", 32, "--epochs", 5, "--save", tmp_path / "best.safetensors", "--metric", "macro-f1"]
    command = ["select", "-t", data, "-m", tiny_cnn, "-m", tiny_vit, "--json", "--precision", "fp32", *options]
    result = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
    document, run = json.loads(result.stdout), kiteray.load_run("latest")
    verification = run.verification
    assert result.exit_code == 0 and document == run.model_dump(mode="json") and run.command == "select"
    assert len(run.ranking) == 2 and verification.trials and verification.metric == "macro-f1"
    assert run.best == verification.best and run.recommendation.startswith(f"Take {run.best}")
    assert "kiteray export" in CliRunner().invoke(app, ["runs", "show"]).stdout.replace("\n", " ")

    paths, true, predicted = zip(
        *((each.path, each.label, each.predicted) for each in verification.predictions), strict=True
    )
    assert kiteray.load_classifier(tmp_path / "best.safetensors").predict([data / path for path in paths]) == list(
        predicted
    )
    assert verification.results[0].test_accuracy.value == pytest.approx(
        metrics.f1_score(true, predicted, average="macro")
    )
    assert verification.confusion_matrix == metrics.confusion_matrix(true, predicted).tolist()
    plain = metrics.precision_recall_fscore_support(true, predicted, zero_division=0)
    own = [(row.precision or 0, row.recall, row.f1, row.images) for row in verification.per_class]
    assert pytest.approx(np.array(plain)) == np.array(own).T


def test_the_test_images_have_no_say_in_the_shortlist(data, tiny_cnn):
    request = request_for("select", data, tiny_cnn, probe_size="all")
    [sample], holdout = request.samples, request.holdout
    assert set(sample.digests) == {*holdout.training.entries, *holdout.validation.entries} and len(holdout.test) == 18


class Once(kiteray.Observer):
    """Calls `act` at the first line about a trial that has taken steps."""

    def __init__(self, act):
        self.act, self.warnings = act, []

    def plan(self, topic, text):
        if topic == "Trial" and "epochs" in text and self.act:
            act, self.act = self.act, None
            act()

    def warn(self, text):
        self.warnings.append(text)


def test_a_larger_budget_goes_on_from_a_shorter_runs_trials_on_the_same_splits(data, tiny_cnn, clock):
    options = SMALL | {"epochs": None, "method": "full"}
    short = kiteray.select(data, tiny_cnn, budget="10m", observer=Once(lambda: setattr(clock, "now", 599)), **options)
    longer = kiteray.select(data, tiny_cnn, budget="2h", observer=(lines := Lines()), **options)
    [before], after = short.verification.trials, longer.verification.trials[0]
    assert (short.verification.ended, longer.verification.ended) == ("budget", "converged")
    assert after.rounds[: len(before.rounds)] == before.rounds != after.rounds and "Resuming" in lines.topics
    assert lines.topics.index("Plan") < lines.topics.index("Device") and longer.work.images_forwarded <= 18  # to test
    assert [each.path for each in short.verification.predictions] == [
        each.path for each in longer.verification.predictions
    ]


@pytest.mark.parametrize("cause", ["interrupt", "full disk", "vanished image"])
def test_the_best_model_so_far_is_saved_whatever_ends_the_run(data, tiny_cnn, tmp_path, monkeypatch, cause):
    own, file = shutil.copytree(data, tmp_path / "data"), tmp_path / "best.safetensors"
    monkeypatch.setattr("kiteray.pipeline.image_readers.MOST_READ_BY_THE_DRIVER", 0)  # images then stay where they are
    test = request_for("select", own, tiny_cnn).holdout.test

    def fail(*_):
        raise InterruptedError if cause == "interrupt" else OSError(errno.ENOSPC, "No space left on device")

    acts = {
        "interrupt": fail,
        "full disk": lambda: monkeypatch.setattr(Checkpoints, "add", fail),
        "vanished image": (own / next(iter(test.entries.values())).path).unlink,
    }
    with pytest.raises((OSError, kiteray.InputError)):
        kiteray.select(own, tiny_cnn, save=file, observer=(observer := Once(acts[cause])), **SMALL | {"epochs": None})
    paths, labels = zip(*rows_of(data), strict=True)
    assert np.mean(np.array(kiteray.load_classifier(file).predict(data / path for path in paths)) == labels) > 0.5
    assert str(file) in observer.warnings[-1] and "repeat its command to resume" in kiteray.load_run("latest").advice
    [listed] = json.loads(CliRunner().invoke(app, ["runs", "list", "--limit", "1", "--json"]).stdout)
    assert (listed["status"], listed["best"]) == ("unfinished", None)


@pytest.mark.parametrize("stage", ["Leader", "Finish", "Testing"])
def test_at_the_deadline_the_best_answer_so_far_is_saved(data, tiny_cnn, tiny_vit, clock, home, stage):
    ranking = kiteray.rank(data, [tiny_cnn, tiny_vit], resolution=32, scores="probe", address="in-process")
    verification = kiteray.verify(ranking, observer=Timekeeper(clock, stage), method="full", **SMALL)
    assert bool(verification.trials) == (stage != "Leader") and len(verification.results) == 1
    assert any("no test result for" in note for note in verification.notes)
    predicted = kiteray.load_classifier(verification.saved).predict(
        data / each.path for each in verification.predictions
    )
    assert predicted == [each.predicted for each in verification.predictions]
    assert [str(each) for each in home.glob("winners/*")] == [verification.saved]


def test_a_budget_in_which_no_head_fits_is_refused(data, tiny_cnn, clock):
    with pytest.raises(kiteray.InputError, match="not even a head fits in 2s"):
        kiteray.select(data, tiny_cnn, budget="2s")
    with pytest.raises(kiteray.InputError, match=r"not even a head fits .* give --budget \d+m or more"):
        kiteray.select(data, tiny_cnn, observer=Timekeeper(clock, "Shortlist"), **SMALL)


@pytest.mark.parametrize("method", ["linear", "full"])
def test_the_winner_learns_from_the_validation_images_and_with_refit_from_the_test_images(data, tiny_cnn, method):
    plain, refitted = (
        kiteray.select(data, tiny_cnn, method=method, refit=refit, **SMALL).verification for refit in (None, True)
    )
    assert plain.learnt_from == plain.images["training"] + plain.images["validation"] == 72
    assert (plain.is_refitted, refitted.is_refitted) == (False, True) and "before --refit" in refitted.verdict
    assert refitted.results == plain.results and "refit" not in plain.verdict
    heads = [kiteray.load_classifier(each.saved).head.weight for each in (plain, refitted)]
    assert not heads[0].equal(heads[1])


@pytest.mark.filterwarnings("error:coroutine", "error::pytest.PytestUnraisableExceptionWarning")
def test_a_refit_without_time_says_so_and_keeps_the_tested_model(data, tiny_cnn, monkeypatch, caplog):
    refit = Search.refit

    async def late(search):
        search.loop.deadline._budget = search.loop.deadline.elapsed / 2
        return await refit(search)

    monkeypatch.setattr(Search, "refit", late)
    trained = kiteray.select(data, tiny_cnn, method="linear", refit=True, **SMALL).verification
    assert not trained.is_refitted and "not refitted" in trained.verdict
    assert "No time was left for --refit" in caplog.text and kiteray.load_classifier(trained.saved).classes


def test_the_input_size_is_searched_unless_it_is_given(data, tiny_cnn):
    run = kiteray.select(data, tiny_cnn, observer=(lines := Lines()), **SMALL | {"resolution": None, "epochs": 1})
    sizes = {
        re.search(r"at (\d+) px", text)[1]
        for topic, text in zip(lines.topics, lines.texts, strict=True)
        if topic == "Trial"
    }
    saved = kiteray.load_classifier(run.verification.saved).preprocess([data / rows_of(data)[0][0]])
    assert len(sizes) > 1 and saved.shape[-1] == run.verification.results[0].resolution


def test_scratch_files_and_checkpoints_stay_within_their_bounds(data, tiny_cnn, home, monkeypatch):
    monkeypatch.setattr("kiteray.search.pixel_store.MOST_BYTES", most := 48 * 3 * 32**2)
    monkeypatch.setattr("kiteray.store.checkpoints.MOST_BYTES", 0)
    sizes = []

    class Watcher(kiteray.Observer):
        def progress(self, stage, done, total):
            sizes.extend(file.stat().st_size for file in home.glob("cache/session-*/" + "?" * 32))

    run = kiteray.select(data, tiny_cnn, method="full", observer=Watcher(), **SMALL).verification
    assert 0 < max(sizes) <= most and run.learnt_from == 72 and run.results[0].test_accuracy.value > 0.6
    use = json.loads(CliRunner().invoke(app, ["cache", "info", "--json"]).stdout)
    assert sum(use["bytes_by_kind"].values()) == sum(
        each.stat().st_size for each in home.glob("cache/**/*") if each.is_file()
    )
    assert use["bytes_by_kind"]["checkpoints"] and len(list(home.glob("cache/checkpoints/*"))) <= 4


def test_images_that_a_limit_leaves_out_are_counted(data, tiny_cnn):
    run = kiteray.select(data, tiny_cnn, method="linear", max_images=20, **SMALL).verification
    assert (
        "The winner learnt from 35 of the 72 images that it could; a larger --max-images would use more." in run.notes
    )


def test_multi_label_and_regression_targets_are_chosen_by_their_own_metrics(data):
    frame = pd.DataFrame([(str(data / path), label) for path, label in rows_of(data)], columns=["path", "shape"])
    frame["tags"] = [["round"] if shape == "circle" else ["straight", shape] for shape in frame["shape"]]
    frame["light"] = [1000.5 + np.asarray(Image.open(path)).mean() for path in frame.path]
    models = {"normed": factories.normed(), "blind": factories.blind()}
    tagged = kiteray.select(
        frame, models, label_column="tags", metric="micro-f1", method="linear", **SMALL
    ).verification
    assert [row.name for row in tagged.per_class] == ["round", "square", "straight", "stripe"]
    measured = kiteray.select(frame, models, label_column="light", metric="mae", **SMALL).verification
    errors = [abs(each.label - each.predicted) for each in measured.predictions]
    assert measured.results[0].test_accuracy.value == pytest.approx(np.mean(errors), rel=1e-3)
    assert 0 < measured.results[0].validation_accuracy <= measured.results[1].validation_accuracy
    assert "MAE" in str(measured) and not measured.per_class


@pytest.mark.parametrize("command", ["rank", "select"])
def test_a_run_is_verified_from_any_folder_and_keeps_the_result(command, data, tiny_cnn, tmp_path, monkeypatch):
    shutil.copytree(data, tmp_path / "mine/data")
    shutil.copy(tiny_cnn.partition("@")[2], tmp_path / "mine/own.safetensors")
    pd.DataFrame(rows_of(data), columns=["path", "label"]).to_csv(tmp_path / "mine/sheet.csv", index=False)
    make_shapes(tmp_path / "theirs/data", range(40, 50))
    monkeypatch.chdir(tmp_path / "mine")
    options = {"labels": "sheet.csv", "resolution": 32, "scores": "probe", "address": "in-process"}
    own = {"method": "linear"} if command == "select" else {}
    run = getattr(kiteray, command)("./data", "timm:test_resnet@own.safetensors", **options, **own)
    assert ("verification" in run.model_dump()) == (command == "select")
    monkeypatch.chdir(tmp_path / "theirs")
    first = kiteray.verify(run.run_id, method="linear", address="in-process")
    assert first.target.images == 90 and kiteray.load_run(run.run_id).verification == first
    assert command == "rank" or first.predictions == run.verification.predictions
    second = kiteray.verify(run.run_id, method="full", epochs=1, recipes="gentle", address="in-process")
    stored = kiteray.load_run(run.run_id)
    assert stored.verification == second and [each.results for each in stored.earlier_verifications] == [first.results]
    assert stored.ranking == run.ranking and stored.advice == second.verdict


def test_a_head_stays_the_leader_while_fine_tuning_does_worse(data, tiny_cnn):
    run = kiteray.select(data, tiny_cnn, observer=(lines := Lines()), recipes="gentle", learning_rates=[0.9], **SMALL)
    leaders = [text for topic, text in zip(lines.topics, lines.texts, strict=True) if topic == "Leader"][1:]
    assert leaders and all("(head alone)" in text for text in leaders)
    assert run.verification.results[0].recipe is None


def test_a_later_training_tells_of_a_better_winner_and_of_a_replaced_file(data, tiny_cnn, tmp_path):
    models = {"normed": factories.normed(), "blind": nn.Sequential(nn.Conv2d(3, 2, 1, stride=32), nn.Flatten())}
    file = tmp_path / "best.safetensors"
    run = kiteray.select(data, models, method="linear", save=file, **SMALL)
    later = kiteray.verify(run.run_id, models={"blind": models["blind"]}, method="linear", address="in-process")
    assert "did better: module:normed gets" in later.verdict and "Take module:blind," in later.verdict
    earlier = f"An earlier training started from module:normed, and saved {file}"
    assert earlier in " ".join(str(kiteray.load_run(run.run_id)).split())
    first, second = (kiteray.select(data, tiny_cnn, method="linear", save=file, **SMALL).run_id for _ in range(2))
    shown = [" ".join(CliRunner().invoke(app, ["runs", "show", each]).stderr.split()) for each in (first, second)]
    assert f"now holds the winner of run {second}" in shown[0] and not shown[1]


def test_a_run_in_which_every_model_failed_does_not_become_latest(data):
    options = {"resolution": 32, "scores": "probe", "address": "in-process"}
    good = kiteray.rank(data, factories.small(), **options)
    with pytest.raises(kiteray.NothingRanked) as raised:
        kiteray.select(data, factories.overflowing(), **options)
    assert kiteray.load_run("latest").run_id == good.run_id and kiteray.load_run(raised.value.ranking.run_id).failed


@pytest.mark.usefixtures("engine")
def test_trials_that_run_side_by_side_end_in_one_finished_winner(data, tiny_cnn, tiny_vit, monkeypatch):
    monkeypatch.setattr("kiteray.execution.actor_layout.CORES_PER_TRIAL", 1)
    run = kiteray.select(data, [tiny_cnn, tiny_vit], method="full", **SMALL | {"address": None}).verification
    assert {trial.model for trial in run.trials} == {tiny_cnn, tiny_vit} and (run.learnt_from, run.failed) == (72, [])
    predicted = kiteray.load_classifier(run.saved).predict(data / each.path for each in run.predictions)
    assert predicted == [each.predicted for each in run.predictions]


@pytest.mark.parametrize(
    ("options", "joins"),
    [
        ({"budget": "30s"}, False),
        ({"budget": "10m"}, True),
        ({"budget": "3h", "zoo": "default"}, False),
        ({"budget": "3h"}, True),
    ],
)
def test_larger_models_join_the_default_ones_when_there_is_time(data, tiny_cnn, tiny_vit, monkeypatch, options, joins):
    monkeypatch.setitem(ZOOS, "default", (tiny_cnn,))
    monkeypatch.setattr("kiteray.pipeline.flow.LARGER_DEFAULTS", (tiny_vit,))
    assert len(kiteray.select(data, method="linear", device="cpu", **options, **SMALL).ranking) == 1 + joins


def test_images_are_read_without_blas_threads_which_the_start_of_ray_would_hang(data, tiny_cnn, monkeypatch):
    def threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    def draw(*_):
        raise LookupError(threads())

    before = threads()
    monkeypatch.setattr("kiteray.pipeline.flow.draw_request", draw)
    with pytest.raises(LookupError, match=re.escape("{1}")):
        kiteray.select(data, tiny_cnn, **SMALL)
    assert threads() == before


def test_a_short_budget_scores_some_of_many_classes_and_trains_on_all(tiny_cnn, tmp_path):
    data = write_files(tmp_path / "data", [f"c{label}/{label}_{n}.png" for label in range(120) for n in range(5)])
    run = kiteray.select(data, tiny_cnn, budget="4m", method="linear", resolution=32, address="in-process")
    assert len(run.model.classes) == 120 and "of the 120 classes" in " ".join(run.target.notes)
