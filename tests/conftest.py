import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

import kiteray
from kiteray.execution.stages import Deadline
from samples import make_hf_folder, make_shapes, make_timm_weights

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["OMP_WAIT_POLICY"] = "passive"  # two workers share the cores, and a spinning thread wastes the other's

SLOWEST_FIRST = ["execution", "cli", "api", "store", "research", "report", "service", "models"]
SLOW_FOLDERS = {"cli", "service", "models"}


def package_of(item):
    return item.path.parent.relative_to(Path(__file__).parent.parent).parts[:2][-1]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A folder's tests share their servers, so they stay on one worker."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(package_of(item)))
        if "engine" in item.fixturenames or package_of(item) in SLOW_FOLDERS:
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: [*SLOWEST_FIRST, package_of(item)].index(package_of(item)))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("KITERAY_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="module")
def engine():
    """One embedded Ray for a module's tests; each still has an empty cache."""
    with kiteray.session() as session:
        yield session


@pytest.fixture
def clock(monkeypatch):
    """The clock of budgets, which stands still until a test sets its `now`."""
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(Deadline, "clock", staticmethod(lambda: clock.now))
    return clock


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A folder of three classes with 12 images each. Tests that change it must copy it."""
    return make_shapes(tmp_path_factory.mktemp("data") / "shapes")


@pytest.fixture(scope="session")
def tiny_cnn(tmp_path_factory):
    return f"timm:test_resnet@{make_timm_weights(tmp_path_factory.mktemp('cnn') / 'cnn.safetensors', 'test_resnet')}"


@pytest.fixture(scope="session")
def tiny_vit(tmp_path_factory):
    return f"hf:{make_hf_folder(tmp_path_factory.mktemp('vit'), 'dinov2')}"
