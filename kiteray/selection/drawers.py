"""Who reads the images that a run draws, and where they stay until it ends."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from kiteray.data import image_files
from kiteray.data.image_files import Span
from kiteray.data.reading import ImageFile, Keep, in_memory
from kiteray.data.target import Target
from kiteray.execution.cleanup import temporary_folder
from kiteray.execution.executor import Executor
from kiteray.execution.session import Session, session
from kiteray.models.heartbeat import beat
from kiteray.progress import Observer
from kiteray.settings import ExtractionSettings
from kiteray.store.cache import Cache
from kiteray.store.home import scratch_folder

MOST_READ_BY_THE_DRIVER = 1000  # so few are read before Ray could have started, and the plan is shown sooner
READ_ALLOWANCE = 30  # in timeouts; a compressed tar may be read to its end for one image

Drawn = TypeVar("Drawn")
Draw = Callable[[Target, Keep], Drawn]
"""Draws samples or a holdout. On a worker it changes a copy of the target, so it returns all that it has learnt."""


@dataclass(frozen=True)
class OnDisk:
    """Keeps images in one file or, if `in_place`, leaves those that are local files where they are."""

    path: Path
    in_place: bool = True

    def __call__(self, image: ImageFile) -> Span:
        beat(READ_ALLOWANCE)
        if self.in_place and image.path:
            return Span(image.path, 0, len(image.data))
        return image_files.append(str(self.path), image.data)


class Drawer:
    """Draws images in this process."""

    def __init__(self, keep: Keep = in_memory) -> None:
        self._keep = keep

    def draw(self, draw: Draw[Drawn], target: Target, images: int, keys: Sequence[str] = ()) -> Drawn:
        """Make a draw that reads up to about so many `images`. `keys` name one whose repeat may need no worker."""
        return draw(target, self._keep)


class WorkerDrawer(Drawer):
    """Has a worker make the large draws, and keeps every image on disk."""

    def __init__(self, folder: Path, session: Session, settings: ExtractionSettings, observer: Observer) -> None:
        # It copies what the driver draws, since the workers may see the scratch folder but not the target.
        super().__init__(OnDisk(folder / "driver", in_place=False))
        self._folder, self._session, self._settings, self._observer = folder, session, settings, observer

    def draw(self, draw: Draw[Drawn], target: Target, images: int, keys: Sequence[str] = ()) -> Drawn:
        cache, entries = Cache(), target.listing.entries
        # Images without names are in memory, or were read in order to be listed.
        if min(images, len(entries)) <= MOST_READ_BY_THE_DRIVER or any(entry.content_key for entry in entries):
            return super().draw(draw, target, images)
        is_repeat = bool(keys) and all(map(cache.get, keys))
        for key in keys:
            cache.put(key, True)
        if is_repeat and not self._session.is_connected:
            return super().draw(draw, target, images)
        if not (executor := self._session.run(self._executor_with_files())):
            return draw(target, OnDisk(self._folder / "driver"))
        drawn = self._session.run(self._on_a_worker(executor, draw, target))
        return drawn or super().draw(draw, target, images)

    async def _executor_with_files(self) -> Executor | None:
        executor = self._session.executor(self._settings, self._observer)
        return executor if await executor.has_the_drivers_files() else None

    async def _on_a_worker(self, executor: Executor, draw: Draw[Drawn], target: Target) -> Drawn | None:
        with suppress(Exception):  # it may not see the target. A fault of the target's shows on the driver too
            return await executor.with_files(draw, target, OnDisk(self._folder / "worker"))
        return None


@contextmanager
def worker_drawer(settings: ExtractionSettings, observer: Observer) -> Iterator[Drawer]:
    """Open a session and a scratch folder for one run. The images that are drawn last as long as the block."""
    with temporary_folder(scratch_folder()) as folder, session() as current:
        yield WorkerDrawer(folder, current, settings, observer)
