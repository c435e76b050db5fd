"""Training and testing on Ray. Every result is remembered, and a checkpoint that has gone is made again."""

import asyncio
import math
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kiteray.data.holdout import Holdout, Part
from kiteray.data.preprocessing import Geometry
from kiteray.execution.engine import Engine
from kiteray.keys import key_of, seed_of
from kiteray.models.info import CUT, FEATURES, ModelInfo, Network
from kiteray.models.lessons import REVISION, Cost, Lesson, Student
from kiteray.models.names import ModelSource
from kiteray.progress import Meter
from kiteray.results.ranking import Row
from kiteray.scores.head import Head, Marks, fit_head, mark


class OutOfTime(Exception):
    """The deadline came before a lesson's end."""


@dataclass(frozen=True, eq=False)
class Entrant:
    """A row of the ranking, with a head fitted to its frozen features."""

    row: Row
    source: ModelSource
    student: Student
    key: str
    validation: Marks
    right: np.ndarray
    """Which test images the head alone gets right."""


@dataclass(frozen=True)
class Trial:
    entrant: Entrant
    learning_rate: float = 0
    lessons: tuple[int, ...] = ()
    """The steps of each so far."""

    @property
    def key(self) -> str:
        return key_of("trial", REVISION, self.entrant.key, self.learning_rate, self.lessons)

    def then(self, steps: int) -> Self:
        return replace(self, lessons=(*self.lessons, steps))


class Coach:
    def __init__(self, engine: Engine, holdout: Holdout, seed: int) -> None:
        self.engine, self.holdout, self._seed = engine, holdout, seed
        self.steps_taken = 0
        self._pixels: dict[tuple[Geometry, str], Any] = {}
        self._decoding: dict[Geometry, asyncio.Lock] = defaultdict(asyncio.Lock)
        # Work that waits for an actor would hold its checkpoint in memory meanwhile.
        self._room = asyncio.Semaphore(engine.pool.layout.actors + 1)

    async def enter(self, row: Row, source: ModelSource, info: ModelInfo, meter: Meter) -> Entrant:
        output, network, holdout = CUT + row.layer if row.layer else FEATURES, Network(info), self.holdout

        def count(images: int, forwarded: bool) -> None:
            meter.count(images * info.gflops, forwarded)

        async def features(part: Part) -> np.ndarray:
            found = [await self.engine.features(source, network, [output], files, count) for files in part.chunks()]
            return np.vstack([chunk[output] for chunk in found])

        training, validation, test = [await features(part) for part in holdout.parts]
        head: Head = await self.engine.pool.compute(
            fit_head, training, holdout.training.labels, validation, holdout.validation.labels
        )
        key = key_of(self.engine.table_key(network, output), holdout.training.key, holdout.validation.key, self._seed)
        marks, right = mark(head.logits(validation), holdout.validation.labels), self._right(head.logits(test))
        return Entrant(row, source, Student(info, row.layer, head), key, marks, right)

    async def cost(self, entrant: Entrant) -> Cost:
        training = self.holdout.training
        return await self._ask(Trial(entrant), "cost", await self._pixels_of(entrant, training), training.labels)

    def has_learnt(self, trial: Trial) -> bool:
        return self.engine.cache.get(trial.key) is not None

    async def validate(self, trial: Trial, deadline: float) -> Marks:
        if not self.has_learnt(trial):
            async with self._room:
                await self._teach(trial, deadline)
        return Marks(*self.engine.cache.get(trial.key)["validation"])

    async def test(self, trial: Trial) -> np.ndarray:
        """Which test images it gets right."""
        if not trial.lessons:
            return trial.entrant.right
        key = key_of(trial.key, self.holdout.test.key)
        if (right := self.engine.cache.get(key)) is None:
            async with self._room:
                logits = await self._ask(trial, "predict", await self._pixels_of(trial.entrant, self.holdout.test))
            self.engine.cache.put(key, right := self._right(logits).tolist())
        return np.array(right)

    async def export(self, trial: Trial, about: dict[str, Any]) -> bytes:
        return await self._ask(trial, "export", about)

    def discard(self, trial: Trial) -> None:
        if entry := self.engine.cache.get(trial.key):
            self.engine.cache.checkpoints.discard(entry["checkpoint"])

    async def _teach(self, trial: Trial, deadline: float = math.inf) -> bytes:
        """Its last lesson."""
        entrant, training, validation = trial.entrant, self.holdout.training, self.holdout.validation
        student = await self._student(replace(trial, lessons=trial.lessons[:-1]))
        data = await self._pixels_of(entrant, training), training.labels, await self._pixels_of(entrant, validation)
        seed = seed_of("lesson", self._seed, len(trial.lessons))

        def arguments() -> tuple[Any, ...]:
            if (seconds := deadline - time.monotonic()) <= 0:
                raise OutOfTime
            return "learn", Lesson(trial.learning_rate, trial.lessons[-1], seed, seconds), *data

        if (learnt := await self.engine.train(entrant.source, student, arguments)) is None:
            raise OutOfTime
        checkpoint, logits = learnt
        self.steps_taken += trial.lessons[-1]
        entry = {
            "checkpoint": self.engine.cache.checkpoints.add(checkpoint),
            "validation": mark(logits, validation.labels),
        }
        self.engine.cache.put(trial.key, entry)
        return checkpoint

    async def _student(self, trial: Trial) -> Student:
        if not trial.lessons:
            return trial.entrant.student
        entry = self.engine.cache.get(trial.key)
        checkpoint = (entry and self.engine.cache.checkpoints.get(entry["checkpoint"])) or await self._teach(trial)
        return replace(trial.entrant.student, checkpoint=checkpoint)

    async def _ask(self, trial: Trial, *arguments: Any) -> Any:
        return await self.engine.train(trial.entrant.source, await self._student(trial), lambda: arguments)

    async def _pixels_of(self, entrant: Entrant, part: Part) -> Any:
        geometry = entrant.student.info.preprocessing.geometry
        async with self._decoding[geometry]:
            if (geometry, part.key) not in self._pixels:
                self._pixels[geometry, part.key] = await self.engine.shared_pixels(part.chunks(), geometry)
        return self._pixels[geometry, part.key]

    def _right(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(axis=1) == self.holdout.test.labels
