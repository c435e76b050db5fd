"""Distillation: a model that may be outside the limits is trained first, and labels images for those within them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from pyarrow.fs import FileType

from kiteray.auditing.near_copies import find_near_copies
from kiteray.data.formats.unlabelled import UnlabelledImages
from kiteray.data.holdout import Holdout, Part
from kiteray.data.images.image_files import ImageFiles
from kiteray.data.listing import Entry
from kiteray.data.sources.readable import REVISION, ImageFile, Keep, read_contents
from kiteray.errors import InputError, ModelError
from kiteray.execution.downloads import open_model
from kiteray.execution.engine import Engine
from kiteray.execution.stages import Deadline, StageLoop
from kiteray.models.catalogue.licences import why_not_commercial
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.catalogue.zoos import choose_one
from kiteray.pipeline.budgeted_holdout import most_within
from kiteray.progress import Observer
from kiteray.ranking.ordering import unscored_row
from kiteray.search.candidates import Shortlisted
from kiteray.search.loop import Search
from kiteray.search.saving import WinnerFile
from kiteray.settings import RankSettings, VerifySettings
from kiteray.store.cache import Cache
from kiteray.store.location import Location
from kiteray.tasks.base import Task
from kiteray.tasks.linear.task import LinearTask

TRAINING_SHARE, LABELLING_SHARE = 0.3, 0.25  # of the time that is left before each
TEACHERS_SAY = 0.5  # in the soft label of an image that has a label too


@dataclass(frozen=True)
class Teaching:
    """What the user has asked of a teacher."""

    teacher: ModelSource | None
    """None until the ranking has shown which model that should be."""
    paths: Sequence[str]
    is_commercial: bool
    unlabelled: Part | None = None

    @classmethod
    def of(cls, teacher: Any, unlabelled: Any, settings: RankSettings, task: Task) -> Self | None:
        """Check the arguments of `select`. There is a teacher if one is named, or if there are unlabelled images."""
        paths: list[Any] = [unlabelled] if isinstance(unlabelled, str | os.PathLike) else list(unlabelled or ())
        is_refused = isinstance(teacher, str) and teacher.casefold() == "none"
        if is_refused and paths:
            raise InputError("unlabelled images are of use only with a teacher; leave out one of the two", "teacher")
        if is_refused or (teacher is None and not paths):
            return None
        if not task.has_linear_head:
            raise InputError(f"a teacher can give classes, tags or numbers, and not labels for {task.name}", "teacher")
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            raise InputError("give the unlabelled images as paths of files, folders or archives", "unlabelled")
        if missing := [path for path in paths if Location.of(path).info().type == FileType.NotFound]:
            raise InputError(f"{missing[0]} does not exist", "unlabelled")
        source = None if teacher is None else choose_one(teacher)
        return cls(source, list(map(os.fspath, paths)), settings.licence == "commercial")

    @property
    def settings(self) -> dict[str, Any]:
        return {"teacher": self.teacher and self.teacher.name, "unlabelled": list(self.paths) or None}

    def with_images(self, holdout: Holdout, budget: float, keep: Keep, observer: Observer) -> Self:
        """Read as many unlabelled images as the budget allows. Copies of labelled ones could give the test away."""
        if not self.paths:
            return self
        listing, stats = UnlabelledImages(self.paths), Cache().image_stats(REVISION)
        labelled = ImageFiles.joined(part.files for part in holdout.parts)
        fingerprints = [image.fingerprint for _, image in _readable(labelled.items(), stats)]
        entries, files, sizes = dict[str, Entry](), {}, holdout.summary.sizes if holdout.summary else None
        for path, image in islice(_readable(listing, stats), most_within(budget, sizes)):
            if image.digest not in labelled and image.digest not in entries:
                entries[image.digest], files[image.digest] = Entry(path, None, image.digest), keep(image)
                fingerprints.append(image.fingerprint)
        sets = find_near_copies(np.array(fingerprints), np.zeros(len(fingerprints), int), False).sets
        new = np.flatnonzero(sets[len(fingerprints) - len(entries) :] >= len(fingerprints) - len(entries))
        if not new.size:
            raise InputError(f"{', '.join(self.paths)} has no readable image that the target lacks", "unlabelled")
        observer.plan(
            "Teacher", f"{len(new):,} of {len(listing):,} unlabelled images are readable, new, and within the budget"
        )
        order = np.random.default_rng(0).permutation(new)  # folders are often sorted by kind or by date
        return replace(self, unlabelled=Part(ImageFiles(files), entries, np.zeros(len(entries))).take(order))

    async def taught(
        self, engine: Engine, holdout: Holdout, settings: VerifySettings, loop: StageLoop, notes: list[str]
    ) -> Holdout:
        """Train the teacher, and give the holdout with its labels. If the teacher fails, the run goes on without it."""
        assert self.teacher
        taught = [holdout]

        async def teach() -> None:
            taught.append(await self._teach(engine, holdout, settings, loop, notes))

        try:
            if not await loop.deadline.allows(teach(), (1 - 2 * TRAINING_SHARE) * loop.deadline.remaining):
                raise ModelError("it took too much of the time; give a larger --budget, or a smaller --teacher")
        except ModelError as error:
            notes.append(f"The winner had no teacher, since {self.teacher.name} could not teach: {error}.")
            loop.observer.warn(notes[-1])
        return taught[-1]

    async def _teach(
        self, engine: Engine, holdout: Holdout, settings: VerifySettings, loop: StageLoop, notes: list[str]
    ) -> Holdout:
        source, task, labelled = self.teacher, holdout.task, holdout.training
        assert source and isinstance(task, LinearTask)
        if self.is_commercial and (reason := why_not_commercial((await engine.facts(source)).licence)):
            raise ModelError(reason)
        observer = _AsTeacher(loop.observer)
        with loop.deadline.paused() if not engine.cached_info(source) else nullcontext():
            info = await open_model(engine, source, observer)
        own_loop = StageLoop(Deadline(TRAINING_SHARE * loop.deadline.remaining), observer)
        own_settings = settings.model_copy(update={"refit": False, "method": "best"})
        with TemporaryDirectory() as folder:
            shortlist, file = {Shortlisted(unscored_row(source, info), source): info}, Path(folder, "teacher")
            search = Search(engine, own_loop, own_settings, holdout, shortlist, WinnerFile("teacher", file))
            search.costs.test_images = search.costs.reference_images = 0
            await search.run()
        if not search.leader:
            raise next(iter(own_loop.errors.values()), ModelError("not even its head fits in the time"))
        snapshot, unlabelled = search.leader.snapshot, self.unlabelled or labelled.prefix(0)
        affordable = int(LABELLING_SHARE * loop.deadline.remaining / search.costs.forward(snapshot.candidate))
        unlabelled = unlabelled.prefix(affordable)
        known = labelled.prefix(affordable - len(unlabelled))
        unlabelled.labels = labelled.labels[np.zeros(len(unlabelled), int)]  # only their shape is used
        outputs = await search.runner.outputs(search.leader, images := Part.joined([known, unlabelled]))
        hard, soft = task.taught_labels(outputs)
        own = task.soft_labels(known.labels, outputs.shape[1]).astype(float)
        soft[: len(known)] += (1 - TEACHERS_SAY) * np.nan_to_num(own - soft[: len(known)])
        unlabelled.labels = hard[len(known) :]
        also = f" and {len(unlabelled):,} unlabelled ones, which count as training images" * bool(len(unlabelled))
        notes.append(
            f"The teacher was {search.in_words(snapshot.candidate)}, with "
            f"{task.metric.format(task.metric.sign * snapshot.metrics.value)} in validation {task.metric.label}. Its "
            f"licence is {info.licence or 'unknown'}. It gave its answers for {len(known):,} labelled images{also}."
        )
        taught = dict(zip(images.entries, soft.astype(np.float32), strict=True))
        return replace(holdout, training=Part.joined([labelled, unlabelled]), taught=taught)


def with_teacher(sources: Iterable[ModelSource], teaching: Teaching | None) -> list[ModelSource]:
    """List a run's models, and any teacher after them."""
    return [*sources, *([teaching.teacher] if teaching and teaching.teacher else [])]


class _AsTeacher(Observer):
    """Passes on the teacher's search, so that none of its lines is taken for the winner's."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def plan(self, topic: str, text: str) -> None:
        if topic != "Leader":
            self._observer.plan(topic if topic == "Download" else "Teacher", text)

    def warn(self, text: str) -> None:
        self._observer.warn(text)

    def progress(self, stage: str, done: float, total: float) -> None:
        self._observer.progress("Teaching", done, total)


def _readable(contents: Any, stats: Any) -> Iterator[tuple[str, ImageFile]]:
    return ((name, image) for name, image in read_contents(contents, stats) if isinstance(image, ImageFile))
