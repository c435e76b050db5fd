"""The actor that holds one network and streams batches through it."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from kiteray.cluster.runtime import ray
from kiteray.errors import ModelError, one_line
from kiteray.models.card import ModelCard, ModelFacts, Network, View
from kiteray.models.names import ModelSource

if TYPE_CHECKING:
    from kiteray.models.forward import Forward

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class SentSource:
    """A model's source in the object store, so that a large module is fetched only to be loaded."""

    reference: ray.ObjectRef
    import_paths: list[str]
    """The caller's, where a factory or a module's class may live."""

    def fetch(self) -> ModelSource:
        sys.path.extend(path for path in self.import_paths if path not in sys.path)
        return ray.get(self.reference)


class Extractor:
    """torch is imported in methods: the driver imports this class, and a constructor that raises is fatal."""

    def __init__(self, threads: int) -> None:
        os.environ["OMP_NUM_THREADS"] = str(threads)
        self._threads = threads
        self._resident: tuple[tuple[str, int | None], Forward] | None = None
        _keep_freed_memory()

    def download_bytes(self, source: SentSource) -> int | None:
        with self._device():
            from kiteray.models.loaders import loader_for

            model = source.fetch()
            return loader_for(model).download_bytes(model)

    def facts(self, source: SentSource, resolution: int | None) -> ModelFacts:
        with self._device():
            from kiteray.models.describe import facts_of

            self._resident = None
            return facts_of(source.fetch(), resolution)

    def describe(self, source: SentSource, view: View) -> ModelCard:
        with self._device() as device:
            from kiteray.models.describe import describe

            self._resident = None
            return describe(source.fetch(), view, device)

    def extract(
        self, source: SentSource, network: Network, outputs: Sequence[str], batch_size: int | None, pixels: np.ndarray
    ) -> dict[str, np.ndarray]:
        with self._device() as device:
            from kiteray.models.describe import open_network

            wanted = (network.key, batch_size)
            if self._resident is None or self._resident[0] != wanted:
                self._resident = None  # freed before the next is loaded
                self._resident = wanted, open_network(source.fetch(), network, device, batch_size)
            return self._resident[1](pixels, outputs)

    @contextmanager
    def _device(self) -> Iterator[str]:
        """The device that Ray assigned. Whatever a model's code raises leaves as that model's failure."""
        try:
            import torch

            torch.set_num_threads(self._threads)
            torch.set_flush_denormal(True)  # untrained networks fade into denormals, which are slow
            yield "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"
        except ModelError:
            raise
        except Exception as error:
            raise ModelError(one_line(error)) from None


def _keep_freed_memory() -> None:
    """glibc hands each large activation back to the kernel, and the next layer pays to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)
