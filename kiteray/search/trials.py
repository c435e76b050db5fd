"""Training and testing candidates. Every result is cached, and a checkpoint that has gone is made again."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from kiteray.data.holdout import Holdout, Part
from kiteray.data.image_files import ImageFiles
from kiteray.data.preprocessing import Geometry
from kiteray.errors import ModelError
from kiteray.execution.engine import Engine
from kiteray.execution.executor import Training
from kiteray.execution.room import Room
from kiteray.keys import key_of
from kiteray.models.info import CUT, FEATURES, ModelInfo, Network
from kiteray.models.names import ModelSource
from kiteray.results.ranking import Row
from kiteray.execution.stages import Count
from kiteray.store.checkpoints import MissingCheckpoint
from kiteray.tasks.base import Head, LinearTask, MapHead, Metrics
from kiteray.training.recipes import REVISION, Profile, Schedule, Segment, TrainState

SECONDS_FOR_A_HEAD_WEIGHT_AND_IMAGE = 2e-8  # roughly, on one core

Result = TypeVar("Result")
TrainerCall = Callable[..., Awaitable[Any]]
"""Takes the name of a `Trainer`'s method, and its arguments."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A row of the ranking that is to be fine-tuned."""

    row: Row
    source: ModelSource

    @property
    def name(self) -> str:
        return self.row.name

    @property
    def output(self) -> str:
        return CUT + self.row.layer if self.row.layer else FEATURES


@dataclass(frozen=True)
class Trial:
    """A candidate that is trained on a schedule, as far as it has come. With no schedule it is the head alone."""

    candidate: Candidate
    schedule: Schedule | None = None
    ends: tuple[int, ...] = ()
    """The step at which each of its rounds ended."""

    @property
    def name(self) -> str:
        return self.candidate.name

    @property
    def steps(self) -> int:
        return max(self.ends, default=0)

    def then(self, end: int) -> Self:
        return replace(self, ends=(*self.ends, end))


class TrialRunner:
    """Does the work of `verify` for one candidate or trial at a time, on one holdout."""

    def __init__(self, engine: Engine, holdout: Holdout, head_images: int | None = None) -> None:
        """Heads are fitted to the first `head_images` of the training images, or to all."""
        self.engine, self.holdout = engine, holdout
        self.head_parts = holdout.training.prefix(head_images or len(holdout.training)), *holdout.parts[1:]
        self.infos: dict[Candidate, ModelInfo] = {}
        self.steps_taken = 0
        self._heads: dict[Candidate, tuple[Head | MapHead, np.ndarray]] = {}  # each with its test outputs
        self._pixels: dict[tuple[Geometry, str], Any] = {}
        self._decoding: dict[Geometry, asyncio.Lock] = defaultdict(asyncio.Lock)
        # A trial whose turn is far off would otherwise have its pixels decoded before the first ones train.
        self._room = Room(engine.executor)

    def key(self, trial: Trial) -> str:
        """Name a trial by all that decides its result."""
        features = self.engine.table_key(Network(self.infos[trial.candidate]), trial.candidate.output)
        task, (training, validation, _) = self.holdout.task, self.holdout.parts
        data = task.name, task.metric.name, training.key, validation.key, len(self.head_parts[0])
        return key_of("trial", REVISION, features, data, trial.schedule and asdict(trial.schedule), trial.ends)

    async def load(self, candidate: Candidate, _: Count) -> None:
        self.infos[candidate] = await self.engine.info(candidate.source)

    async def profile(self, candidate: Candidate, _: Count) -> Profile:
        """Time a step of the network, and find what its recipes depend on."""
        task, labels = self.holdout.task, self.holdout.training.labels
        state = TrainState(self.infos[candidate], candidate.row.layer, task, self.blank_head(candidate))
        return await self.engine.executor.train(candidate.source, state, "profile", labels[: task.batch])

    def blank_head(self, candidate: Candidate) -> Head | MapHead:
        width = self.infos[candidate].extents[candidate.output].width
        return Head.untrained(np.zeros((1, width)), len(self.holdout.encoding.names))

    def count_uncached(self, candidate: Candidate) -> int:
        """Count the images that the candidate's head still needs features of."""
        images = [image for part in self.head_parts for image in part.entries]
        return self.engine.count_uncached(candidate.source, Network(self.infos[candidate]), candidate.output, images)

    def fit_seconds(self, candidate: Candidate, images: int) -> float:
        """Estimate the time to fit a head to so many images, once the network has run on them."""
        return images * candidate.row.width * len(self.holdout.encoding.names) * SECONDS_FOR_A_HEAD_WEIGHT_AND_IMAGE

    async def fit_head(self, candidate: Candidate, count: Count) -> Metrics:
        """Fit a head to the frozen features, and return its result on the validation images."""
        task, (training, validation, _) = self.holdout.task, self.head_parts
        head, outputs, test = await self.on_features(
            candidate, self.head_parts, count, _fit_head, task, training.labels, validation.labels
        )
        self._heads[candidate] = head, test
        return task.evaluate(outputs, validation.labels)

    async def on_features(
        self, candidate: Candidate, parts: Sequence[Part], count: Count, work: Callable[..., Result], *arguments: Any
    ) -> Result:
        """Have a worker call `work` with the frozen features of these parts' images, and then the `arguments`."""
        info, output = self.infos[candidate], candidate.output
        engine, files = self.engine, ImageFiles.joined(part.files for part in parts)

        async def attempt(is_repeat: bool) -> Result:
            def on_images(images: int, forwarded: bool) -> None:
                count(0 if is_repeat else images * info.gflops, forwarded)

            stored = await engine.store(candidate.source, Network(info), [output], files, on_images)
            features = await engine.executor.with_files(stored[output].read, list(files), shared=True)
            return await engine.executor.compute(work, features, *arguments)

        return await engine.despite_damage(attempt)

    def cached(self, trial: Trial) -> dict[str, Any] | None:
        """Look up the record of a trial's latest round: its checkpoint, validation, seconds and halvings."""
        record = self.engine.cache.get(self.key(trial))
        # A batch that was halved changes the result, and says nothing of another machine's memory.
        return None if record and record["halvings"] and record["machine"] != key_of(self.engine.machine) else record

    async def train(self, trial: Trial) -> dict[str, Any]:
        """Train the trial's latest round, and return the record of it."""
        async with self._room:
            return await self._train(trial)

    async def test(self, trial: Trial) -> np.ndarray:
        """Give the trial's outputs for the test images."""
        if not trial.ends:
            return self._heads[trial.candidate][1]
        return await self._predict(trial.candidate, self.key(trial), self.holdout.test, partial(self._call, trial))

    async def export(self, trial: Trial, about: dict[str, Any]) -> bytes:
        """Serialise the trial's model, with `about` as its metadata."""
        return await self._call(trial, "export", about)

    def discard(self, trial: Trial) -> None:
        """Delete the trial's checkpoint. Its result stays cached."""
        if (record := self.cached(trial)) and record["checkpoint"]:
            self.engine.cache.checkpoints.discard(record["checkpoint"])

    async def _predict(self, candidate: Candidate, key: str, part: Part, call: TrainerCall) -> np.ndarray:
        """Give the outputs for a part's images from the table named `key`, or else from the model behind `call`."""
        images, table = self._row_names(part), self.engine.cache.features(key, candidate.name, "head")
        if len(rows := table.get(images)) == len(images):
            return np.stack([rows[image] for image in images])
        async with self._room:
            outputs = await call("predict", await self._pixels_of(candidate, part), part.labels)
        table.add(images, outputs)
        return outputs

    def _row_names(self, part: Part) -> list[str]:
        return list(part.entries)

    async def _train(self, trial: Trial) -> dict[str, Any]:
        candidate, (training, validation, _) = trial.candidate, self.holdout.parts
        earlier = replace(trial, ends=trial.ends[:-1])
        data = await self._pixels_of(candidate, training), training.labels, await self._pixels_of(candidate, validation)
        segment: Segment = await self._call(earlier, "train", trial.schedule, trial.steps, *data, validation.labels)
        self.steps_taken += trial.steps - earlier.steps
        record = {
            "checkpoint": segment.checkpoint,
            "validation": self.holdout.task.evaluate(segment.outputs, validation.labels),
            "seconds": segment.seconds,
            "halvings": segment.halvings,
            "machine": key_of(self.engine.machine),
        }
        self.engine.cache.put(self.key(trial), record)
        return record

    async def _call(self, trial: Trial, method: Training, *arguments: Any) -> Any:
        """Call a method of a `Trainer` that holds the trial's model."""
        candidate, train = trial.candidate, self.engine.executor.train
        state = TrainState(self.infos[candidate], candidate.row.layer, self.holdout.task, self._heads[candidate][0])

        async def from_checkpoint(record: dict[str, Any]) -> Any:
            resumed = replace(state, step=trial.steps, halvings=record["halvings"])
            return await train(candidate.source, resumed, method, *arguments, checkpoint=record["checkpoint"])

        if not trial.ends:
            return await train(candidate.source, state, method, *arguments)
        if (record := self.cached(trial)) and record["checkpoint"]:
            with suppress(MissingCheckpoint):
                return await from_checkpoint(record)
        if not (record := await self._train(trial))["checkpoint"]:
            raise ModelError("its checkpoint was lost, and it diverged when it was trained again")
        return await from_checkpoint(record)

    async def _pixels_of(self, candidate: Candidate, part: Part) -> Any:
        geometry = self.infos[candidate].preprocessing.geometry
        async with self._decoding[geometry]:
            if (geometry, part.key) not in self._pixels:
                self._pixels[geometry, part.key] = await self.engine.shared_pixels(part.files, geometry)
        return self._pixels[geometry, part.key]


def _fit_head(
    features: np.ndarray, task: LinearTask, labels: np.ndarray, validation_labels: np.ndarray
) -> tuple[Head, np.ndarray, np.ndarray]:
    """Fit a head to the first rows, and give it with its outputs for the validation and the test rows that follow."""
    training, validation, test = np.split(features, np.cumsum([len(labels), len(validation_labels)]))
    head = task.fit_head(training, labels, validation, validation_labels)
    return head, head.outputs(validation), head.outputs(test)
