"""Cards and features for one run: from the cache where it has them, and from the pool where it does not."""

import asyncio
import os
import platform
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np
from pydantic import TypeAdapter

from kiteray.batches import batched
from kiteray.data.pixels import pixel_batch
from kiteray.data.preprocessing import Geometry
from kiteray.errors import StaleModelInfo
from kiteray.execution.decoding import Decoder
from kiteray.execution.scheduler import Affinity, Slot
from kiteray.execution.session import Session, gather
from kiteray.keys import key_of
from kiteray.models.info import REVISION, InputConfig, ModelFacts, ModelInfo, Network, stamps
from kiteray.models.lessons import Student
from kiteray.models.local_files import local_files
from kiteray.models.names import ModelSource
from kiteray.progress import Observer
from kiteray.settings import ExtractionSettings
from kiteray.store.cache import Cache
from kiteray.store.features import FeatureTable
from kiteray.versions import versions

if TYPE_CHECKING:
    from kiteray.execution.payload import ModelPayload
    from kiteray.execution.ray_executor import Pool

KEPT_TABLES = 512
MODEL_INFO = TypeAdapter(ModelInfo)


class Engine:
    def __init__(self, session: Session, settings: ExtractionSettings, observer: Observer) -> None:
        self.cache, self.decoder = Cache(), Decoder(settings.pixel_range)
        self.images_forwarded = self.networks_loaded = 0
        self._session, self._settings, self._observer = session, settings, observer
        self._config = InputConfig(
            settings.resolution, settings.squash, settings.precision, getattr(settings, "twin_resolution", 64)
        )
        self._sources: dict[ModelSource, ModelPayload] = {}
        self._tables: OrderedDict[str, FeatureTable] = OrderedDict()
        self._speeds: dict[str, float] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @cached_property
    def pool(self) -> "Pool":
        pool = self._session.pool(self._settings)
        pool.actors.observer = self._observer
        self._observer.plan("Device", str(pool.layout))
        return pool

    def cached_info(self, source: ModelSource) -> ModelInfo | None:
        entry = None if source.is_code else self.cache.get(self._info_key(source))
        info = MODEL_INFO.validate_python(entry) if entry else None
        return info if info and info.is_current() else None

    async def info(self, source: ModelSource) -> ModelInfo:
        info = self.cached_info(source)
        if info is None:
            own = stamps(list(map(str, local_files(source).values())))
            info = await self.pool.call("describe", self._sent(source), self._config)
            # Files that only a worker can see are checked there, by the weights' digest.
            info = replace(info, files=own or [stamp for stamp in info.files if Path(stamp[0]).exists()])
            self.cache.put(self._info_key(source), asdict(info))
        return info

    async def facts(self, source: ModelSource) -> ModelFacts:
        key = key_of("facts", source.loader, source.reference, self._config.resolution, versions())
        entry = None if source.path or source.is_code else self.cache.get(key)
        if entry:
            return ModelFacts(**entry)
        facts = await self.pool.call("facts", self._sent(source), self._config.resolution)
        self.cache.put(key, asdict(facts))
        return facts

    async def download_bytes(self, source: ModelSource) -> int | None:
        if source.is_code or self.cached_info(source):
            return None
        return await self.pool.call("download_bytes", self._sent(source))

    def speed(self, info: ModelInfo) -> float | None:
        """Images a second on one actor, in the last run that computed its features."""
        return self.cache.get(self._speed_key(Network(info)))

    def table_key(self, network: Network, output: str) -> str:
        return key_of(network.key, output, self._settings.pixel_range)

    async def features(
        self,
        source: ModelSource,
        network: Network,
        outputs: Sequence[str],
        files: Mapping[str, bytes],
        on_images: Callable[[int, bool], None] = lambda count, forwarded: None,
    ) -> dict[str, np.ndarray]:
        """Each output's rows, in the order of `files`, which maps images' digests to their bytes."""
        # Checkpoints that share a twin wait for each other here, and the later one finds it cached.
        async with self._locks.setdefault(network.key, asyncio.Lock()):
            tables = {output: self._table(source, network, output) for output in outputs}
            rows = {output: table.get(files) for output, table in tables.items()}
            missing = [image for image in files if any(image not in held for held in rows.values())]
            on_images(len(files) - len(missing), False)

            async def extract(shard: list[str]) -> None:
                lacking = [output for output in outputs if any(image not in rows[output] for image in shard)]
                own = {image: files[image] for image in shard}
                extracted = await self._extracted(source, network, lacking, own, len(missing))
                for output, block in extracted.items():
                    tables[output].add(shard, block)
                    rows[output].update(zip(shard, block.copy(), strict=True))  # frees the object store
                on_images(len(shard), True)

            if missing:
                await gather(map(extract, batched(missing, self.pool.layout.shard_size)))
        return {output: np.stack([held[image] for image in files]) for output, held in rows.items()}

    async def train(self, source: ModelSource, student: Student, call: Callable[[], Sequence[Any]]) -> Any:
        """`call` gives a `Trainer` method's name and arguments, at the moment when an actor is free."""
        return await self.pool.attempt(lambda slot, _: slot.actor.train.remote(self._sent(source), student, *call()))

    async def shared_pixels(self, chunks: Iterable[Mapping[str, bytes]], geometry: Geometry) -> Any:
        """A reference to one array of all these images."""
        decoded, layout = [], self.pool.layout
        for files in chunks:
            decoded += await gather(
                self.pool.compute(pixel_batch, shard, geometry, self._settings.pixel_range, layout.threads)
                for shard in batched(files.values(), layout.shard_size)
            )
        return self.pool.share(np.concatenate(decoded))

    async def _extracted(
        self, source: ModelSource, network: Network, outputs: Sequence[str], shard: Mapping[str, bytes], of_images: int
    ) -> dict[str, np.ndarray]:
        geometry = network.preprocessing.geometry

        def start(slot: Slot, after_a_loss: bool) -> Any:
            pixels = self.decoder.pixels(self.pool, slot, geometry, shard, of_images, afresh=after_a_loss)
            return slot.actor.extract.remote(self._sent(source), network, outputs, self._settings.batch_size, pixels)

        try:
            extracted = await self.pool.attempt(start, Affinity(network.key, network.gflops))
        except StaleModelInfo:
            self.cache.delete(self._info_key(source))
            raise
        self.images_forwarded += len(shard)
        self.networks_loaded += extracted.loaded
        if not network.twin and (speed := len(shard) / extracted.seconds) > self._speeds.get(network.key, 0):
            self._speeds[network.key] = speed  # the best shard's, since the first pays for warming up
            self.cache.put(self._speed_key(network), speed)
        return extracted.outputs

    def _table(self, source: ModelSource, network: Network, output: str) -> FeatureTable:
        """Kept for a while, because a table that is read in chunks should be indexed only once."""
        key = self.table_key(network, output)
        self._tables.setdefault(key, self.cache.features(key, source.name, output))
        self._tables.move_to_end(key)
        if len(self._tables) > KEPT_TABLES:
            self._tables.popitem(last=False)
        return self._tables[key]

    def _sent(self, source: ModelSource) -> "ModelPayload":
        from kiteray.execution import payload

        if source not in self._sources:
            self._sources[source] = payload.ModelPayload.of(source, same_machine=self.pool.embedded)
        return self._sources[source]

    def _info_key(self, source: ModelSource) -> str:
        return key_of("card", REVISION, source.name, source.path, asdict(self._config), self._machine, versions())

    def _speed_key(self, network: Network) -> str:
        return key_of("speed", network.key, self._machine)

    @property
    def _machine(self) -> tuple[str | None, ...]:
        """It decides what `auto` precision means, and a home folder may be shared among machines."""
        return platform.node(), os.environ.get("CUDA_VISIBLE_DEVICES"), self._settings.address, self._settings.device
