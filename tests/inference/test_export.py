"""Exports, loaded by their own libraries and compared with the original."""

import json
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import timm
import torch
import torchvision
import transformers
from huggingface_hub import metadata_load
from PIL import Image
from typer.testing import CliRunner

import kiteray
from kiteray.inference.export.standalone import with_onnxruntime
from kiteray.inference.export.trained import TrainedModel
from kiteray_cli.main import app
from samples import SHAPES, as_if_trained, make_hf_folder, make_timm_weights, shape_image
from trained import save_winner

pytestmark = pytest.mark.slow

STORE = Path(__file__).parents[1] / "store"
IMAGES = [shape_image(shape, 1, size) for shape, size in zip(SHAPES, [(97, 61), (48, 75), (130, 130)], strict=True)]


def model_named(name, folder):
    library, _, architecture = name.partition(":")
    if library == "timm":
        return f"{name}@{make_timm_weights(folder / 'base.safetensors', architecture)}"
    if library == "torchvision":
        torch.save(as_if_trained(torchvision.models.get_model(architecture)).state_dict(), folder / "base.pt")
        return f"{name}@{folder / 'base.pt'}"
    return f"hf:{make_hf_folder(folder / 'base', architecture, classifier=library == 'classifier')}"


@torch.no_grad()
def outputs_of(export, images=IMAGES):
    load = runpy.run_path(export / "load.py")["load"] if export.is_dir() else with_onnxruntime.load
    transform, model = load(str(export))
    return np.asarray(model(torch.stack([torch.as_tensor(transform(image)) for image in images])))


def assert_agrees(export, winner):
    original = kiteray.load_classifier(winner)
    expected = original.exact(original.preprocess(IMAGES))[0].numpy()
    np.testing.assert_allclose(outputs_of(export), expected, rtol=1e-6, atol=np.ptp(expected, axis=0).max() / 200)


@pytest.fixture(scope="module")
def winner(tiny_cnn, tmp_path_factory):
    return save_winner(tmp_path_factory.mktemp("winner") / "w.safetensors", tiny_cnn, size=32, licence="mit")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("timm:test_convnext", {"squash": True}),
        ("timm:test_vit", {}),
        ("timm:test_vit", {"layer": "blocks.2"}),
        ("timm:test_resnet", {"layer": "layer2.0"}),
        ("timm:deit_tiny_distilled_patch16_224", {}),
        ("torchvision:shufflenet_v2_x0_5", {"squash": True}),
        ("hf:vit", {}),
        ("hf:dinov2", {}),
        ("hf:clip", {}),
        ("classifier:deit", {}),
        ("classifier:resnet", {"layer": "resnet.encoder.stages.1"}),
    ],
    ids=str,
)
def test_a_folder_gives_the_originals_outputs(tmp_path, name, options):
    winner = save_winner(tmp_path / "w.safetensors", model_named(name, tmp_path), size=64, **options)
    kiteray.export(winner, tmp_path / "out")
    assert_agrees(tmp_path / "out", winner)
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in (tmp_path / "out").iterdir())


def test_timm_gets_the_classes_the_preprocessing_and_no_old_classifier(winner, tmp_path):
    exported = kiteray.export(winner, tmp_path)
    model = timm.create_model(f"local-dir:{tmp_path}", pretrained=True)
    assert (model.pretrained_cfg["label_names"], model.pretrained_cfg["input_size"]) == (list(SHAPES), (3, 32, 32))
    assert exported.licence == model.pretrained_cfg["license"] == metadata_load(tmp_path / "README.md")["license"]
    tensors = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert exported.licence == "mit" and tensors.keys() == model.state_dict().keys() and len(tensors["fc.bias"]) == 3


@pytest.mark.parametrize("task", ["classes", "multi-label"])
def test_a_transformers_pipeline_gives_the_labels_of_predict(tiny_vit, tmp_path, task):
    winner = save_winner(tmp_path / "w.safetensors", tiny_vit, size=64, task=task)
    kiteray.export(winner, tmp_path / "out")
    found = transformers.pipeline("image-classification", str(tmp_path / "out"))(IMAGES)
    tags = [sorted(each["label"] for each in row if each["score"] > 0.5) for row in found]
    labels = [row[0]["label"] for row in found] if task == "classes" else tags
    assert labels == kiteray.load_classifier(winner).predict(IMAGES)


def test_onnx_and_a_folder_run_with_no_kiteray(winner, shapes, tmp_path):
    for name in ("out", "m.onnx"):
        kiteray.export(winner, tmp_path / name)
    (tmp_path / "plain").touch()
    assert {file.stat().st_mode for file in (tmp_path / "out").iterdir()} == {(tmp_path / "plain").stat().st_mode}
    shutil.copy(with_onnxruntime.__file__, tmp_path / "out")
    shutil.copy(shapes / "circle/circle0.png", image := tmp_path / "out/image.jpg")
    example = (tmp_path / "out/README.md").read_text().split("```")[1].removeprefix("python")
    script = f"""import sys; sys.modules["kiteray"] = None{example}
import with_onnxruntime
transform, model = with_onnxruntime.load("../m.onnx")
print([outputs[0].tolist(), model([transform(Image.open("image.jpg"))])[0].tolist()])"""
    found = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "out"))
    original = kiteray.load_classifier(winner)
    np.testing.assert_allclose(found, original.exact(original.preprocess([image] * 2))[0], atol=1e-3)


def test_onnx_holds_what_is_before_the_cut_and_describes_itself(tmp_path):
    name, file = model_named("timm:test_convnext", tmp_path), tmp_path / "m.onnx"
    winner = save_winner(tmp_path / "w.safetensors", name, size=64, layer="stages.1", licence="cc-by-nc-4.0")
    with pytest.raises(kiteray.ModelError, match=r"cut after stages\.1.*export it to ONNX"):
        kiteray.export(winner, tmp_path / "out")
    kiteray.export(winner, file)
    assert_agrees(file, winner)
    model = onnx.load(file)
    about = {each.key: json.loads(each.value) for each in model.metadata_props}
    assert (about["classes"], about["licence"], about["preprocessing"]["size"]) == (list(SHAPES), "cc-by-nc-4.0", 64)
    assert [each.name for each in (*model.graph.input, *model.graph.output)] == ["pixels", "logits"]
    weights = " ".join(each.name for each in model.graph.initializer)
    assert "stages.1" in weights and "stages.2" not in weights and "net.head" not in weights
    assert b"backbone.py" not in file.read_bytes() and not (tmp_path / "out").exists()


@pytest.mark.parametrize(("name", "layer"), [("hf:swin", None), ("torchvision:shufflenet_v2_x0_5", "stage2.0")])
def test_onnx_takes_any_batch_through_windows_and_shuffles(tmp_path, name, layer):
    winner = save_winner(tmp_path / "w.safetensors", model_named(name, tmp_path), size=64, layer=layer)
    kiteray.export(winner, tmp_path / "m.onnx")
    assert_agrees(tmp_path / "m.onnx", winner)


def test_a_regression_comes_out_in_its_own_units(tiny_cnn, tmp_path):
    units = {"task": "regression", "mean": [1.7e9, -4.0], "deviation": [10.0, 0.5]}
    winner = save_winner(tmp_path / "w.safetensors", tiny_cnn, ["time", "depth"], 32, **units)
    [note] = kiteray.export(winner, tmp_path / "out").notes
    assert "steps of 128" in note
    np.testing.assert_allclose(outputs_of(tmp_path / "out"), kiteray.load_classifier(winner).predict(IMAGES), rtol=1e-4)


def test_the_releases_winner_exports(tmp_path, monkeypatch):
    monkeypatch.chdir(STORE / "release_0_1_0")
    [winner], expected = Path("home/winners").iterdir(), json.loads(Path("expected.json").read_bytes())
    factory = expected["results"][0]["model"]
    with pytest.raises(kiteray.InputError, match="--model"):
        kiteray.export(winner, tmp_path / "m.onnx")
    with pytest.raises(kiteray.ModelError, match="export it to ONNX"):
        kiteray.export(winner, tmp_path / "out", model=factory)
    result = CliRunner().invoke(app, ["export", str(winner), "-o", str(tmp_path / "m.onnx"), "-m", factory, "--json"])
    assert json.loads(result.stdout)["classes"] == list(SHAPES)
    with zipfile.ZipFile("images.zip") as archive:
        images = [Image.open(archive.open(name)).copy() for name in expected["predictions"]]
    np.testing.assert_allclose(outputs_of(tmp_path / "m.onnx", images), expected["logits"], atol=1e-3)


def test_a_file_that_records_no_licence_gets_its_models_unless_the_weights_were_the_users(tiny_cnn, tmp_path):
    for model, licence in (("timm:test_resnet.r160_in1k", "apache-2.0"), (tiny_cnn, None)):
        winner = save_winner(tmp_path / "w.safetensors", tiny_cnn, size=32, format=1, model=model)
        assert kiteray.export(winner, tmp_path / "out").licence == licence


def test_an_export_replaces_only_an_earlier_one_and_only_if_it_passes(winner, tiny_vit, tmp_path, monkeypatch):
    out = tmp_path / "out"
    kiteray.export(save_winner(tmp_path / "w.safetensors", tiny_vit), out)
    (out / "notes.txt").write_text("mine")
    before = {file.name: file.read_bytes() for file in out.iterdir()}
    with monkeypatch.context() as patch, pytest.raises(kiteray.ModelError, match="differ from the original's"):
        patch.setattr(TrainedModel, "set_head", lambda *_: None)
        kiteray.export(winner, out)
    assert {file.name: file.read_bytes() for file in out.iterdir()} == before
    kiteray.export(winner, out)
    assert {file.name for file in out.iterdir()} == before.keys() - {"preprocessor_config.json"}
    with pytest.raises(kiteray.InputError, match="files that are no export"):
        kiteray.export(winner, tmp_path)


@pytest.mark.parametrize(
    ("output", "message"),
    [("m.pt", "a .onnx file or a folder"), ("no/m.onnx", "does not exist"), ("no/m", "does not exist")],
)
def test_an_output_that_cannot_be_written_is_refused(winner, tmp_path, monkeypatch, output, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(kiteray.InputError, match=message):
        kiteray.export(winner, output)


def test_the_callers_random_numbers_stay(winner, tmp_path):
    state = torch.get_rng_state()
    kiteray.export(winner, tmp_path)
    assert torch.equal(state, torch.get_rng_state())
