"""One module for each prefix of a model's name."""

import threading
from importlib import import_module
from typing import Protocol, cast

import torch

from kiteray.errors import ModelError
from kiteray.models.backbone import Backbone
from kiteray.models.names import ModelSource

MODULES = {
    "timm": "timm_models",
    "hf": "hf_models",
    "torchvision": "torchvision_models",
    "python": "own_modules",
    "module": "own_modules",
}

_loading = (
    threading.RLock()
)  # loaders change the process's state and put it back, which two threads must not interleave


class Loader(Protocol):
    def download_bytes(self, source: ModelSource) -> int | None:
        """None if the weights are at hand, 0 if their size is unknown; an error if they cannot be had."""

    def licence(self, source: ModelSource) -> str | None: ...

    def load(self, source: ModelSource, size: int | None, pretrained: bool) -> Backbone:
        """A network that takes `size` pixels, or its own size. Unless `pretrained`, no weights are read."""


def loader_for(source: ModelSource) -> Loader:
    return cast(Loader, import_module(f"{__name__}.{MODULES[source.loader]}"))


def load(source: ModelSource, size: int | None = None, pretrained: bool = True) -> Backbone:
    try:
        with _loading, torch.random.fork_rng(devices=[]):
            return loader_for(source).load(source, size, pretrained)
    except SystemExit as error:
        raise ModelError("its code calls sys.exit; keep scripts under `if __name__ == '__main__'`") from error
