"""The heads for masks and boxes: their augmentation, their losses, and that they learn."""

import numpy as np
import pytest
import torch
from torchvision.ops import masks_to_boxes

from kiteray.models.catalogue.names import parse_name
from kiteray.models.describe import describe
from kiteray.models.info import MapConfig
from kiteray.tasks import DETECTION, SEGMENTATION
from kiteray.tasks.base import HeadState
from kiteray.tasks.detection.assignment import IGNORED
from kiteray.tasks.detection.box_metrics import CORNERS
from kiteray.tasks.detection.head import BoxHead
from kiteray.tasks.flips import FLIPS
from kiteray.tasks.segmentation.head import MaskHead
from kiteray.training.augmentation import StepAugmenter
from kiteray.training.recipes import Recipe
from kiteray.training.schedules import Images, Schedule, Stretch, TrainState, batch_rows
from kiteray.training.trainer import Trainer
from scenes import OBJECTS, SIZE, box_label, mask_label, scene, whole_answers

SIDE = 96
SCENES = [scene(number) for number in range(40)]
PIXELS = np.stack([np.asarray(image.resize((SIDE, SIDE))) for image, _, _ in SCENES])
LABELS = {
    SEGMENTATION: np.array([mask_label(mask) for _, mask, _ in SCENES], object),
    DETECTION: np.array([box_label(objects) for *_, objects in SCENES], object),
}
GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"))


def trainer_of(name, task, device="cpu"):
    source, classes = parse_name(name), len(LABELS[task][0].classes)
    info = describe(source, MapConfig(SIDE, True, "fp32" if device == "cpu" else "auto", "full"), device)
    return lambda weights=None, **state: Trainer(
        source, TrainState(info, None, task, HeadState(classes, weights), **state), device
    )


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize(
    ("task", "network", "least"),
    [(SEGMENTATION, "tiny_cnn", 0.7), (DETECTION, "tiny_cnn", 0.3)],
    ids=["masks", "boxes"],
)
def test_a_head_learns_alone_and_then_with_its_network(task, network, least, device, request):
    trainer, labels = trainer_of(request.getfixturevalue(network), task, device), LABELS[task]
    before, held_out = torch.get_rng_state(), (PIXELS, Images(np.arange(32, len(labels)), labels[32:]))
    untrained = task.evaluate(trainer().examine(*held_out).outputs, labels[32:])
    head = trainer().fit_head(60, PIXELS, training := Images(np.arange(32), labels[:32]))
    alone = task.evaluate(trainer(head).examine(*held_out).outputs, labels[32:])
    assert alone.value > least > untrained.value and alone.log_likelihood > untrained.log_likelihood
    schedule, batches = (
        Schedule(Recipe("live", 1e-3, live_statistics=True), 0),
        batch_rows(32, 0, 0, 240).reshape(-1, 8),
    )
    data = PIXELS, training, held_out[1], {}
    first = trainer(head).train(schedule, Stretch(batches[:10]), *data)
    last = trainer(head, step=10, checkpoint=first.checkpoint).train(schedule, Stretch(batches[10:]), *data)
    assert task.measure(last.outputs, labels[32:]) > least and torch.equal(before, torch.get_rng_state())
    assert trainer(head, checkpoint=last.checkpoint).examine(*held_out).outputs == pytest.approx(last.outputs, abs=0.05)


@pytest.mark.parametrize("augmentation", ["none", "light", "strong"])
def test_labels_move_with_their_pictures(augmentation, tiny_cnn, monkeypatch):
    monkeypatch.setattr(
        "torchvision.transforms.v2.ColorJitter", lambda *_: lambda images: images
    )  # colours tell the class
    schedule = Schedule(Recipe("gentle", 0), 0, augmentation, FLIPS)
    (images, masks), (same, boxes) = (
        trainer_of(tiny_cnn, task)()._model.head.training_batch(
            StepAugmenter(schedule, 0), torch.tensor(PIXELS[:8]), LABELS[task][:8]
        )
        for task in LABELS
    )
    colours = torch.nn.functional.avg_pool2d(images.permute(0, 3, 1, 2).float(), 2)
    seen = torch.where((colours[:, 0] - colours[:, 1]).abs() > 40, colours[:, :2].argmax(dim=1) + 1, 0)
    assert torch.equal(images, same) and (seen == masks).float().mean() > 0.93
    for mask, own in zip(masks, boxes, strict=True):
        if len(squares := own[own[:, 4] == 1]) == 1 and IGNORED not in own[:, 4]:
            drawn = masks_to_boxes(mask[None] == 2)[0] + torch.tensor([0, 0, 1, 1])
            assert squares[0, :4] * len(mask) == pytest.approx(drawn, abs=1.3)


def test_a_box_between_the_points_is_learnt_and_an_ignored_one_costs_nothing():
    head = BoxHead([8], 2, 96)
    tiny, nothing, crowd = box_label([(1, [13, 10, 17, 13])]), box_label([]), box_label([], [[0, 0, 96, 72]])
    outputs = head([torch.zeros(1, 8, 12, 12)]).detach()
    assert head.loss(outputs, whole_answers(head, nothing)) > 0 == head.loss(outputs, whole_answers(head, crowd))
    optimiser = torch.optim.Adam([{"params": [corners := outputs[..., :4].clone().requires_grad_()], "lr": 0.002}])
    optimiser.add_param_group({"params": [logits := outputs[..., 4:].clone().requires_grad_()], "lr": 0.1})
    for _ in range(200):
        optimiser.zero_grad()
        head.loss(outputs := torch.cat([corners, logits], dim=2), whole_answers(head, tiny)).backward()
        optimiser.step()
    [found] = head.prediction(outputs[0].detach(), SIZE, OBJECTS, 0.5)
    assert found["label"] == "square" and [found[each] for each in CORNERS] == pytest.approx([13, 10, 17, 13], abs=0.5)


def test_void_pixels_teach_nothing_and_a_large_mask_is_made_a_few_classes_at_a_time(monkeypatch):
    head, outputs = MaskHead([8], 3, 32), torch.randn(1, 3, 8, 8, requires_grad=True)
    head.loss(outputs, whole_answers(head, mask_label(np.repeat([[-1, -1, 0, 2]], 4, axis=0)))).backward()
    assert not outputs.grad[..., :3].any() and outputs.grad[..., 4:].all()
    at_once = head.prediction(outputs[0].detach(), (50, 30), "abc", 0)
    monkeypatch.setattr("kiteray.tasks.segmentation.head.MOST_LOGITS_AT_ONCE", 1)
    assert at_once.shape == (30, 50) and np.array_equal(
        head.prediction(outputs[0].detach(), (50, 30), "abc", 0), at_once
    )
