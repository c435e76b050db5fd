"""The runner, which has a search's heads fitted, its steps taken and its models exported. It holds no policy."""

import math
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from kiteray.data.holdout import Holdout, Part
from kiteray.data.images.pixel_file import Pixels
from kiteray.errors import ModelError
from kiteray.execution.engine import Engine
from kiteray.keys import digest, key_of
from kiteray.models.info import ModelInfo, Network
from kiteray.results.ranking import Row
from kiteray.results.verification import DIVERGENCE
from kiteray.search.candidates import Candidate, Shortlisted, is_another_size
from kiteray.search.heads import fit_linear_head, linear_outputs, on_features
from kiteray.search.history import Snapshot
from kiteray.search.pixel_store import PixelStore, most_at_once
from kiteray.search.symmetry import does_as_well, finds_every_class
from kiteray.settings import VerifySettings
from kiteray.store.checkpoints import MissingCheckpoint
from kiteray.tasks.base import HeadState, joined_rows
from kiteray.tasks.calibration import Scaling
from kiteray.tasks.flips import FLIPS, Flip
from kiteray.tasks.linear.fitted import FittedHead
from kiteray.tasks.tiles import Tile
from kiteray.training.calls import (
    NO_PIXELS,
    Answer,
    Examine,
    ExamineFlipped,
    FitHead,
    MakeWinnerFile,
    MapPlaces,
    Train,
    TrainerCall,
)
from kiteray.training.recipes import REVISION
from kiteray.training.schedules import Examined, Images, Schedule, Segment, Stretch, TrainState, batch_rows

COOLING_SHARE = 0.4  # of a finished trial's steps
REFIT_RATE = 0.5
IMAGES_A_FLIPPED_ONE = 10  # that a trial takes before flips are validated, which then costs little beside its steps


@dataclass(frozen=True)
class Trained:
    """A model that can be saved and tested."""

    snapshot: Snapshot
    """The last validation on its way, with the images and the steps that it has ended with."""
    learnt_from: int
    """How many different images it was trained on."""
    model_file: bytes | None = None
    """As a winner's file, if that has been made. It then needs no checkpoint."""
    outputs: np.ndarray | None = None
    """For the validation images, if it has just been trained."""


class Runner:
    """Does the work of one search on one holdout."""

    def __init__(
        self,
        engine: Engine,
        holdout: Holdout,
        validation_images: int,
        settings: VerifySettings,
        shortlist: Mapping[Shortlisted, ModelInfo],
        tile: Tile,
    ) -> None:
        """Only the first `validation_images` are validated on."""
        self._engine, self._holdout, self._settings, self._tile = engine, holdout, settings, tile
        self.validation, self._pixels = holdout.validation.prefix(validation_images), PixelStore(engine)
        self._batch = holdout.task.batch_on(bool(engine.executor.layout.gpus))
        self.models = {model.name: model for model in shortlist}
        self._infos = {Candidate(each.name, info.preprocessing.geometry.size): info for each, info in shortlist.items()}
        self.steps_taken = 0

    async def info(self, candidate: Candidate) -> ModelInfo:
        if candidate.head not in self._infos:
            info = await self._engine.info(self.models[candidate.model].source, candidate.size)
            if is_another_size(info.preprocessing.geometry.size, candidate.size):
                raise ModelError(f"it does not run near {candidate.size} px")
            self._infos[candidate.head] = info
        return self._infos[candidate.head]

    def size_of(self, candidate: Candidate) -> int:
        """Give the input size that a candidate really has, if its model has been described there."""
        info = self._infos.get(candidate.head)
        return info.preprocessing.geometry.size if info else candidate.size

    def row_of(self, candidate: Candidate) -> Row:
        """Give a candidate's row of the ranking. A whole model's has its own costs, in place of its backbone's."""
        row, info = self.models[candidate.model].row, self._infos.get(candidate.head)
        if not (candidate.is_whole and info and info.whole):
            return row
        ratio = info.whole.gflops / info.gflops
        return row.scaled(ratio).model_copy(update={"parameters": info.whole.parameters})

    async def fit_head(self, candidate: Candidate, images: int) -> Trained:
        """Fit a head to the first training images, and validate it."""
        training = self._holdout.training.prefix(images)
        if self._holdout.task.has_linear_head:
            head, outputs = await self._fit_linear(candidate, training, self.validation, False)
            spread = FittedHead.from_bytes(head).spread
        else:
            state = await self._state(candidate)
            pixels, [own] = await self._pixels.images(state.geometry, training)
            steps = self._holdout.task.head_steps(len(training), self._batch)
            spread = None
            head = await self._call(candidate, state, FitHead(steps, own), pixels)
            state = replace(state, head=state.head._replace(weights=head))
            outputs = (await self._examine(candidate, state, self.validation)).outputs
        snapshot = self._validated(candidate, len(training), outputs, await self._store(head))
        return Trained(replace(snapshot, spread=spread), len(training))

    async def train(
        self,
        start: Snapshot,
        candidate: Candidate,
        images: int,
        seconds: Callable[[], float],
        rates: tuple[float, float] = (1, 1),
    ) -> Trained:
        """Go on from a trial's snapshot or its head's until it has taken so many images, or the `seconds` are up."""
        training, have = self._holdout.training, start.images if start.candidate == candidate else 0
        order = batch_rows(len(training), self._settings.seed, have, images - have)
        segment = await self._take(start, candidate, training, order, seconds, rates, self.validation)
        snapshot = self._validated(candidate, have + segment.steps * self._batch, segment.outputs, segment.checkpoint)
        taken = round(segment.steps * segment.step_seconds, 3)
        snapshot = replace(
            snapshot, steps=snapshot.images // self._batch, seconds=taken, halvings=segment.halvings, flips=start.flips
        )
        return Trained(snapshot, min(snapshot.images, len(training)), segment.model_file, segment.outputs)

    async def further_flips(self, trained: Trained) -> list[Flip]:
        """List the flips that a trial does not use yet, and under which it does as well on the validation images."""
        task, settings, labels = self._holdout.task, self._settings, self.validation.labels
        snapshot, outputs = trained.snapshot, trained.outputs
        untried = tuple(each for each in FLIPS if each not in snapshot.flips)
        is_wanted = task.tries_flips and settings.mirror is None and settings.augmentation != "none"
        is_due = snapshot.images >= IMAGES_A_FLIPPED_ONE * len(labels) * math.prod(self._tile.grid)
        if not (is_wanted and is_due and untried) or outputs is None:
            return []
        if not finds_every_class(task, self.decided(outputs, snapshot), labels, self._holdout.training.labels):
            return []
        candidate, found = snapshot.candidate, []
        state = replace(await self._state(candidate), halvings=snapshot.halvings)
        async for pixels, images in self._in_calls(state, self.validation):
            call = ExamineFlipped(images, untried)
            found.append(await self._call(candidate, state, call, pixels, snapshot.checkpoint))
        under = zip(untried, map(joined_rows, zip(*found, strict=True)), strict=True)
        return [flip for flip, flipped in under if does_as_well(task, outputs, flipped, labels)]

    async def cool_down(self, start: Snapshot, images: int, seconds: Callable[[], float]) -> Trained:
        """Let a trial's rate fall to zero on the training images alone, up to so many images, and validate it."""
        cache, key = self._engine.cache, key_of("cooled", self._course(start), self._holdout.training.key, images)
        if (known := cache.get(key)) and known[0] in cache.checkpoints.names():
            snapshot = await self.validate_again(self._after(start, known[1], known[0]))
            return Trained(snapshot, min(snapshot.images, len(self._holdout.training)))
        cooled = await self.train(
            start, start.candidate, images, seconds, _cooling(start.images, images - start.images)
        )
        cache.put(key, [cooled.snapshot.checkpoint, cooled.snapshot.steps - start.steps])
        return cooled

    async def validate_again(self, trial: Snapshot) -> Snapshot:
        """Give an earlier run's snapshot of a trial with this run's validation."""
        new = self._validated(
            trial.candidate, trial.images, await self.outputs(Trained(trial, 0), self.validation), None
        )
        return replace(trial, metrics=new.metrics, risk=new.risk, cut=new.cut)

    async def finish(self, start: Snapshot, images: int, seconds: Callable[[], float], retraining: float) -> Trained:
        """Train a candidate on the validation images too, up to so many images, and let a trial's rate fall to zero.

        Retraining its head may then take `retraining` seconds more.
        """
        training, validation, _ = self._holdout.parts
        if not start.candidate.recipe:
            return await self._widen_head(start, [training, validation], images)
        more, part = max(self._batch, images - start.images), Part.joined([training, validation])
        key = key_of("finished", self._course(start), part.key, more // self._batch, bool(retraining))
        if (known := self._engine.cache.get(key)) and known[0] in self._engine.cache.checkpoints.names():
            checkpoint, steps, learnt_from = known
            return Trained(self._after(start, steps, checkpoint), learnt_from)
        seen, rates = min(start.images, len(training)), _cooling(start.images, more)
        order = self._order(part, seen, more)
        segment = await self._take(start, start.candidate, part, order, seconds, rates, retraining=retraining)
        learnt_from = min(len(part), seen + segment.steps * self._batch)
        assert segment.model_file
        with suppress(OSError):  # the model is saved all the same
            self._engine.cache.put(key, [await self._store(segment.model_file), segment.steps, learnt_from])
        return Trained(self._after(start, segment.steps), learnt_from, segment.model_file)

    async def refit(self, tested: Trained, images: int, seconds: Callable[[], float]) -> Trained:
        """Go on from the tested model, with the test images too."""
        start, (training, validation, test) = tested.snapshot, self._holdout.parts
        if not start.candidate.recipe:
            return await self._widen_head(start, [training.prefix(start.images), validation, test], math.inf)
        part = Part.joined([training, validation, test])
        order = self._order(part, len(part) - len(test), max(self._batch, images))
        start, rates = replace(start, checkpoint=None), (REFIT_RATE, 0)
        segment = await self._take(start, start.candidate, part, order, seconds, rates, model_file=tested.model_file)
        return Trained(self._after(start, segment.steps), len(part), segment.model_file)

    async def outputs(self, trained: Trained, part: Part) -> np.ndarray:
        """Give a model's outputs for a part's images. A linear head alone needs only cached features for that."""
        snapshot, candidate = trained.snapshot, trained.snapshot.candidate
        if candidate.recipe or trained.model_file or not self._holdout.task.has_linear_head:
            return (await self.examine(trained, part)).outputs
        state, model = await self._state(candidate, snapshot), self.models[candidate.model]
        return await on_features(self._engine, model, state.info, [part], linear_outputs, state.head.weights)

    async def examine(self, trained: Trained, part: Part) -> Examined:
        """Give a model's outputs for a part's images, and their embeddings."""
        snapshot, candidate = trained.snapshot, trained.snapshot.candidate
        if not candidate.recipe and not trained.model_file:
            return await self._examine(candidate, await self._state(candidate, snapshot), part)
        state = replace(await self._state(candidate), checkpoint=trained.model_file, halvings=snapshot.halvings)
        return await self._examine(candidate, state, part, None if trained.model_file else snapshot.checkpoint)

    async def places(self, winner: Trained, part: Part) -> list[np.ndarray | None]:
        """Give a report's map of each of a few images, by a model that has its file."""
        candidate = winner.snapshot.candidate
        state = replace(await self._state(candidate), checkpoint=winner.model_file, halvings=winner.snapshot.halvings)
        pixels, [images] = await self._pixels.images(state.geometry, part)
        return await self._call(candidate, state, MapPlaces(images), pixels)

    def decided(self, outputs: np.ndarray, snapshot: Snapshot) -> np.ndarray:
        """Move the threshold that validation has chosen for a model to where the task's metrics expect it."""
        return self._holdout.task.rescaled(outputs, Scaling(offset=-snapshot.cut)) if snapshot.cut else outputs

    async def with_file(self, trained: Trained) -> Trained:
        """Give a model with its winner's file."""
        if trained.model_file:
            return trained
        snapshot = trained.snapshot
        candidate, checkpoint = snapshot.candidate, snapshot.checkpoint if snapshot.candidate.recipe else None
        state = await self._state(candidate, None if checkpoint else snapshot)
        file = await self._call(candidate, state, MakeWinnerFile(self._about(candidate)), NO_PIXELS, checkpoint)
        return replace(trained, model_file=file)

    def key(self, model: Shortlisted, info: ModelInfo) -> str:
        """Name a model's trials by all that decides their course, other than their own size and recipe."""
        task, settings = self._holdout.task, self._settings
        features = self._engine.table_key(Network(info), model.output)
        data = task.name, task.metric.name, self._holdout.encoding.names, self._holdout.training.prefix(self._batch).key
        schedule = settings.seed, settings.augmentation, settings.mirror, bool(self._engine.executor.layout.gpus)
        taught = digest(b"".join(row.tobytes() for row in self._holdout.taught.values()))
        whole = info.whole and info.whole.weights
        return key_of("trials", REVISION, features, whole, data, schedule, taught, self._tile)

    async def _fit_linear(
        self, candidate: Candidate, training: Part, validation: Part, joins_validation: bool
    ) -> tuple[bytes, np.ndarray]:
        model, info = self.models[candidate.model], await self.info(candidate)
        arguments = self._holdout.task, training.labels, validation.labels, joins_validation
        return await on_features(self._engine, model, info, [training, validation], fit_linear_head, *arguments)

    async def _widen_head(self, start: Snapshot, parts: list[Part], images: float) -> Trained:
        """Fit a linear head to about so many images of these parts. Any other head stays as it is."""
        if not self._holdout.task.has_linear_head:
            return Trained(start, start.images)
        training, validation, *others = parts
        if images < len(training) + len(validation):
            validation = self.validation  # their features are at hand
            training = training.prefix(max(start.images, int(images) - len(validation)))
        head, _ = await self._fit_linear(start.candidate, Part.joined([training, *others]), validation, True)
        snapshot = replace(start, images=len(training), checkpoint=await self._store(head))
        return Trained(snapshot, sum(map(len, (training, validation, *others))))

    async def _take(
        self,
        start: Snapshot,
        candidate: Candidate,
        part: Part,
        order: np.ndarray,
        seconds: Callable[[], float],
        rates: tuple[float, float],
        validation: Part | None = None,
        model_file: bytes | None = None,
        retraining: float = 0,
    ) -> Segment:
        """Train on a part's rows in this order, in as many calls as their pixels need. Without `validation` it ends."""
        schedule, is_new = self._schedule(candidate, start), start.candidate != candidate
        state = await self._state(candidate, start if is_new else None)
        state = replace(state, step=0 if model_file else start.steps, checkpoint=model_file, halvings=start.halvings)
        checkpoint, steps, spent = None if is_new else start.checkpoint, 0, 0.0
        batches, geometry = order[: len(order) // self._batch * self._batch], state.geometry
        calls, allowed = list(_split(batches.reshape(-1, self._batch), most_at_once(geometry))), seconds()
        for own, first, last in calls:
            rows, places = np.unique(own, return_inverse=True)
            held_out = [validation] if validation and last == 1 else []
            examined = [part] if retraining and last == 1 else held_out
            pixels, [training, *others] = await self._pixels.images(geometry, taken := part.take(rows), *examined)
            training = training._replace(labels=self._holdout.training_labels(taken))
            stretch = Stretch(
                places.reshape(own.shape),
                max(1e-3, seconds() * (last - first) / (1 - first)),
                (np.interp(first, [0, 1], rates), np.interp(last, [0, 1], rates)),
                averages=bool(held_out) and rates[1] > 0,
                is_last=not validation and last == 1,
                retraining_seconds=retraining,
            )
            other = next(iter(others), None)
            checked, retrained = (other, None) if held_out else (None, other)
            call = Train(schedule, stretch, training, checked, self._about(candidate), retrained)
            segment = await self._call(candidate, state, call, pixels, checkpoint, alone=not validation)
            self.steps_taken += segment.steps
            if checkpoint and first:
                self._engine.cache.checkpoints.discard(checkpoint)
            if not segment.model_file:
                raise ModelError(DIVERGENCE)
            assert not isinstance(segment.checkpoint, bytes)
            checkpoint, steps, spent = (
                segment.checkpoint,
                steps + segment.steps,
                spent + segment.steps * segment.step_seconds,
            )
            state = replace(state, step=state.step + segment.steps, checkpoint=None, halvings=segment.halvings)
        # All but one call's loading and decoding grows with the steps, so it counts as theirs.
        spent += max(0, allowed - seconds() - spent) * (1 - 1 / len(calls))
        return segment._replace(steps=steps, step_seconds=spent / steps)

    def _schedule(self, candidate: Candidate, start: Snapshot) -> Schedule:
        assert candidate.recipe
        settings = self._settings
        flips: tuple[Flip, ...] = ("horizontal",) if settings.mirror else start.flips
        return Schedule(candidate.recipe, settings.seed, settings.augmentation, flips)

    def _course(self, start: Snapshot) -> str:
        """Name a trial's checkpoint with the way in which it goes on. The same weights can go on in several."""
        return key_of(REVISION, start.checkpoint, asdict(self._schedule(start.candidate, start)))

    def _order(self, part: Part, seen: int, count: int) -> np.ndarray:
        """List rows of a part whose first have been `seen`. If there is no time for all, the others come first."""
        generator = np.random.default_rng([self._settings.seed, seen])
        if count >= len(part):
            return batch_rows(len(part), self._settings.seed, len(part), count)
        unseen = np.arange(seen, len(part))[:count]
        return generator.permutation(np.concatenate([unseen, generator.permutation(seen)[: count - len(unseen)]]))

    def _after(self, start: Snapshot, steps: int, checkpoint: str | None = None) -> Snapshot:
        return replace(
            start, images=start.images + steps * self._batch, steps=start.steps + steps, checkpoint=checkpoint
        )

    def _validated(self, candidate: Candidate, images: int, outputs: np.ndarray, checkpoint: Any) -> Snapshot:
        if not np.isfinite(outputs).all():
            raise ModelError(DIVERGENCE)
        task, labels = self._holdout.task, self.validation.labels
        metrics, risk = task.evaluate(outputs, labels), task.risk(outputs, labels)
        return Snapshot(candidate, images, metrics, risk, checkpoint, cut=task.choose_cut(outputs, labels))

    async def _state(self, candidate: Candidate, head: Snapshot | None = None) -> TrainState:
        """Give the pretrained network with a fitted `head`, or else with a blank one for a checkpoint to fill."""
        model, info, task = self.models[candidate.model], await self.info(candidate), self._holdout.task
        data, names = None, tuple(self._holdout.encoding.names)
        if head and not candidate.is_whole:
            if not head.checkpoint:
                raise MissingCheckpoint("its head was not stored")
            data = await self._engine.executor.with_files(self._engine.cache.checkpoints.read, head.checkpoint)
        return TrainState(
            info, model.row.layer, task, HeadState(len(names), data, self._tile, names if candidate.is_whole else ())
        )

    async def _examine(
        self, candidate: Candidate, state: TrainState, part: Part, checkpoint: str | None = None
    ) -> Examined:
        found = []
        async for pixels, images in self._in_calls(state, part):
            found.append(await self._call(candidate, state, Examine(images), pixels, checkpoint))
        return Examined(*map(joined_rows, zip(*found, strict=True)))

    async def _in_calls(self, state: TrainState, part: Part) -> AsyncIterator[tuple[Pixels, Images]]:
        """Yield a part's images, as many at a time as one call can take."""
        geometry = state.geometry
        for rows in np.array_split(np.arange(len(part)), -(-len(part) // max(1, most_at_once(geometry)))):
            pixels, [images] = await self._pixels.images(geometry, part.take(rows))
            yield pixels, images

    async def _call(
        self,
        candidate: Candidate,
        state: TrainState,
        call: TrainerCall[Answer],
        pixels: Pixels,
        checkpoint: str | None = None,
        alone: bool = False,
    ) -> Answer:
        source = self.models[candidate.model].source
        return await self._engine.executor.train(source, state, call, pixels, checkpoint, alone)

    async def _store(self, data: bytes) -> str:
        return await self._engine.executor.with_files(self._engine.cache.checkpoints.add, data)

    def _about(self, candidate: Candidate) -> dict[str, Any]:
        model, holdout = self.models[candidate.model], self._holdout
        return {
            "model": model.source.name,
            "folder": model.source.path if model.source.loader == "hf" else None,  # it holds the architecture
            "licence": self._infos[candidate.head].licence,
            "layer": model.row.layer,
            "task": holdout.task.name,
            "classes": holdout.encoding.names,
            "scaling": [np.asarray(each).tolist() for each in (holdout.encoding.deviation, holdout.encoding.mean)],
            **self._settings.rendering._asdict(),
        }


def _cooling(have: int, more: int) -> tuple[float, float]:
    """Give the rates of a trial's last stretch, which takes it from `have` images to so many `more`."""
    return max(1, more / (COOLING_SHARE * (have + more))), 0


def _split(batches: np.ndarray, most_images: int) -> Iterator[tuple[np.ndarray, float, float]]:
    """Yield runs of steps with at most so many different images, each with its start and end as shares of all."""
    size = len(batches) if len(np.unique(batches)) <= most_images else max(1, most_images // batches.shape[1])
    for start in range(0, len(batches), size):
        yield batches[start : start + size], start / len(batches), min(start + size, len(batches)) / len(batches)
