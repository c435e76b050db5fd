"""Whole detectors and segmenters of transformers, on random weights, and DETR on its real ones."""

import numpy as np
import pytest
import torch
import transformers as hf

import kiteray
from kiteray.inference.export.standalone import with_onnxruntime
from kiteray.models.catalogue.names import parse_name
from kiteray.models.describe import open_whole
from kiteray.training.norms import recompute_statistics, unfreeze_batch_norms
from scenes import make_boxes, make_masks, scene

BRIEF = {"precision": "fp32", "address": "in-process", "resolution": 64, "epochs": 2}
WHOLE = BRIEF | {"recipes": "whole", "method": "full"}
NAMES = {"id2label": dict(enumerate(["cat", "Square", "dog"]))}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4, "layer_type": "basic"}
DECODER = NAMES | {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "num_queries": 20}
DECODER |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32}


def detr(kind):
    return kind(backbone_config=hf.ResNetConfig(**RESNET, out_features=["stage4"]), **DECODER)


def real_time(kind):
    widths = {"encoder_in_channels": [16, 24, 32], "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3}
    backbone = hf.RTDetrResNetConfig(**RESNET, out_indices=[2, 3, 4])
    return kind(backbone_config=backbone, num_denoising=10, **widths, **DECODER)


def upernet():
    backbone = hf.ConvNextConfig(hidden_sizes=[8, 16, 24, 32], depths=[1] * 4, out_indices=[1, 2, 3, 4])
    return hf.UperNetConfig(backbone_config=backbone, hidden_size=32, auxiliary_in_channels=24, **NAMES)


DETECTORS = {
    "detr": lambda: detr(hf.DetrConfig),
    "conditional": lambda: detr(hf.ConditionalDetrConfig),
    "rt-detr": lambda: real_time(hf.RTDetrConfig),
    "rt-detr-2": lambda: real_time(hf.RTDetrV2Config),
    "d-fine": lambda: real_time(hf.DFineConfig),
}
SEGMENTERS = {
    "segformer": lambda: hf.SegformerConfig(
        depths=[1] * 4, hidden_sizes=[8, 16, 40, 32], decoder_hidden_size=32, **NAMES
    ),
    "upernet": upernet,
}


def checkpoint(family, folder):
    torch.manual_seed(0)
    auto = hf.AutoModelForObjectDetection if family in DETECTORS else hf.AutoModelForSemanticSegmentation
    net = auto.from_config((DETECTORS | SEGMENTERS)[family]())
    with torch.no_grad():  # with their first statistics, the maps of a random network fade to nothing
        norms = unfreeze_batch_norms(net.eval())
        recompute_statistics(norms, net, [torch.rand(8, 3, 64, 64)])
    net.save_pretrained(folder)
    hf.RTDetrImageProcessor(size={"height": 96, "width": 96}).save_pretrained(folder)
    return f"hf:{folder}"


@pytest.mark.parametrize("family", [*DETECTORS, *SEGMENTERS])
def test_a_whole_model_is_trained_saved_and_tested_again(family, tmp_path):
    data = (make_boxes if family in DETECTORS else make_masks)(tmp_path / "data")
    run = kiteray.select(data, checkpoint(family, tmp_path / "model"), **WHOLE)
    winner, [trial] = run.verification.results[0], run.verification.trials
    assert (winner.recipe, trial.error) == ("whole", None) and np.isfinite(winner.validation_loss)
    model = kiteray.load_classifier(run.verification.saved)
    assert isinstance(model.net, hf.PreTrainedModel) and list(model.net.config.id2label.values()) == model.classes
    assert winner.parameters == pytest.approx(sum(each.numel() for each in model.net.parameters()), rel=0.01)
    before = open_whole(parse_name(winner.model), 64, model.classes).net.state_dict()
    changed = [not torch.equal(each, before[name]) for name, each in model.net.named_parameters()]
    assert np.mean(changed) > 0.6
    assert kiteray.test(run, data).results[0].value == pytest.approx(winner.test_accuracy.value, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["detr", "rt-detr", "d-fine", "segformer"])
def test_a_whole_winner_exports_to_onnx(family, tmp_path):
    data = (make_boxes if family in DETECTORS else make_masks)(tmp_path / "data")
    run = kiteray.select(data, checkpoint(family, tmp_path / "model"), **WHOLE)
    transform, exported = with_onnxruntime.load(run.export(tmp_path / "m.onnx").path)
    image = scene(100)[0]
    with torch.no_grad():
        expected = torch.cat(run.model.exact(run.model.preprocess([image])), dim=-1).numpy()
    assert np.sort(exported(transform(image)[None]), axis=1) == pytest.approx(np.sort(expected, axis=1), abs=0.01)


def test_a_whole_model_that_trails_the_new_head_is_still_trained_to_the_end(tmp_path):
    slowly = {"epochs": 125, "learning_rates": [1e-6]}
    run = kiteray.select(make_boxes(tmp_path / "data"), checkpoint("detr", tmp_path / "model"), **WHOLE | slowly)
    assert run.verification.ended in ("limit", "converged") and run.verification.results[0].epochs > 100
    assert "A head alone did clearly better" in " ".join(run.verification.notes)


@pytest.mark.parametrize("family", DETECTORS)
@torch.no_grad()
def test_boxes_are_not_rounded_to_bfloat16(family, tmp_path):
    whole = open_whole(parse_name(checkpoint(family, tmp_path)), 64, ["disc"])
    with torch.autocast("cpu", torch.bfloat16):
        centres = whole.whole.outputs(whole.net, torch.rand(1, 3, 64, 64))[:, :2]
    assert (centres != centres.bfloat16()).float().mean() > 0.5


def test_a_selection_does_not_score_a_detector_at_its_own_large_size(tmp_path):
    name = checkpoint("detr", tmp_path / "model")
    hf.RTDetrImageProcessor(size={"height": 800, "width": 800}).save_pretrained(tmp_path / "model")
    run = kiteray.select(make_boxes(tmp_path / "data"), name, method="linear", address="in-process")
    assert run.ranking[0].resolution <= 320


def test_a_whole_segmenter_learns(tmp_path):
    model = checkpoint("segformer", tmp_path / "model")
    run = kiteray.select(make_masks(tmp_path / "data"), model, **WHOLE | {"epochs": 30, "learning_rates": [5e-3]})
    image, mask, _ = scene(100)
    assert run.verification.results[0].recipe == "whole" and np.mean(run.model.predict([image])[0] == mask) > 0.9


@pytest.mark.parametrize("family", ["detr", "rt-detr", "d-fine"])
def test_a_class_that_the_checkpoint_knows_keeps_its_weights(family, tmp_path):
    name = checkpoint(family, tmp_path)
    old = hf.AutoModelForObjectDetection.from_pretrained(tmp_path).state_dict()
    whole = open_whole(parse_name(name), 64, ["disc", "square"])
    assert whole.whole.class_parameters
    for key in whole.whole.class_parameters:
        assert torch.equal(whole.net.state_dict()[key][1:], torch.cat([old[key][1:2], old[key][3:]]))


@pytest.mark.parametrize("option", [{"max_params": "100M"}, {"data": make_masks}])
def test_only_the_backbone_is_trained_under_a_limit_or_for_another_task(option, tmp_path):
    option = dict(option)
    data = option.pop("data", make_boxes)(tmp_path / "data")
    run = kiteray.select(data, checkpoint("rt-detr", tmp_path / "model"), **WHOLE, **option)
    assert run.verification.results[0].recipe is None and "Only a head" in " ".join(run.verification.notes)
    assert len(run.model.predict([scene(100)[0]])) == 1


def test_a_whole_winner_can_be_ranked_and_trained_as_a_backbone(tmp_path):
    data = make_boxes(tmp_path / "data")
    first = kiteray.select(data, checkpoint("rt-detr", tmp_path / "model"), **WHOLE)
    second = kiteray.select(make_masks(tmp_path / "masks"), first.verification.saved, **BRIEF)
    assert second.model.predict([scene(100)[0]])[0].shape == scene(100)[1].shape


def test_new_weights_in_the_head_alone_are_not_taken_for_the_old(tmp_path):
    data, name = make_masks(tmp_path / "data"), checkpoint("segformer", tmp_path / "model")
    kiteray.select(data, name, **WHOLE)
    net = hf.AutoModelForSemanticSegmentation.from_pretrained(tmp_path / "model")
    net.decode_head.linear_fuse.weight.data *= -1
    net.save_pretrained(tmp_path / "model")
    assert kiteray.select(data, name, **WHOLE).verification.steps


@pytest.mark.slow
@torch.no_grad()
def test_detr_with_new_classes_gives_the_boxes_and_the_logits_of_the_original():
    repo, pixels = "facebook/detr-resnet-50", torch.randn(2, 3, 128, 128, generator=torch.Generator().manual_seed(0))
    original = hf.AutoModelForObjectDetection.from_pretrained(repo)
    expected, whole = original(pixels), open_whole(parse_name(repo), 128, ["Dog", "cat"])
    columns = [original.config.label2id["dog"], original.config.label2id["cat"], -1]
    found = whole.whole.outputs(whole.net, pixels)[..., 0].transpose(1, 2)
    torch.testing.assert_close(found, torch.cat([expected.pred_boxes, expected.logits[..., columns]], dim=2))
