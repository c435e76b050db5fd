"""Trials of a task whose head reads feature maps. Such a head is trained by steps, even on a frozen network."""

from collections.abc import Mapping
from functools import partial

from kiteray.data.holdout import Holdout, Part
from kiteray.execution.engine import Engine
from kiteray.keys import key_of
from kiteray.models.info import ModelInfo
from kiteray.execution.stages import Count
from kiteray.search.trials import Candidate, Trial, TrialRunner
from kiteray.tasks.base import MapHead, Metrics
from kiteray.training.recipes import TrainState

HEAD_EPOCHS, LEAST_HEAD_STEPS = 8, 100
MOST_HEAD_IMAGES = 512  # their maps wait on disk, at about 1.4 MB each for ResNet-50 at 224 px
# Rough figures: the head's forward pass for a pixel of the input, its speed on one core, and a step's overhead.
HEAD_GFLOPS_A_PIXEL, HEAD_GFLOPS_A_SECOND, LEAST_STEP_SECONDS = 1e-5, 60, 0.02


class MapTrialRunner(TrialRunner):
    """Its heads are cached, with their outputs for the held-out images, as trials are."""

    def count_uncached(self, candidate: Candidate) -> int:
        if self.engine.cache.get(self._head_key(candidate)):
            return 0
        training, validation, test = map(len, self.head_parts)
        # Training the head costs as much as passing so many more images through the network and the head.
        share = self._head_gflops(candidate) / (self._head_gflops(candidate) + self.infos[candidate].gflops)
        more = 3 * self.holdout.task.batch * self._head_steps(training) * share
        return min(training, MOST_HEAD_IMAGES) + validation + test + round(more)

    def fit_seconds(self, candidate: Candidate, images: int) -> float:
        layout, gflops = self.engine.executor.layout, 3 * self.holdout.task.batch * self._head_gflops(candidate)
        step = LEAST_STEP_SECONDS + (0 if layout.gpus else gflops / HEAD_GFLOPS_A_SECOND / layout.threads)
        return self._head_steps(images) * step / max(1, layout.actors)

    async def fit_head(self, candidate: Candidate, count: Count) -> Metrics:
        cache, key, (_, validation, test) = self.engine.cache, self._head_key(candidate), self.holdout.parts
        record = cache.get(key)
        cached = record and cache.checkpoints.get(record["checkpoint"])
        head = self.blank_head(candidate)._replace(weights=cached or await self._train_head(candidate))
        assert head.weights
        if not cached:
            cache.put(key, record := {"checkpoint": cache.checkpoints.add(head.weights)})
        state = TrainState(self.infos[candidate], None, self.holdout.task, head)
        own, call = key_of(key, record["checkpoint"]), partial(self.engine.executor.train, candidate.source, state)
        outputs = [await self._predict(candidate, own, part, call) for part in (validation, test)]
        count(sum(map(len, self.head_parts)) * self.infos[candidate].gflops, not cached)
        self._heads[candidate] = head, outputs[1]
        return self.holdout.task.evaluate(outputs[0], validation.labels)

    def blank_head(self, candidate: Candidate) -> MapHead:
        return MapHead(len(self.holdout.encoding.names))

    def _row_names(self, part: Part) -> list[str]:
        """An image's row holds how well it was predicted, so it depends on its label too."""
        return [key_of(image, label.key) for image, label in zip(part.entries, part.labels, strict=True)]

    def _head_steps(self, images: int) -> int:
        return max(LEAST_HEAD_STEPS, HEAD_EPOCHS * min(images, MOST_HEAD_IMAGES) // self.holdout.task.batch)

    def _head_gflops(self, candidate: Candidate) -> float:
        return HEAD_GFLOPS_A_PIXEL * self.infos[candidate].preprocessing.geometry.size ** 2

    def _head_key(self, candidate: Candidate) -> str:
        return key_of("head", self.key(Trial(candidate)))

    async def _train_head(self, candidate: Candidate) -> bytes:
        state = TrainState(self.infos[candidate], None, self.holdout.task, self.blank_head(candidate))
        labels = self.head_parts[0].labels[:MOST_HEAD_IMAGES]
        data = self._head_steps(len(labels)), await self._pixels_of(candidate, self.holdout.training), labels
        return await self.engine.executor.train(candidate.source, state, "fit_head", *data)


def open_runner(
    engine: Engine, holdout: Holdout, head_images: int | None = None, infos: Mapping[Candidate, ModelInfo] | None = None
) -> TrialRunner:
    """Make the runner that suits the head of the holdout's task. `infos` are of candidates that are loaded already."""
    runner = (MapTrialRunner if holdout.task.reads_maps else TrialRunner)(engine, holdout, head_images)
    runner.infos |= infos or {}
    return runner
