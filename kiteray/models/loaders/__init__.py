"""One module for each prefix of a model's name."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Protocol, cast

import torch

from kiteray.errors import KiterayError, ModelError
from kiteray.models.backbone import Backbone, size_error
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.checkpoints.hub import Download

MODULES = {
    "timm": "timm_models",
    "hf": "hf_models",
    "torchvision": "torchvision_models",
    "open_clip": "open_clip_models",
    "kiteray": "saved_winners",
    "python": "own_modules",
    "module": "own_modules",
    "twin": "shared_twin",
}

# Loaders change the process's state and then put it back, which two threads must not interleave.
_loading = threading.RLock()


class Loader(Protocol):
    """The functions that each loader's module has."""

    def pending_download(self, source: ModelSource) -> Download | None:
        """Return the weights' download, or None if they are at hand. Raise if they cannot be had."""

    def licence(self, source: ModelSource) -> str | None: ...

    def load(self, source: ModelSource, size: int | None, pretrained: bool) -> Backbone:
        """Build the network for inputs of `size` pixels, or of its own size. Weights are read only if `pretrained`."""


def loader_for(source: ModelSource) -> Loader:
    return cast(Loader, import_module(f"{__name__}.{MODULES[source.loader]}"))


@contextmanager
def exclusively() -> Iterator[None]:
    """Build networks while no other thread does, and leave torch's random state as it was."""
    with _loading, torch.random.fork_rng(devices=[]):
        yield


def load(source: ModelSource, size: int | None = None, pretrained: bool = True) -> Backbone:
    """Load a model with the loader that its prefix names, and leave torch's random state as it was."""
    try:
        with exclusively():
            return _load(source, size, pretrained)
    except SystemExit as error:
        raise ModelError("its code calls sys.exit; keep scripts under `if __name__ == '__main__'`") from error


def _load(source: ModelSource, size: int | None, pretrained: bool) -> Backbone:
    loader = loader_for(source)
    try:
        return loader.load(source, size, pretrained)
    except KiterayError:
        raise
    except Exception as error:  # an architecture refuses a size in any way that it likes
        if size is None or source.is_code:
            raise
        loader.load(source, None, pretrained)  # if this fails too, the size is not the cause
        raise size_error(size, error) from error
