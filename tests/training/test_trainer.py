import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from timm.layers import FrozenBatchNormAct2d
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

import factories
from kiteray import ModelError
from kiteray.data.images.pixel_file import PixelFile
from kiteray.models.catalogue.names import module_source
from kiteray.models.describe import describe
from kiteray.models.info import InputConfig
from kiteray.tasks import CLASSIFICATION
from kiteray.tasks.base import CPU_BATCH as BATCH
from kiteray.tasks.base import HeadState
from kiteray.tasks.linear.fitted import FittedHead
from kiteray.training.augmentation import StepAugmenter
from kiteray.training.recipes import Recipe, recipes_for
from kiteray.training.schedules import Images, Schedule, Stretch, TrainState, batch_rows
from kiteray.training.trainer import Trainer
from samples import SHAPES, shape_image

LABELS = np.arange(45) % 3
PIXELS = np.stack([shape_image(SHAPES[label], number, (32, 32)) for number, label in enumerate(LABELS)])
IMAGES = Images(np.arange(len(LABELS)), LABELS)
LIVE = Recipe("live", 1e-2, live_statistics=True, new_head=True)


def info_of(module):
    return describe(module_source(module, "net"), InputConfig(32, precision="fp32", twin_resolution="full"), "cpu")


def trainer(module, layer=None, width=16, **state):
    source = module_source(module, "net")
    fitted = FittedHead(np.random.default_rng(0).normal(size=(3, width)), np.zeros(3), np.zeros(width), 1.0)
    head = HeadState(3, fitted.to_bytes())
    return Trainer(source, TrainState(info_of(module), layer, CLASSIFICATION, head, **state), "cpu")


def stretch(first, end, **more):
    return Stretch(batch_rows(len(LABELS), 0, first * BATCH, (end - first) * BATCH).reshape(-1, BATCH), **more)


def train(module, recipe, end=9, pixels=PIXELS, step=0, checkpoint=None, **more):
    ready = trainer(module, step=step, checkpoint=checkpoint)
    return ready.train(Schedule(recipe, seed=0), stretch(step, end, **more), pixels, IMAGES, IMAGES, {})


def weights(segment):
    return safetensors.torch.load(segment.checkpoint)


def frozen_norms(kind=FrozenBatchNorm2d):
    module = factories.normed()
    module[1] = kind(8)
    return module


@pytest.mark.parametrize(
    "recipe", [LIVE, Recipe("layer-wise", 1e-2, first_layer_share=0.1, new_head=True)], ids=lambda each: each.name
)
def test_a_trial_that_is_continued_ends_where_an_unbroken_one_does(recipe):
    module, last = factories.normed(), {"end": 20, "averages": False}
    whole, first = weights(train(module, recipe, **last)), train(module, recipe, end=12)
    resumed = weights(train(module, recipe, step=12, checkpoint=first.checkpoint, **last))
    restarted = weights(train(module, recipe, step=12, checkpoint=first.model_file, **last))
    errors = [(each["net.3.weight"] - whole["net.3.weight"]).abs().mean() for each in (resumed, restarted)]
    assert errors[0] < errors[1] / 50


def test_a_stretch_ends_when_its_time_is_up_and_a_last_one_leaves_only_a_winners_file():
    segment = train(factories.normed(), LIVE, end=1000, seconds=1e-9, is_last=True)
    assert (segment.steps, segment.checkpoint) == (1, None) and "head.weight" in safetensors.torch.load(
        segment.model_file
    )


def test_retraining_mends_a_head_that_lags_behind_its_network_and_leaves_the_network_alone():
    module, schedule = factories.normed(), Schedule(Recipe("gentle", 1e-3), 0)
    lagging, retrained = (
        trainer(module).train(schedule, stretch(0, 2, is_last=True), PIXELS, IMAGES, IMAGES, {}, retraining)
        for retraining in (None, IMAGES)
    )
    assert CLASSIFICATION.measure(retrained.outputs, LABELS) > CLASSIFICATION.measure(lagging.outputs, LABELS)
    before, after = (safetensors.torch.load(each.model_file) for each in (lagging, retrained))
    assert {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])} == {"head"}
    reloaded = trainer(module, checkpoint=retrained.model_file).examine(PIXELS, IMAGES)
    assert reloaded.outputs == pytest.approx(retrained.outputs, abs=1e-4)


def test_retraining_that_is_late_is_dropped_and_the_steps_are_kept():
    module, schedule = factories.normed(), Schedule(Recipe("gentle", 1e-3), 0)

    def outputs(retraining, seconds):
        steps = stretch(0, 9, seconds=1e-9, is_last=True, retraining_seconds=seconds)
        return trainer(module).train(schedule, steps, PIXELS, IMAGES, IMAGES, {}, retraining).outputs

    assert [np.array_equal(outputs(IMAGES, seconds), outputs(None, 0)) for seconds in (0, 3600)] == [True, False]


def test_only_the_last_share_of_the_layers_trains():
    module = factories.small()
    trained = weights(train(module, Recipe("gentle", 1e-2, trained_share=0.5)))
    assert [torch.equal(trained[f"net.{index}.weight"], module[index].weight) for index in (0, 2)] == [True, False]


def test_memory_that_is_lacking_for_the_optimiser_is_waited_for(monkeypatch):
    failures, zeros_like = ["CUDA error: CUBLAS_STATUS_ALLOC_FAILED", "CUDA error: out of memory"], torch.zeros_like

    def scarce(tensor):
        if failures:
            raise RuntimeError(failures.pop())
        return zeros_like(tensor)

    ready = trainer(factories.normed())
    monkeypatch.setattr("kiteray.models.devices.WAITS_FOR_MEMORY", (0, 0, 0))
    monkeypatch.setattr(torch, "zeros_like", scarce)
    assert ready.train(Schedule(LIVE, 0), stretch(0, 2), PIXELS, IMAGES, IMAGES, {}).steps == 2 and not failures


@pytest.mark.parametrize("recipe", [LIVE, Recipe("gentle", 1e-2)], ids=lambda each: each.name)
def test_pixels_from_a_file_train_bit_for_bit_as_an_array_does(recipe, tmp_path):
    module, written = factories.normed(), PixelFile((tmp_path / "pixels").open("w+b"), 32)
    for block in np.array_split(PIXELS, 4):
        written.append(block)
    file = pickle.loads(pickle.dumps(written))
    found, expected = train(module, recipe, pixels=file), train(module, recipe)
    assert found.checkpoint == expected.checkpoint and np.array_equal(found.outputs, expected.outputs)


@pytest.mark.parametrize("make", [factories.normed, frozen_norms, lambda: frozen_norms(FrozenBatchNormAct2d)])
def test_live_statistics_are_those_of_the_data_even_after_a_short_run_and_frozen_ones_stay(make):
    module = make()
    live, gentle = weights(train(module, LIVE)), weights(train(module, Recipe("gentle", 1e-2)))
    assert torch.equal(gentle["net.1.running_var"], module[1].running_var)
    images = trainer(module)._model.normalise(torch.tensor(PIXELS))
    maps = nn.functional.conv2d(images, live["net.0.weight"], live["net.0.bias"], stride=2)
    assert live["net.1.running_var"] == pytest.approx(maps.var(dim=(0, 2, 3)), rel=0.05)


def test_statistics_stay_frozen_once_memory_leaves_too_few_images_for_them():
    for most, is_live in ((8, True), (4, False)):
        module = nn.Sequential(*factories.normed(), factories.Hungry(most))
        short, long = train(module, LIVE, end=2), train(module, LIVE)
        seen = [weights(each)["net.1.num_batches_tracked"] for each in (short, long)]
        assert BATCH >> long.halvings == most and (seen[0] < seen[1]) == is_live
    ready = trainer(module)
    ready._model.net[-1].most = 0
    with pytest.raises(ModelError, match="out of memory on a single image"):
        ready.train(Schedule(LIVE, 0), stretch(0, 1), PIXELS, IMAGES, IMAGES, {})


def test_layer_wise_decay_moves_the_first_layer_less():
    module = factories.small()
    trained = weights(train(module, Recipe("layer-wise", 1e-3, first_layer_share=0.01), end=1))
    first, last = ((trained[f"net.{index}.weight"] - module[index].weight).abs().max().item() for index in (0, 2))
    assert first / last == pytest.approx(0.1, rel=0.05)  # halfway up a network of two layers


def test_recipes_follow_from_the_norms_and_the_weights():
    def rates(module):
        return {each.name: each.learning_rate for each in recipes_for(info_of(module))}

    module = factories.normed()
    plain = rates(module)
    assert list(plain) == list(rates(frozen_norms())) == ["gentle", "layer-wise", "live"]
    assert list(rates(factories.small())) == ["gentle", "layer-wise"]
    for layer in (module[0], module[3]):
        layer.weight.data /= 10
    assert rates(module) == pytest.approx({name: rate / 10 for name, rate in plain.items()})


@pytest.mark.parametrize("images", [5, 32, 33, 100])
def test_every_batch_is_full_and_every_epoch_holds_each_image_once(images):
    rows = np.stack([batch_rows(images, 7, step * BATCH, BATCH) for step in range(images)])
    assert rows.shape[1] == BATCH and (np.sort(rows.reshape(BATCH, images)) == np.arange(images)).all()


def test_images_are_mirrored_only_if_that_is_allowed_and_the_callers_generator_is_left_alone():
    ramp = np.broadcast_to(np.arange(0, 256, 8, dtype=np.uint8)[:, None], (BATCH, 32, 32, 3))
    before = torch.get_rng_state()

    def augmented(strength, mirror=False):
        return (
            StepAugmenter(Schedule(LIVE, 0, strength, ("horizontal",) * mirror), 0)
            .altered(torch.tensor(ramp))
            .numpy()
            .astype(int)
        )

    def flipped(images):
        return np.mean(images[:, 16, 8, 0] > images[:, 16, -8, 0])

    assert flipped(augmented("light")) == 0 < 0.2 < flipped(augmented("light", mirror=True)) < 0.8
    changes = [np.abs(augmented(strength) - ramp).mean() for strength in ("none", "light", "strong")]
    assert 0 == changes[0] < changes[1] < changes[2] / 2 and torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("mirror", [False, True])
def test_the_default_augmentation_moves_pictures_and_neither_cuts_nor_blurs_nor_scales_them(mirror):
    pixels = np.repeat(np.random.default_rng(0).integers(0, 256, (1, 64, 64, 3), np.uint8), BATCH, axis=0)
    images = (
        StepAugmenter(Schedule(LIVE, 0, "light", ("horizontal",) * mirror), 0).altered(torch.tensor(pixels)).numpy()
    )
    before, after = (np.sort(each.reshape(BATCH, -1, 3), axis=1) for each in (pixels, images))
    assert (before == after).all() and len(np.unique(images, axis=0)) > BATCH / 2
