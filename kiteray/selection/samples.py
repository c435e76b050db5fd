"""Drawing a ranking's samples so that their images lie in a scratch file, and not in the driver's memory."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kiteray.data import image_files
from kiteray.data.listing import Entry
from kiteray.data.sampling import DEFAULT_SIZE, Keep, Sample, draw_samples
from kiteray.data.target import Target
from kiteray.execution.session import Session
from kiteray.keys import key_of
from kiteray.models.heartbeat import beat
from kiteray.progress import Observer
from kiteray.results.target import TargetSummary
from kiteray.settings import RankSettings
from kiteray.store.cache import Cache

MOST_READ_BY_THE_DRIVER = 1000  # so few are read before Ray could have started, and the plan is shown sooner
READ_ALLOWANCE = 30  # in timeouts; a compressed tar may be read to its end for one image

Drawn = tuple[list[Sample], TargetSummary]


def draw(target: Target, settings: RankSettings, avoided: Collection[Entry] = (), keep: Keep = bytes) -> Drawn:
    """Draw a sample for each seed, and sum up the target as reading them has shown it."""
    samples = draw_samples(target, settings.probe_size, _seeds(settings), avoided, keep)
    return samples, target.summary(len(samples[0]))


@dataclass(frozen=True)
class ToFile:
    """Keeps images in one file. Reading one is a sign of life, if a worker does it."""

    path: Path

    def __call__(self, data: bytes) -> image_files.Span:
        beat(READ_ALLOWANCE)
        return image_files.append(str(self.path), data)


def draw_to_folder(target: Target, settings: RankSettings, folder: Path, session: Session, observer: Observer) -> Drawn:
    """Have a worker draw large samples. The driver draws those that it has seen before, as a repeat starts no Ray."""

    async def on_a_worker() -> Drawn | None:
        executor = session.executor(settings, observer)
        if await executor.has_the_drivers_files():
            with suppress(Exception):  # it may not see the target. A fault of the target's shows on the driver too
                return await executor.with_files(draw, target, settings, (), ToFile(folder / "worker"))
        return None

    cache, entries, size = Cache(), target.listing.entries, settings.probe_size
    images = len(entries) if size == "all" else min(len(entries), (size or DEFAULT_SIZE) * settings.seeds)
    # Images without names are in memory, or were read in order to be listed.
    if images <= MOST_READ_BY_THE_DRIVER or any(entry.content_key for entry in entries):
        return draw(target, settings, keep=ToFile(folder / "driver"))
    keys = [key_of("drawn", len(entries), entries[0].draw_key, target.split, size, seed) for seed in _seeds(settings)]
    drawn = None if all(map(cache.get, keys)) else session.run(on_a_worker())
    for key in keys:
        cache.put(key, True)
    return drawn or draw(target, settings, keep=ToFile(folder / "driver"))


def _seeds(settings: RankSettings) -> range:
    return range(settings.seed, settings.seed + settings.seeds)
