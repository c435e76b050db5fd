"""Models' descriptions and features: from the cache where it has them, and from the executor where it does not."""

import asyncio
import os
import platform
import uuid
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakValueDictionary, finalize

import numpy as np
from pydantic import TypeAdapter

from kiteray.batches import batched
from kiteray.data.images.image_files import ImageFiles
from kiteray.data.images.pixel_file import PixelFile, write_rows
from kiteray.data.images.preprocessing import Geometry
from kiteray.errors import ModelError, StaleModelInfo
from kiteray.execution.executor import Executor
from kiteray.execution.session import Session, gather
from kiteray.execution.shards import Destination, Shard, Stored
from kiteray.execution.worker import Worker
from kiteray.keys import key_of
from kiteray.models.catalogue.entries import catalogue
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.checkpoints.local_files import local_files
from kiteray.models.info import (
    INFO_REVISION,
    REVISION,
    InputConfig,
    ModelFacts,
    ModelInfo,
    Network,
    input_config,
    note_on,
    stamps,
)
from kiteray.progress import Observer
from kiteray.settings import SEARCHED_SIZES, SIZES_FOR_OBJECTS, ExtractionSettings
from kiteray.store.cache import Cache
from kiteray.store.features import FeatureTable, MissingRows, StoredRows
from kiteray.store.location import naming_a_full_disk
from kiteray.versions import versions

if TYPE_CHECKING:
    from kiteray.models.checkpoints.hub import Download

KEPT_TABLES = 512
REPEATS = 2
AHEAD = 2  # downloads
MODEL_INFO = TypeAdapter(ModelInfo)

Result = TypeVar("Result")
Regions = Mapping[str, np.ndarray] | None
"""For masks and boxes, by each picture's digest, the corners at which its feature maps are read."""
OnImages = Callable[[int, bool], None]
"""Is told of images whose features are ready: forwarded just now if True, and otherwise found in the cache."""


def row_names(images: Iterable[str], regions: Regions) -> list[str]:
    """Name images' rows in a feature table. A picture that is labelled anew has another row."""
    return [key_of(image, regions[image].tolist()) if regions else image for image in images]


def _unheard(images: int, forwarded: bool) -> None:
    pass


class Engine:
    """One run's cache and executor. The executor is made only when something is not cached."""

    def __init__(self, session: Session, settings: ExtractionSettings, observer: Observer) -> None:
        self.cache = Cache()
        self.images_forwarded = self.networks_loaded = 0
        self.notes: dict[str, str] = {}
        """By model, how its weights were read, if there is anything to say."""
        self._session, self._settings, self._observer = session, settings, observer
        self._config = input_config(settings)
        self._pending: dict[ModelSource, Download] = {}
        self._downloads: dict[ModelSource, asyncio.Task[None]] = {}
        self._sizes: dict[ModelSource, int | None] = {}
        self._tables: OrderedDict[str, FeatureTable] = OrderedDict()
        self._speeds: dict[str, float] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @cached_property
    def executor(self) -> Executor:
        executor = self._session.executor(self._settings, self._observer)
        self._observer.plan("Device", str(executor.layout))
        return executor

    def cached_info(self, source: ModelSource, near: int | None = None) -> ModelInfo | None:
        entry = None if source.is_code else self.cache.get(self._info_key(source, near))
        info = MODEL_INFO.validate_python(entry) if entry else None
        return info if info and info.is_current() else None

    async def info(self, source: ModelSource, near: int | None = None) -> ModelInfo:
        """Describe a model at the run's input size, or else as `near` to one as the model allows."""
        info = self.cached_info(source, near)
        if info is None:
            await self._downloaded(source)
            own = stamps(list(map(str, local_files(source).values())))
            info = await self.executor.describe(source, Worker.info, self._config_for(near))
            # Files that only a worker can see are checked there, by the weights' digest.
            paths = {path for path, _, _ in own}
            others = [stamp for stamp in info.files if stamp[0] not in paths and Path(stamp[0]).exists()]
            info = replace(info, files=own + others)
            self.cache.put(self._info_key(source, near), asdict(info))
        if info.notes and source.name not in self.notes:
            self.notes[source.name] = note_on(source.name, info.notes)
            self._observer.plan("Weights", self.notes[source.name])
        return info

    async def facts(self, source: ModelSource) -> ModelFacts:
        if source.is_from_catalogue and (listed := catalogue().get(source.name)):
            return ModelFacts.of(listed, self._config.resolution)
        key = key_of("facts", INFO_REVISION, source.loader, source.reference, self._config.resolution, versions())
        entry = None if source.path or source.is_code else self.cache.get(key)
        if entry:
            return ModelFacts(**entry)
        facts = await self.executor.describe(source, Worker.facts, self._config.resolution)
        self.cache.put(key, asdict(facts))
        return facts

    async def download_bytes(self, source: ModelSource) -> int | None:
        """Give the size of the download that a model needs, if any. It starts when the model's turn is near."""
        if source not in self._sizes and not source.is_code and not self.cached_info(source):
            pending = await self.executor.describe(source, Worker.pending_download)
            self._sizes[source] = pending and pending.size
            if pending:
                self._pending[source] = pending
        return self._sizes.get(source)

    def speed(self, info: ModelInfo) -> float | None:
        """Images a second on one actor, in the last run that computed its features."""
        return self.cache.get(self._speed_key(Network(info)))

    def table_key(self, network: Network, output: str) -> str:
        return key_of(network.key, output, self._settings.rendering)

    async def features(
        self,
        source: ModelSource,
        network: Network,
        outputs: Sequence[str],
        files: Mapping[str, bytes],
        on_images: OnImages = _unheard,
        regions: Regions = None,
    ) -> dict[str, np.ndarray]:
        """Each output's rows, in the order of `files`, which maps images' digests to their bytes."""

        async def read(is_repeat: bool) -> dict[str, np.ndarray]:
            stored = await self.store(source, network, outputs, files, _unheard if is_repeat else on_images, regions)
            return {output: rows.read(row_names(files, regions)) for output, rows in stored.items()}

        return await self.despite_damage(read)

    async def store(
        self,
        source: ModelSource,
        network: Network,
        outputs: Sequence[str],
        files: Mapping[str, bytes],
        on_images: OnImages = _unheard,
        regions: Regions = None,
    ) -> dict[str, StoredRows]:
        """See that each output's table holds these images' rows, and say where. No image or row comes to the driver."""
        # Checkpoints that share a twin wait for each other here, and the later one finds it cached.
        async with self._locks.setdefault(network.key, asyncio.Lock()):
            tables = {output: self._table(source, network, output) for output in outputs}
            row_of = dict(zip(files, row_names(files, regions), strict=True))
            lacking = {output: set(table.lacking(row_of.values())) for output, table in tables.items()}
            any_lacking = set[str]().union(*lacking.values())
            missing = [image for image, row in row_of.items() if row in any_lacking]
            on_images(len(files) - len(missing), False)

            async def extract(images: list[str]) -> None:
                rows = [row_of[image] for image in images]
                wanted = {output: table for output, table in tables.items() if not lacking[output].isdisjoint(rows)}
                own_regions = np.stack([regions[image] for image in images]) if regions else None
                shard = Shard(ImageFiles(files).only(images), len(missing), own_regions)
                stored = await self._extract(source, network, shard, Destination(wanted, rows))
                for output, name in stored.files.items():
                    tables[output].enter(rows, name)
                on_images(len(images), True)

            if missing:
                await gather(map(extract, batched(missing, self.executor.layout.shard_size(len(missing)))))
            return {output: table.stored(row_of.values()) for output, table in tables.items()}

    async def despite_damage(self, work: Callable[[bool], Awaitable[Result]]) -> Result:
        """Do work that stores rows and reads them. If a file proves damaged or pruned, repeat it, and tell it so."""
        for attempt in range(REPEATS):
            try:
                return await work(attempt > 0)
            except MissingRows:
                for table in self._tables.values():
                    table.distrust()
        return await work(True)

    @property
    def has_workers(self) -> bool:
        """Whether anything has needed the executor so far."""
        return "executor" in vars(self)

    def pixel_file(self, size: int) -> PixelFile:
        """Make an empty file for pixels, which `Executor.train` takes. It is deleted with its last reference."""
        path = self._session.scratch() / uuid.uuid4().hex
        with naming_a_full_disk(path.parent):
            pixels = PixelFile(path.open("w+b", buffering=0), size)
        finalize(pixels, _delete, path)
        return pixels

    async def decode_into(self, pixels: PixelFile, files: ImageFiles, geometry: Geometry) -> None:
        """Have these images decoded, and added to the end of a pixel file."""
        size = self.executor.layout.shard_size()
        shards = [Shard(files.only(images), len(files)) for images in batched(files, size)]
        await gather(
            self.executor.decode(shard, geometry, partial(write_rows, pixels.path, len(pixels) + number * size))
            for number, shard in enumerate(shards)
        )
        pixels.count(len(files))

    async def _downloaded(self, source: ModelSource) -> None:
        """Wait for a model's download, and start those of the next few meanwhile."""
        ahead = islice((each for each in self._pending if each != source), max(0, AHEAD - len(self._downloads)))
        for each in [source, *ahead]:
            if pending := self._pending.pop(each, None):
                self._downloads[each] = asyncio.create_task(self._download(each, pending.fetch))
        if download := self._downloads.pop(source, None):
            await download

    async def _download(self, source: ModelSource, fetch: Callable[[], object]) -> None:
        with suppress(ModelError):  # the loader tries again, and says what is wrong
            await self.executor.download(source.name, fetch)

    async def _extract(self, source: ModelSource, network: Network, shard: Shard, destination: Destination) -> Stored:
        try:
            stored = await self.executor.extract(source, network, shard, destination)
        except StaleModelInfo:
            for near in (None, *SEARCHED_SIZES, *SIZES_FOR_OBJECTS):
                self.cache.delete(self._info_key(source, near))
            raise
        self.images_forwarded += len(shard.files)
        self.networks_loaded += stored.loaded
        if not network.twin and (speed := len(shard.files) / stored.seconds) > self._speeds.get(network.key, 0):
            self._speeds[network.key] = speed  # the best shard's, since the first pays for warming up
            self.cache.put(self._speed_key(network), speed)
        return stored

    def _table(self, source: ModelSource, network: Network, output: str) -> FeatureTable:
        """Open a feature table, and keep it for a while, so that one that is read in chunks is indexed only once."""
        key = self.table_key(network, output)
        self._tables.setdefault(key, self.cache.features(key, source.name, output))
        self._tables.move_to_end(key)
        if len(self._tables) > KEPT_TABLES:
            self._tables.popitem(last=False)
        return self._tables[key]

    def _config_for(self, near: int | None) -> InputConfig:
        return replace(self._config, near=near, may_grow=bool(self._settings.dense_task)) if near else self._config

    def _info_key(self, source: ModelSource, near: int | None = None) -> str:
        revisions, config = (REVISION, INFO_REVISION), asdict(self._config_for(near))
        return key_of("card", *revisions, source.name, source.path, config, self.machine, versions())

    def _speed_key(self, network: Network) -> str:
        return key_of("speed", network.key, self.machine)

    @property
    def machine(self) -> tuple[str | None, ...]:
        """Where the work runs. That decides speeds and `auto` precision, and machines may share a home folder."""
        return platform.node(), os.environ.get("CUDA_VISIBLE_DEVICES"), self._settings.address, self._settings.device


def _delete(file: Path) -> None:
    with suppress(OSError):  # its session has removed it, or will: Windows keeps a file that is open
        file.unlink()
