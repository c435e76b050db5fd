"""A GPU that Ray counts and torch cannot use, and a device that breaks. Ray is told of a GPU that is not there."""

import pytest
from torch import nn

import factories
import kiteray
from kiteray.execution.ray.runtime import connected
from kiteray.models.devices import has_gpu
from samples import Heard
from trained import save_winner

pytestmark = [pytest.mark.slow, pytest.mark.skipif(has_gpu(), reason="needs a machine without a GPU")]
SMALL = {"scores": "ta", "resolution": 32, "actors": 1}


@pytest.fixture(scope="module", autouse=True)
def ray_with_a_gpu():
    with connected(None, num_gpus=1):
        yield


def test_auto_goes_on_without_the_gpu_and_says_why(shapes):
    heard = Heard()
    assert len(kiteray.rank(shapes, factories.small(), observer=heard, **SMALL).ranking) == 1
    assert [text.partition(",")[0] for topic, text in heard.plans if topic == "Device"] == ["CUDA", "CPU"]
    [warning] = [text for text in heard.warnings if "without the GPU of this machine" in text]
    assert "driver" in warning or "built without" in warning


@pytest.mark.parametrize(("device", "address"), [("cuda", None), ("cuda", "in-process"), ("mps", "in-process")])
def test_a_device_that_was_asked_for_and_does_not_work_is_an_error(shapes, device, address):
    with pytest.raises(kiteray.InputError, match=f"torch can use no GPU.*leave out --device {device}"):
        kiteray.rank(shapes, factories.small(), device=device, address=address, **SMALL)


def test_an_actor_whose_device_has_broken_is_replaced(shapes, tmp_path):
    model = nn.Sequential(factories.small(), factories.DeviceFault(tmp_path / "fault"))
    ranking = kiteray.rank(shapes, model, device="cpu", **SMALL)
    assert (tmp_path / "fault").exists() and (len(ranking.ranking), ranking.failed) == (1, [])


def test_predicting_and_timing_go_on_without_a_gpu_that_torch_cannot_use(shapes, tiny_cnn, tmp_path, monkeypatch):
    winner, heard = save_winner(tmp_path / "winner.safetensors", tiny_cnn, size=32), Heard()
    monkeypatch.setattr("kiteray.models.devices.has_gpu", lambda: True)
    assert kiteray.predict(winner, shapes, observer=heard).images == 36
    [row] = kiteray.rank(shapes, tiny_cnn, max_latency="60s", address="in-process", observer=heard, **SMALL).ranking
    assert row.latency_ms and sum("torch cannot use the GPU" in text for text in heard.warnings) >= 2
