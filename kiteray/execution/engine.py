"""Models' descriptions and features: from the cache where it has them, and from the executor where it does not."""

import asyncio
import os
import platform
import uuid
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from weakref import WeakValueDictionary, finalize

import numpy as np
from pydantic import TypeAdapter

from kiteray.batches import batched
from kiteray.data.pixel_file import PixelFile
from kiteray.data.pixels import pixel_batch
from kiteray.data.preprocessing import Geometry
from kiteray.errors import StaleModelInfo
from kiteray.execution.executor import Executor
from kiteray.execution.session import Session, gather
from kiteray.keys import key_of
from kiteray.models.info import INFO_REVISION, REVISION, ModelFacts, ModelInfo, Network, input_config, note_on, stamps
from kiteray.models.local_files import local_files
from kiteray.models.names import ModelSource
from kiteray.progress import Observer
from kiteray.settings import ExtractionSettings
from kiteray.store.cache import Cache
from kiteray.store.features import FeatureTable
from kiteray.store.location import naming_a_full_disk
from kiteray.versions import versions

KEPT_TABLES = 512
MODEL_INFO = TypeAdapter(ModelInfo)


class Engine:
    """One run's cache and executor. The executor is made only when something is not cached."""

    def __init__(self, session: Session, settings: ExtractionSettings, observer: Observer) -> None:
        self.cache = Cache()
        self.images_forwarded = self.networks_loaded = 0
        self.notes: dict[str, str] = {}
        """By model, how its weights were read, if there is anything to say."""
        self._session, self._settings, self._observer = session, settings, observer
        self._config = input_config(settings)
        self._tables: OrderedDict[str, FeatureTable] = OrderedDict()
        self._speeds: dict[str, float] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @cached_property
    def executor(self) -> Executor:
        executor = self._session.executor(self._settings, self._observer)
        self._observer.plan("Device", str(executor.layout))
        return executor

    def cached_info(self, source: ModelSource) -> ModelInfo | None:
        entry = None if source.is_code else self.cache.get(self._info_key(source))
        info = MODEL_INFO.validate_python(entry) if entry else None
        return info if info and info.is_current() else None

    async def info(self, source: ModelSource) -> ModelInfo:
        info = self.cached_info(source)
        if info is None:
            own = stamps(list(map(str, local_files(source).values())))
            info = await self.executor.describe(source, "info", self._config)
            # Files that only a worker can see are checked there, by the weights' digest.
            paths = {path for path, _, _ in own}
            others = [stamp for stamp in info.files if stamp[0] not in paths and Path(stamp[0]).exists()]
            info = replace(info, files=own + others)
            self.cache.put(self._info_key(source), asdict(info))
        if info.notes and source.name not in self.notes:
            self.notes[source.name] = note_on(source.name, info.notes)
            self._observer.plan("Weights", self.notes[source.name])
        return info

    async def facts(self, source: ModelSource) -> ModelFacts:
        key = key_of("facts", source.loader, source.reference, self._config.resolution, versions())
        entry = None if source.path or source.is_code else self.cache.get(key)
        if entry:
            return ModelFacts(**entry)
        facts = await self.executor.describe(source, "facts", self._config.resolution)
        self.cache.put(key, asdict(facts))
        return facts

    async def download_bytes(self, source: ModelSource) -> int | None:
        if source.is_code or self.cached_info(source):
            return None
        return await self.executor.describe(source, "download_bytes")

    def speed(self, info: ModelInfo) -> float | None:
        """Images a second on one actor, in the last run that computed its features."""
        return self.cache.get(self._speed_key(Network(info)))

    def table_key(self, network: Network, output: str) -> str:
        traced = ["traced"] if output in network.info.traced_outputs else []
        return key_of(network.key, output, self._settings.pixel_range, *traced)

    def count_uncached(self, source: ModelSource, network: Network, output: str, images: Collection[str]) -> int:
        """Count the images, given by their digests, whose features would have to be computed."""
        return len(images) - len(self._table(source, network, output).get(images))

    async def features(
        self,
        source: ModelSource,
        network: Network,
        outputs: Sequence[str],
        files: Mapping[str, bytes],
        on_images: Callable[[int, bool], None] = lambda count, forwarded: None,
        regions: Mapping[str, np.ndarray] | None = None,
    ) -> dict[str, np.ndarray]:
        """Each output's rows, in the order of `files`, which maps images' digests to their bytes."""
        names = {image: key_of(image, regions[image].tolist()) if regions else image for image in files}
        # Checkpoints that share a twin wait for each other here, and the later one finds it cached.
        async with self._locks.setdefault(network.key, asyncio.Lock()):
            tables = {output: self._table(source, network, output) for output in outputs}
            rows = {output: table.get(names.values()) for output, table in tables.items()}
            missing = [image for image in files if any(names[image] not in held for held in rows.values())]
            on_images(len(files) - len(missing), False)

            async def extract(shard: list[str]) -> None:
                lacking = [output for output in outputs if any(names[image] not in rows[output] for image in shard)]
                own = {image: files[image] for image in shard}
                corners = np.stack([regions[image] for image in shard]) if regions else None
                extracted = await self._extracted(source, network, lacking, own, len(missing), corners)
                stored = [names[image] for image in shard]
                for output, block in extracted.items():
                    tables[output].add(stored, block)
                    rows[output].update(zip(stored, block.copy(), strict=True))  # frees the object store
                on_images(len(shard), True)

            if missing:
                await gather(map(extract, batched(missing, self.executor.layout.shard_size)))
        return {output: np.stack([held[names[image]] for image in files]) for output, held in rows.items()}

    async def shared_pixels(self, chunks: Iterable[Mapping[str, bytes]], geometry: Geometry) -> PixelFile:
        """Decode these images into a file that `Executor.train` takes. It is deleted with its last reference."""
        path, layout = self._session.scratch() / uuid.uuid4().hex, self.executor.layout
        with naming_a_full_disk(path.parent):
            pixels = PixelFile(path.open("w+b"), geometry.size)
            finalize(pixels, _delete, path)
            for files in chunks:
                for block in await gather(
                    self.executor.compute(pixel_batch, shard, geometry, self._settings.pixel_range, layout.threads)
                    for shard in batched(files.values(), layout.shard_size)
                ):
                    pixels.append(block)
        return pixels

    async def _extracted(
        self,
        source: ModelSource,
        network: Network,
        outputs: Sequence[str],
        shard: Mapping[str, bytes],
        of_images: int,
        regions: np.ndarray | None,
    ) -> dict[str, np.ndarray]:
        try:
            extracted = await self.executor.features(source, network, outputs, shard, of_images, regions)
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
        """Open a feature table, and keep it for a while, so that one that is read in chunks is indexed only once."""
        key = self.table_key(network, output)
        self._tables.setdefault(key, self.cache.features(key, source.name, output))
        self._tables.move_to_end(key)
        if len(self._tables) > KEPT_TABLES:
            self._tables.popitem(last=False)
        return self._tables[key]

    def _info_key(self, source: ModelSource) -> str:
        revisions = (REVISION, INFO_REVISION)
        return key_of("card", *revisions, source.name, source.path, asdict(self._config), self.machine, versions())

    def _speed_key(self, network: Network) -> str:
        return key_of("speed", network.key, self.machine)

    @property
    def machine(self) -> tuple[str | None, ...]:
        """Where the work runs. That decides speeds and `auto` precision, and machines may share a home folder."""
        return platform.node(), os.environ.get("CUDA_VISIBLE_DEVICES"), self._settings.address, self._settings.device


def _delete(file: Path) -> None:
    with suppress(OSError):  # its session has removed it, or will: Windows keeps a file that is open
        file.unlink()
