"""Features, twins and training on each device, against the CPU. They need no Ray and no network.

The CPU's own cases keep the tests themselves working on machines without a GPU.
"""

import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest
import timm
import torch

import factories
from kiteray.execution.worker import Worker
from kiteray.models.catalogue.names import module_source
from kiteray.models.devices import copy_stream, open_gpu, own_depthwise_kernels
from kiteray.models.info import InputConfig, Network, Twin
from kiteray.tasks import CLASSIFICATION
from kiteray.tasks.base import HeadState
from kiteray.tasks.linear.fitted import FittedHead
from kiteray.training.calls import Train
from kiteray.training.recipes import Recipe
from kiteray.training.schedules import Images, Schedule, Stretch, TrainState, batch_rows
from samples import SHAPES, as_if_trained, shape_image

LABELS = np.arange(45) % 3
PIXELS = np.stack([shape_image(SHAPES[label], number, (32, 32)) for number, label in enumerate(LABELS)])
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
needs_mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs Apple's GPU")
GPUS = [pytest.param("cuda", marks=needs_cuda), pytest.param("mps", marks=needs_mps)]

FAULT = """
import pytest, torch
from kiteray.errors import DeviceError
from kiteray.models.devices import try_device
with pytest.raises(RuntimeError):
    torch.ones(1, device="cuda")[torch.tensor([5], device="cuda")].item()
with pytest.raises(DeviceError):
    try_device("cuda")
"""


def opener(module):
    source = module_source(module, "net")
    return lambda: nullcontext(source)


def info_of(model, precision="fp32"):
    return Worker("cpu").info(model, InputConfig(32, precision=precision, twin_resolution="full"))


def trained(worker, model, recipe, precision="fp32"):
    """Train in two calls, so that the optimiser's state leaves the device and comes back."""
    head = FittedHead(np.random.default_rng(0).normal(size=(3, 16)), np.zeros(3), np.zeros(16), 1.0)
    start, step, checkpoint = (info_of(model, precision), None, CLASSIFICATION, HeadState(3, head.to_bytes())), 0, None
    for end in (3, 6):
        state = TrainState(*start, step, checkpoint)
        stretch = Stretch(batch_rows(len(LABELS), 0, 16 * step, 16 * (end - step)).reshape(-1, 16))
        images = Images(np.arange(len(LABELS)), LABELS)
        segment = worker.train(model, state, 0, Train(Schedule(recipe, seed=0), stretch, images, images, {}), PIXELS)
        step, checkpoint = end, segment.checkpoint
    return segment.outputs


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("device", GPUS)
def test_auto_finds_the_gpu(device):
    assert open_gpu("auto") == open_gpu(device) == device


@pytest.mark.parametrize("device", ["cpu", *GPUS])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.05)])
@pytest.mark.parametrize("twin", [None, Twin("he-normal", 0)], ids=["checkpoint", "twin"])
@pytest.mark.parametrize("architecture", ["test_resnet", "test_convnext", "test_vit"])
def test_features_are_the_cpus(device, precision, tolerance, twin, architecture):
    torch.manual_seed(0)
    model = opener(as_if_trained(timm.create_model(architecture)))
    expected = Worker("cpu").extract(model, Network(info_of(model), twin), ["features"], None, PIXELS)
    found = Worker(device).extract(model, Network(info_of(model, precision), twin), ["features"], 7, PIXELS)
    assert distance(found.outputs["features"], expected.outputs["features"]) < tolerance


@pytest.mark.parametrize("device", ["cpu", *GPUS])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.02), ("bf16", 0.15)])
@pytest.mark.parametrize("live", [False, True])
def test_training_ends_where_the_cpus_does(device, precision, tolerance, live):
    torch.manual_seed(0)
    model, recipe = opener(factories.normed()), Recipe("live" if live else "gentle", 1e-3, live_statistics=live)
    expected = trained(Worker("cpu"), model, recipe)
    assert distance(trained(Worker(device), model, recipe, precision), expected) < tolerance


@pytest.mark.parametrize("device", ["cpu", *GPUS])
def test_few_images_get_the_features_that_they_have_among_many(device):
    worker, model = Worker(device), opener(as_if_trained(timm.create_model("test_efficientnet")))
    many = np.concatenate([PIXELS, PIXELS[::-1]])
    few, all_of_them = (
        worker.extract(model, Network(info_of(model)), ["features"], None, pixels).outputs["features"]
        for pixels in (many[-3:], many)
    )
    assert (len(few), len(all_of_them)) == (3, 90) and distance(few, all_of_them[-3:]) < 1e-4


def test_cudnn_is_on_again_after_a_depthwise_convolution_has_failed():
    layer = torch.nn.Conv2d(4, 4, 3, groups=4)
    with pytest.raises(RuntimeError), own_depthwise_kernels(layer):
        layer(torch.ones(1, 4, 1, 1))
    assert torch.backends.cudnn.enabled


@needs_cuda
def test_a_network_that_leaves_gives_its_memory_back_and_the_stream_stays():
    worker, stream = Worker("cuda"), copy_stream()
    small, large = opener(factories.normed()), opener(timm.create_model("resnet50"))

    def reserved_after(model):
        worker.extract(model, Network(info_of(model)), ["features"], None, PIXELS)
        return torch.cuda.memory_reserved()

    before, with_large, after = map(reserved_after, (small, large, small))
    assert after - before < (with_large - before) / 2 and copy_stream() is stream


@needs_cuda
def test_a_fault_is_noticed():
    assert subprocess.run([sys.executable, "-c", FAULT]).returncode == 0
