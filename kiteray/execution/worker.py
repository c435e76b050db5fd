"""The Worker, which loads models and runs them. It needs no Ray, and imports torch only when it is first used."""

import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kiteray.data.images.pixel_file import Pixels
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.heartbeat import beat
from kiteray.models.info import InputConfig, ModelFacts, ModelInfo, Network
from kiteray.training.calls import Answer, TrainerCall
from kiteray.training.schedules import Segment, TrainState

if TYPE_CHECKING:
    from kiteray.models.checkpoints.hub import Download
    from kiteray.models.forward.extraction import Forward
    from kiteray.models.skeletons import Skeletons

HUB_ALLOWANCE = 5  # a busy Hub is waited for
NO_BFLOAT16 = "the GPU has no fast bfloat16, so --precision auto means fp32"

OpenSource = Callable[[], AbstractContextManager[ModelSource]]
"""Makes a model's own files and code available while its context is entered."""


class Extracted(NamedTuple):
    """The result of passing a shard through a network."""

    outputs: dict[str, np.ndarray]
    loaded: bool
    """Whether the network had to be loaded first."""
    seconds: float
    """The time of the forward pass alone."""


def checkpoint_in(result: Any) -> bytes | None:
    """Give the checkpoint that `Worker.train` has returned, if it has."""
    return result.checkpoint if isinstance(result, Segment) and isinstance(result.checkpoint, bytes) else None


class Worker:
    """Holds the network in use on one device, and earlier ones for as long as they fit in `resident_bytes`."""

    def __init__(self, device: str, resident_bytes: int = 0) -> None:
        self.device, self._resident_bytes = device, resident_bytes
        self._residents: OrderedDict[tuple[str, int | None], Forward] = OrderedDict()

    def pending_download(self, model: OpenSource) -> "Download | None":
        from kiteray.models.loaders import loader_for

        with model() as source:
            beat(HUB_ALLOWANCE)
            return loader_for(source).pending_download(source)

    def facts(self, model: OpenSource, resolution: int | None) -> ModelFacts:
        from kiteray.models.describe import facts_of

        self._make_room()
        with model() as source:
            return facts_of(source, resolution)

    def info(self, model: OpenSource, config: InputConfig) -> ModelInfo:
        from kiteray.models.describe import describe

        self._make_room()
        with model() as source:
            return describe(source, config, self.device)

    def extract(
        self,
        model: OpenSource,
        network: Network,
        outputs: Sequence[str],
        batch_size: int | None,
        pixels: np.ndarray,
        regions: np.ndarray | None = None,
    ) -> Extracted:
        from kiteray.models.describe import open_network

        key = (network.key, batch_size)
        if loaded := key not in self._residents:
            self._make_room()
            with model() as source:
                self._residents[key] = open_network(source, network, self.device, batch_size, self._skeletons)
            if self.device == "cuda" and not network.twin:  # a first pass takes a hundred times as long as the next
                self._residents[key](pixels[:1], outputs, None if regions is None else regions[:1])
        self._residents.move_to_end(key)
        started = time.perf_counter()
        return Extracted(self._residents[key](pixels, outputs, regions), loaded, time.perf_counter() - started)

    def train(
        self, model: OpenSource, state: TrainState, crashes: int, call: TrainerCall[Answer], pixels: Pixels
    ) -> Answer:
        """Make a call of a `Trainer`, which lives no longer than the call."""
        from kiteray.models.devices import free_memory
        from kiteray.training.trainer import Trainer

        if self.device != "cpu":
            self._residents.clear()
        self._make_room()
        with model() as source:
            result = call(Trainer(source, state, self.device, crashes), pixels)
        free_memory(self.device)
        return result

    @cached_property
    def _skeletons(self) -> "Skeletons":
        from kiteray.models.skeletons import Skeletons

        return Skeletons()

    def _make_room(self) -> None:
        """Drop the oldest networks, and free their memory with any that a failed call has left."""
        from kiteray.models.devices import free_memory

        while sum(forward.weight_bytes for forward in self._residents.values()) > self._resident_bytes:
            self._residents.popitem(last=False)
        free_memory(self.device)
