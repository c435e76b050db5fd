"""Picking from the catalogue as many checkpoints as the limits, the time and the allowed download hold."""

import math
from collections.abc import Collection
from importlib.util import find_spec

from kiteray.errors import ModelError
from kiteray.execution.engine import Engine
from kiteray.execution.session import gather
from kiteray.models.catalogue.entries import CatalogueEntry, catalogue, most_promising_first
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.catalogue.zoos import from_catalogue
from kiteray.models.checkpoints.hub import is_downloaded
from kiteray.models.info import ModelFacts
from kiteray.ranking.model_limits import excesses
from kiteray.settings import RankSettings
from kiteray.text import byte_size, duration

USUAL_SECONDS = 600  # of a ranking without a budget
RANKING_SHARE, SELECTING_SHARE = 0.7, 0.15  # of the time left
# Rough figures, since nothing has been timed yet.
GFLOPS_A_CORE_SECOND, GFLOPS_A_GPU_SECOND, SECONDS_A_MODEL, PARAMETERS_A_SECOND = 25, 5000, 2, 2e7
SHIPPED_GFLOPS_A_SECOND, TIMING_SECONDS = 30, 15
LEAST_PICKS = 6  # no checkpoint may take more than this many's share of the time or of the bytes
RACED_IMAGES, TRAINED_IMAGES = 150, 3 * 4000  # the usual passes of one model in a selection
MOST_UNAVAILABLE = 40  # beyond the number of picks; after so many, only downloaded ones are taken


def seems_quick(gflops: float, max_latency: float | None) -> bool:
    """Whether a usual core would run so many GFLOPs within a limit in milliseconds."""
    return 1000 * gflops / SHIPPED_GFLOPS_A_SECOND <= (max_latency or math.inf)


class Picker:
    """Takes the most promising checkpoints in turn. One that cannot be had gives its place to the next."""

    def __init__(
        self, engine: Engine, settings: RankSettings, images: int, seconds: float, named: Collection[str], head: int
    ) -> None:
        """`seconds` is the time left, and `head` the parameters that a head adds."""
        self._engine, self._settings, layout = engine, settings, engine.executor.layout
        self._downloads: dict[str, int] = {}
        self._images = min(images, RACED_IMAGES) if settings.training else images
        share = SELECTING_SHARE if settings.training else RANKING_SHARE
        self._wall_seconds = share * seconds if settings.budget else USUAL_SECONDS
        self._seconds, self._bytes = max(1, layout.actors) * self._wall_seconds, settings.max_download
        self._speed = GFLOPS_A_GPU_SECOND if layout.gpus else GFLOPS_A_CORE_SECOND * layout.threads
        self.within = [
            each
            for each in catalogue().values()
            if each.model not in named and _has_its_library(each)
            if not any(excesses(ModelFacts.of(each, settings.resolution), settings, head))
            if seems_quick(self._gflops(each), settings.max_latency)
        ]
        trainable = self._speed * max(1, layout.actors) * seconds / TRAINED_IMAGES if settings.training else math.inf
        affordable = [
            each
            for each in self.within
            if self._time(each) <= self._seconds / LEAST_PICKS and self._gflops(each) <= trainable
            if self._download(each) <= self._bytes / LEAST_PICKS
        ]
        cheapest = sorted(self.within, key=self._time)[:LEAST_PICKS]
        self._waiting = list(most_promising_first(affordable or cheapest))
        self.picked: dict[ModelSource, CatalogueEntry] = {}
        self.unavailable: dict[str, str] = {}

    async def pick(self) -> list[ModelSource]:
        """Take further checkpoints until the time or the bytes are spoken for, and return those."""
        before = set(self.picked)
        while batch := self._reserve():
            await gather(map(self._confirm, batch))
        return [source for source in self.picked if source not in before]

    def give_up(self, source: ModelSource, error: ModelError, has_downloaded: bool = True) -> None:
        entry = self.picked.pop(source)
        self.unavailable[source.name] = str(error)
        self._seconds += self._time(entry)
        self._bytes += 0 if has_downloaded else self._download(entry)

    def __str__(self) -> str:
        return (
            f"{len(self.picked):,} of the {len(self.within):,} checkpoints within the limits, the most promising that "
            f"about {duration(self._wall_seconds)} can score and {byte_size(self._settings.max_download)} can fetch"
        )

    def _reserve(self) -> list[ModelSource]:
        batch, passed = list[ModelSource](), []
        room = MOST_UNAVAILABLE + len(self.picked) - len(self.unavailable)
        for entry in self._waiting:
            fits = (self._time(entry) <= self._seconds or not self.picked) and self._download(entry) <= self._bytes
            if fits and (len(batch) < room if room > 0 else not self._download(entry)):
                batch.append(source := from_catalogue(entry.model))
                self.picked[source] = entry
                self._seconds, self._bytes = self._seconds - self._time(entry), self._bytes - self._download(entry)
            else:
                passed.append(entry)
        self._waiting = passed
        return batch

    async def _confirm(self, source: ModelSource) -> None:
        """Ask whether a checkpoint can be had, and count its real size in the place of the catalogue's."""
        try:
            size, expected = await self._engine.download_bytes(source), self._download(self.picked[source])
            if (more := (size or expected) - expected) > self._bytes:
                raise ModelError(f"its {byte_size(size or 0)} would pass the --max-download")
            self._bytes -= more
        except ModelError as error:
            self.give_up(source, error, has_downloaded=False)

    def _gflops(self, entry: CatalogueEntry) -> float:
        return entry.gflops_at(self._settings.resolution or min(self._settings.first_size or 10**6, entry.input_size))

    def _time(self, entry: CatalogueEntry) -> float:
        """Estimate the seconds for which a checkpoint holds one actor."""
        timing = TIMING_SECONDS if self._settings.max_latency else 0
        loading = SECONDS_A_MODEL + entry.parameters / PARAMETERS_A_SECOND
        return timing + loading + self._images * self._gflops(entry) / self._speed

    def _download(self, entry: CatalogueEntry) -> int:
        if entry.model not in self._downloads:
            self._downloads[entry.model] = 0 if is_downloaded(entry.repository) else entry.download_bytes
        return self._downloads[entry.model]


def _has_its_library(entry: CatalogueEntry) -> bool:
    return not entry.model.startswith("open_clip:") or bool(find_spec("open_clip"))
