import os

import pytest
from hypothesis import settings

from samples import make_hf_folder, make_shapes, make_timm_weights

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("KITERAY_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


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


@pytest.fixture(scope="module")
def engine():
    """One embedded Ray for a module's tests; each test still has an empty cache."""
    import kiteray

    with kiteray.session() as session:
        yield session
