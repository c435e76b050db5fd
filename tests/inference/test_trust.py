"""What lets a winner be trusted: its calibration, its promises, its checksum, and the record of what it has seen."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors.numpy
from PIL import Image
from sklearn import metrics
from typer.testing import CliRunner

import kiteray
from kiteray import InputError, ModelError
from kiteray.auditing.perceptual_hashes import telling_hashes
from kiteray.inference.export.standalone import with_onnxruntime
from kiteray.inference.reliability import acceptance_of
from kiteray.results.reliability import most_accepted
from kiteray.tasks import CLASSIFICATION, MULTI_LABEL
from kiteray.tasks.calibration import Answers, calibration_error, sigmoid
from kiteray_cli.main import app
from samples import SHAPES, make_shapes, rows_of, shape_image
from trained import save_winner

pytestmark = pytest.mark.slow
SMALL = {"resolution": 32, "precision": "fp32", "address": "in-process", "method": "linear", "probe_size": 30}
MODEL = "timm:resnet18.a1_in1k"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("trust")


@pytest.fixture(scope="module")
def data(folder):
    return make_shapes(folder / "data", range(100))


@pytest.fixture(scope="module")
def run(folder, data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KITERAY_HOME", str(folder / "home"))
        return kiteray.select(data, MODEL, max_size="30MB", **SMALL)


@pytest.fixture(autouse=True)
def _the_runs_home(home, folder, monkeypatch):
    monkeypatch.setenv("KITERAY_HOME", str(folder / "home"))


@pytest.fixture(scope="module")
def new(folder):
    return make_shapes(folder / "new", range(1000, 1030))


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_a_temperature_makes_confidence_true_on_new_images():
    generator = np.random.default_rng(0)
    logits = 3 * generator.standard_normal((6000, 5))
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)  # a draw from their softmax
    scaling = CLASSIFICATION.calibration(logits[:1000] / 2, labels[:1000])
    before, after = (CLASSIFICATION.answers(each[1000:], labels[1000:]) for each in (logits / 2, scaling(logits / 2)))
    assert scaling.gain == pytest.approx(2, rel=0.1) and calibration_error(after) < 0.025 < 0.1 < calibration_error(
        before
    )


def test_tags_get_platts_scaling_and_the_threshold_with_the_best_f1():
    generator = np.random.default_rng(0)
    logits = 2 * generator.standard_normal((3000, 3))
    labels = (generator.random(logits.shape) < sigmoid(logits)).astype(np.float32)
    assert MULTI_LABEL.calibration(logits / 2 - 1, labels) == pytest.approx((2, 2), rel=0.1)
    cut = MULTI_LABEL.choose_cut(logits - 1.5, labels)
    best = max(metrics.f1_score(labels, logits > each, average="micro") for each in np.linspace(-2, 2, 17))
    assert metrics.f1_score(labels, logits - 1.5 > cut, average="micro") > best - 0.015


def test_a_promised_precision_holds_nine_times_in_ten_and_copies_add_no_certainty():
    generator, kept = np.random.default_rng(0), []
    for _ in range(200):
        confidence = generator.uniform(0.6, 1, 400)
        answers = Answers(confidence, generator.random(400) < confidence, np.arange(400))
        if found := most_accepted(acceptance_of(answers, list(map(str, range(400)))), 0.9):
            kept.append((found.confidence + 1) / 2 >= 0.9)
    assert len(kept) > 100 and np.mean(kept) > 0.9
    sure = Answers(np.ones(100), np.ones(100, bool), np.arange(100))
    apart, copied = (acceptance_of(sure, [str(row // size) for row in range(100)])[0].low for size in (1, 10))
    assert (apart, copied) == pytest.approx((0.05 ** (1 / 100), 0.05 ** (1 / 10)), abs=1e-4)


def test_the_saved_winner_gives_the_runs_own_calibrated_predictions(run, data):
    tested, reliability = run.verification.predictions, run.verification.reliability
    chances = run.model.predict_proba([data / each.path for each in tested])
    assert chances.max(axis=1) == pytest.approx([each.probability for each in tested], abs=1e-3)
    assert chances.sum(axis=1) == pytest.approx(1) and reliability.gain != 1
    assert reliability.acceptance[-1].precision == pytest.approx(
        run.verification.results[0].test_accuracy.value, abs=1e-4
    )
    assert "surest answers" in str(run) and "surest answers" in run.to_html()
    assert run.to_pandas().set_index("model").test_accuracy[MODEL] == run.verification.results[0].test_accuracy.value
    assert run.verification.learning_curve.images[0] < 100 and any("labels" in each for each in run.verification.notes)


def test_predict_accepts_what_it_can_promise_and_marks_what_is_unfamiliar(run, new, tmp_path):
    command("predict", run.winner_file, new, "--min-precision", 0.75, "--output", tmp_path / "p.csv")
    rows = pd.read_csv(tmp_path / "p.csv")
    is_right = rows.label == [path.split("/")[-2] for path in rows.path]
    assert is_right[rows.accepted].mean() >= 0.75 and rows.accepted.mean() > 0.3 and rows.unfamiliar.mean() < 0.1
    noise = np.random.default_rng(0).integers(256, size=(8, 4, 4, 3), dtype=np.uint8)
    strange = kiteray.predict(run, [Image.fromarray(each).resize((48, 40)) for each in noise], min_precision=0.75)
    assert len(strange) == 8 and strange.unfamiliar >= 6 and strange.accepted <= 2
    with pytest.raises(InputError, match=r"too few to promise a precision of 0\.999"):
        run.predict(new, min_precision=0.999)


def test_predict_takes_a_run_a_loaded_model_and_images_in_memory(run):
    image = shape_image("stripe", 5000)
    found = [kiteray.predict(each, image).rows for each in (run, run.model, run.winner_file, run.verification)]
    assert found == [run.predict([np.asarray(image)]).rows] * 4
    assert list(run.predict(image).to_pandas().iloc[0][:2]) == ["image 0", "stripe"]
    assert kiteray.load_run(run.run_id) == run and kiteray.load_run(run.run_id).model.classes == list(SHAPES)


def test_a_winner_holds_no_old_classifier_and_any_damage_is_named(run, tmp_path):
    data = Path(run.winner_file).read_bytes()
    assert "net.fc.weight" not in safetensors.numpy.load(data)
    places = [*range(0, 3000, 211), *np.random.default_rng(0).integers(len(data), size=6).tolist()]
    for damaged in (data[:-9], *(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in places)):
        (tmp_path / "copy.safetensors").write_bytes(damaged)
        with pytest.raises(InputError, match="is damaged"):
            kiteray.load_classifier(tmp_path / "copy.safetensors")


def test_an_export_is_calibrated_and_quantised_to_the_size_that_was_selected_for(run, new, tmp_path):
    exported = run.export(tmp_path / "model.onnx")
    assert exported.quantize == "fp16" and 20e6 < exported.size < 30e6 and abs(exported.loss) < 2
    assert f"on {run.verification.images['test']} images" in str(exported)
    transform, model = with_onnxruntime.load(str(tmp_path / "model.onnx"))
    images = [Image.open(path) for path in new.glob("*/*5.png")]
    chances = CLASSIFICATION.probabilities(model(np.stack(list(map(transform, images)))))
    assert chances == pytest.approx(run.model.predict_proba(images), abs=0.02)


def test_int8_is_a_quarter_of_the_size_and_is_refused_if_it_loses_too_much(run, new, tmp_path, monkeypatch):
    file = tmp_path / "model.onnx"
    options = "--quantize", "int8", "--target", new, "--max-loss", 5, "--json"
    exported = json.loads(command("export", run.winner_file, "--output", file, *options))
    assert 11e6 < exported["size"] == file.stat().st_size < 12e6 and onnxruntime.InferenceSession(file)
    monkeypatch.setattr("kiteray.inference.export.quantize.np.rint", np.zeros_like)
    with pytest.raises(ModelError, match=r"nothing was written, since int8 loses \d"):
        run.export(file, quantize="int8")
    assert [each.stat().st_size for each in tmp_path.iterdir()] == [exported["size"]]
    with pytest.raises(InputError, match="only an ONNX export"):
        run.export(tmp_path / "folder", quantize="fp16")


def test_a_killed_export_does_not_block_its_retry(run, tmp_path, monkeypatch):
    (tmp_path / "model").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr("shutil.rmtree", lambda *_, **__: None)
        patch.setattr("kiteray.inference.export.exporting.check", lambda *_: 1 / 0)
        with pytest.raises(ModelError):
            run.export(tmp_path / "model")
    assert list((tmp_path / "model").iterdir())
    assert run.export(tmp_path / "model").library == "timm" and not list((tmp_path / "model").glob(".*"))


def test_winners_are_tested_and_compared_on_the_images_that_they_have_not_seen(run, data, new, tiny_cnn, tmp_path):
    other = save_winner(tmp_path / "other.safetensors", tiny_cnn, ["stripe", "blob", "circle"], 32)
    first, second = json.loads(command("test", run.winner_file, other, "--target", new, "--json"))["results"]
    paths, true = zip(*rows_of(new), strict=True)
    for row, model in ((first, run.model), (second, kiteray.load_classifier(other))):
        predicted = model.predict([new / path for path in paths])
        assert row["low"] <= row["value"] == pytest.approx(metrics.accuracy_score(true, predicted))
        recall = metrics.recall_score(true, predicted, labels=["circle"], average="macro")
        assert row["per_class"][0]["recall"] == pytest.approx(recall)
    assert second["lead"]["value"] == pytest.approx(second["value"] - first["value"]) and second["lead"]["high"] < 0
    assert "does not know square" in " ".join(str(kiteray.test([run, other], new)).split())
    own = kiteray.test(run, data)
    assert (
        own.results[0].value == run.verification.results[0].test_accuracy.value and "was trained on" in own.warnings[0]
    )
    assert own.images + own.seen == 300 and own.images == run.verification.images["test"]


def test_what_an_earlier_winner_has_seen_is_kept_out_of_every_held_out_figure(run, data, tmp_path):
    grown = make_shapes(shutil.copytree(data, tmp_path / "grown"), range(2000, 2020))
    seen = {path for path, _ in rows_of(data)} - {each.path for each in run.verification.predictions}
    again = kiteray.select(grown, run.winner_file, seed=1, **SMALL | {"probe_size": "all"})
    assert not seen & {each.path for each in again.verification.predictions}
    # A few of the new shapes look like ones that it has seen, and are left out with those.
    assert 105 < again.target.probe_size + again.verification.images["test"] <= 360 - len(seen) == 120
    assert again.advice.startswith("Take the new model that was trained from kiteray:")
    assert kiteray.test(again, grown).images == again.verification.images["test"]
    for path in {path for path, _ in rows_of(grown)} - seen:
        (grown / path).unlink()
    with pytest.raises(InputError, match="too few to compare it fairly"):
        kiteray.rank(grown, [run.winner_file, MODEL], address="in-process")


def test_a_new_class_is_tested_in_its_share_and_copies_that_were_saved_again_are_known(tiny_cnn, tmp_path):
    def photographs(folder, label, numbers, suffix="png"):
        (tmp_path / folder / label).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            colours = np.random.default_rng(number).integers(256, size=(8, 8, 3), dtype=np.uint8)
            Image.fromarray(colours).resize((96, 64)).save(tmp_path / folder / label / f"{number}.{suffix}")

    for place, label in enumerate("ab"):
        photographs("old", label, range(100 * place, 100 * place + 50))
        photographs("again", label, range(100 * place, 100 * place + 50), "jpg")
    first = kiteray.select(tmp_path / "old", tiny_cnn, **SMALL)
    assert 76 <= kiteray.test(first, tmp_path / "again").seen <= first.verification.learnt_from == 80
    photographs("again", "c", range(200, 250))
    second = kiteray.select(tmp_path / "again", first.winner_file, **SMALL).verification
    tested = [row.images for row in second.per_class]
    assert max(tested) - min(tested) <= 1 and second.learnt_from == 150 - sum(tested)


def test_hashes_that_a_fixed_camera_makes_alike_are_not_recorded():
    generator = np.random.default_rng(0)
    scenes = generator.uniform(0, 255, (50, 32 * 32))
    assert len(telling_hashes(scenes, range(50))) == 50 and not telling_hashes(scenes[0] + scenes / 50, range(50))


def test_someone_without_the_run_can_export_a_winner_that_has_a_size_limit(run, tmp_path, monkeypatch):
    assert "--quantize none" in run.to_html()
    monkeypatch.setenv("KITERAY_HOME", str(tmp_path / "elsewhere"))
    assert kiteray.export(run.winner_file, tmp_path / "model.onnx", quantize="none").size > 40e6


def test_tags_are_predicted_and_tested_at_the_threshold_that_validation_chose(data, tiny_cnn):
    rows = [(str(data / path), label + ";odd" * (int(path[-5]) % 2)) for path, label in rows_of(data)]
    frame = pd.DataFrame(rows, columns=["image", "tags"])
    tags = kiteray.select(frame, tiny_cnn, task="multi-label", metric="micro-f1", **SMALL)
    tested, threshold = tags.verification.predictions, tags.verification.reliability.threshold
    assert tags.model.threshold == threshold != 0.5
    assert tags.model.predict([each.path for each in tested]) == [each.predicted for each in tested]
    (model := tags.model).seen = None  # or test images that look like training images would be left out
    again = kiteray.test(model, frame[frame.image.isin([each.path for each in tested])], metric="micro-f1").results[0]
    assert again.value == pytest.approx(tags.verification.results[0].test_accuracy.value)
    assert all(len(row["label"]) == 4 for row in tags.predict(rows[0][0], threshold=0).rows)
