"""A teacher that labels images for the model within the limits, and logging a run to MLflow."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import factories
import kiteray
from kiteray import InputError
from samples import make_shapes, rows_of
from scenes import make_masks

pytestmark = pytest.mark.slow
SMALL = {"resolution": 32, "precision": "fp32", "address": "in-process", "epochs": 2, "recipes": "gentle"}
TEACHER = "timm:resnet18.a1_in1k"


@pytest.fixture(autouse=True)
def _time_stands_still(clock):
    pass


def test_a_model_that_a_limit_leaves_out_labels_the_unlabelled_images_for_the_one_that_fits(shapes, tmp_path):
    unlabelled = make_shapes(tmp_path / "unlabelled", range(100, 140))
    shutil.copytree(shapes, unlabelled / "copies")
    Image.open(shapes / "circle/circle0.png").save(unlabelled / "saved again.bmp")
    (unlabelled / "broken.png").touch()
    run = kiteray.select(shapes, [TEACHER, factories.small()], max_params="2.5M", unlabelled=unlabelled, **SMALL)
    trained = run.verification
    assert (run.best, run.excluded[0].model) == ("module:Sequential", TEACHER)
    assert sum(trained.images.values()) == 36 + 120 and trained.learnt_from > 120
    assert any(note.startswith(f"The teacher was {TEACHER}") and "120 unlabelled" in note for note in trained.notes)
    assert {each.path for each in trained.predictions} < {path for path, _ in rows_of(shapes)}
    assert np.isfinite(run.model.predict_proba([shapes / "circle/circle0.png"])).all()


def test_a_licence_binds_the_teacher_too(shapes, tiny_cnn):
    run = kiteray.select(shapes, TEACHER, teacher=tiny_cnn, licence="commercial", **SMALL, method="linear")
    assert any("could not teach: its licence is unknown" in note for note in run.verification.notes)


def test_a_teacher_that_cannot_be_of_use_is_refused_at_once(shapes, tiny_cnn, tmp_path):
    for target, more, message in (
        (shapes, {"teacher": "none", "unlabelled": shapes}, "only with a teacher"),
        (shapes, {"unlabelled": shapes}, "no readable image that the target lacks"),
        (make_masks(tmp_path / "masks", 12), {"teacher": tiny_cnn}, "not labels for segmentation"),
        (shapes, {"track": "wandb"}, "unknown tracker"),
    ):
        with pytest.raises(InputError, match=message):
            kiteray.select(target, tiny_cnn, **more, **SMALL)


def test_mlflow_gets_the_settings_the_scores_the_curves_the_report_and_the_winner(
    shapes, tiny_cnn, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient

    run, client = kiteray.select(shapes, tiny_cnn, track="mlflow", **SMALL), MlflowClient()
    [logged] = client.search_runs([client.get_experiment_by_name("kiteray").experiment_id])
    figures, run_id = logged.data.metrics, logged.info.run_id
    assert (logged.info.run_name, logged.info.status, logged.data.params["resolution"]) == (
        run.run_id,
        "FINISHED",
        "32",
    )
    assert figures["test_accuracy"] == run.verification.results[0].test_accuracy.value
    assert run.ranking[0].scores["probe"].value in figures.values()
    curve = client.get_metric_history(run_id, next(name for name in figures if name.startswith("validation_loss")))
    assert [each.step for each in curve] == [each.steps for each in run.verification.trials[0].rounds]
    files = Path(client.download_artifacts(run_id, "", str(tmp_path)))
    assert kiteray.load_classifier(files / "winner.safetensors").classes and (files / "report.html").stat().st_size
