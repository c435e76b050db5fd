"""Who reads the images that a run draws, and where they stay until it ends."""

from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from kiteray.data.images import image_files
from kiteray.data.images.image_files import Span
from kiteray.data.sources.readable import ImageFile, Keep, in_memory
from kiteray.data.target import Target
from kiteray.execution.cleanup import temporary_folder
from kiteray.execution.executor import Executor, Result
from kiteray.execution.session import IN_PROCESS, Session, session
from kiteray.models.heartbeat import beat
from kiteray.progress import LOG, Observer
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
    """Copies images into one file, each once. If `in_place`, those that are local files stay where they are."""

    path: Path
    in_place: bool = True
    _copies: dict[str, Span] = field(default_factory=dict, init=False)

    def __call__(self, image: ImageFile) -> Span:
        beat(READ_ALLOWANCE)
        if self.in_place and image.path:
            return Span(image.path, 0, len(image.data))
        if image.digest not in self._copies:
            self._copies[image.digest] = image_files.append(str(self.path), image.data)
        return self._copies[image.digest]


class ImageReader:
    """Draws images in this process."""

    def __init__(self, keep: Keep = in_memory) -> None:
        self.keep = keep

    def draw(self, draw: Draw[Drawn], target: Target, images: int, keys: Sequence[str] = ()) -> Drawn:
        """Make a draw that reads up to about so many `images`. `keys` name one whose repeat may need no worker."""
        return draw(target, self.keep)


class WorkerReader(ImageReader):
    """Has a worker make the large draws, and keeps every image on disk."""

    def __init__(self, folder: Path, session: Session, settings: ExtractionSettings, observer: Observer) -> None:
        # It copies what the driver draws, since the workers may see the scratch folder but not the target.
        super().__init__(OnDisk(folder / "driver", in_place=False))
        self._folder, self._session, self._settings, self._observer = folder, session, settings, observer
        self._is_starting = False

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
        self._observer.plan("Reading", f"up to {min(images, len(entries)):,} images of {target.source}")
        reads_here = self._settings.address == IN_PROCESS or self._is_starting
        executor = None if reads_here else self._run(self._executor_with_files)
        if executor is None:
            return draw(target, OnDisk(self._folder / "driver"))
        return self._run(partial(self._on_a_worker, executor, draw, target)) or super().draw(draw, target, images)

    def start_workers(self) -> None:
        """Have this machine's workers start while this process reads the images."""
        self._is_starting = self._session.start_early(self._settings, self._observer)

    def _run(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        beat()  # a cancel that came while the session had no work would otherwise be missed
        return self._session.run(work())

    async def _executor_with_files(self) -> Executor | None:
        executor = self._session.executor(self._settings, self._observer)
        return executor if await executor.has_the_drivers_files() else None

    async def _on_a_worker(self, executor: Executor, draw: Draw[Drawn], target: Target) -> Drawn | None:
        keep = OnDisk(self._folder / "worker")
        try:
            return await executor.with_files(draw, target, keep)
        except Exception as error:  # it may not see the target. A fault of the target's shows on the driver too
            LOG.debug("the driver reads the images, since a worker could not: %r", error)
            keep.path.unlink(missing_ok=True)
            return None


@contextmanager
def worker_reader(settings: ExtractionSettings, observer: Observer) -> Iterator[WorkerReader]:
    """Open a session and a scratch folder for one run. The images that are drawn last as long as the block."""
    with temporary_folder(scratch_folder()) as folder, session() as current:
        yield WorkerReader(folder, current, settings, observer)
