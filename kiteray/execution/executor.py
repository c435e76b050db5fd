"""The Executor: the one interface through which the driver has work done, on Ray or in its own process."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar, TypeVarTuple

import numpy as np

from kiteray.data.images.pixel_file import Pixels
from kiteray.data.images.preprocessing import Geometry
from kiteray.execution.actor_layout import ActorLayout
from kiteray.execution.shards import Destination, Shard, Stored
from kiteray.execution.worker import OpenSource, Worker
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.info import Network
from kiteray.training.calls import TrainerCall
from kiteray.training.schedules import TrainState

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


class Executor(ABC):
    """Does one run's work. Any call may be repeated safely, and a model's failure is raised as a `ModelError`.

    Cancelling a call stops its work. Work that may hang calls `heartbeat.beat` to say how long its next step may take.
    """

    @property
    @abstractmethod
    def layout(self) -> ActorLayout:
        """The actors as they are planned now. The plan follows the nodes, so do not keep it."""

    @abstractmethod
    async def describe(
        self, source: ModelSource, method: Callable[[Worker, OpenSource, *Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Call one of the `Worker`'s methods that describe a model."""

    @abstractmethod
    async def download(self, name: str, fetch: Callable[[], object]) -> None:
        """Fetch a model's weights while the workers do other things, if it is known where they will be needed."""

    @abstractmethod
    async def extract(self, source: ModelSource, network: Network, shard: Shard, destination: Destination) -> Stored:
        """Read and decode a shard of image files, pass it through a network, and write the features."""

    @abstractmethod
    async def decode(self, shard: Shard, geometry: Geometry, write: Callable[[np.ndarray], None]) -> None:
        """Read and decode a shard of image files, and give the pixels to `write`, which uses the driver's files."""

    @abstractmethod
    async def compute(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call a function that needs no model."""

    @abstractmethod
    async def train(
        self,
        source: ModelSource,
        state: TrainState,
        call: TrainerCall[Result],
        pixels: Pixels,
        checkpoint: str | None = None,
        alone: bool = False,
    ) -> Result:
        """Make a call of a `Trainer` that starts from `state`.

        Checkpoints are named as the cache names them: the one to start from, and that of a `Segment` that is returned.
        If the first is not there, this raises `MissingCheckpoint`. A call that runs `alone` gets all of a node's cores.
        """

    async def with_files(self, function: Callable[..., Any], *arguments: Any, shared: bool = False) -> Any:
        """Call a function that uses the driver's files. A `shared` result is left there, and returned as a handle."""
        return await asyncio.to_thread(function, *arguments)

    async def has_the_drivers_files(self) -> bool:
        """Whether `with_files` runs on a worker, and not in the driver's own process."""
        return False

    def share(self, value: Any) -> Any:
        """Return a handle to give in place of a large argument that many calls take."""
        return value

    def expecting(self, geometries: Collection[Geometry]) -> AbstractContextManager[None]:
        """Announce sizes that `features` will soon be asked for, so that one decoding may serve them all."""
        return nullcontext()
