"""Trials of a task whose head reads feature maps. Such a head is trained by steps, even on a frozen network."""

from kiteray.data.holdout import Holdout, Part
from kiteray.execution.engine import Engine
from kiteray.keys import key_of
from kiteray.models.info import ModelInfo
from kiteray.selection.stages import Count
from kiteray.selection.trials import Candidate, Trial, TrialRunner
from kiteray.tasks.base import MapHead, Metrics
from kiteray.training.recipes import TrainState

HEAD_EPOCHS, LEAST_HEAD_STEPS = 8, 100
MOST_HEAD_IMAGES = 512  # their maps wait on disk, at about 1.4 MB each for ResNet-50 at 224 px
HEAD_GFLOPS_A_PIXEL = 1e-5  # of a forward pass


class MapTrialRunner(TrialRunner):
    """Its heads are cached, with their outputs for the held-out images, as trials are."""

    def count_uncached(self, candidate: Candidate) -> int:
        if self.engine.cache.get(self._head_key(candidate)):
            return 0
        training, validation, test = map(len, self.head_parts)
        info = self.infos[candidate]
        # Training the head costs as much as passing so many more images through the network and the head.
        more = head_gflops(self.holdout, info, training) / (info.gflops + _forward_gflops(info))
        return min(training, MOST_HEAD_IMAGES) + validation + test + round(more)

    async def fit_head(self, candidate: Candidate, count: Count) -> Metrics:
        cache, key, (_, validation, test) = self.engine.cache, self._head_key(candidate), self.holdout.parts
        record = cache.get(key)
        cached = record and cache.checkpoints.get(record["checkpoint"])
        head = self.blank_head(candidate)._replace(weights=cached or await self._train_head(candidate))
        assert head.weights
        if not cached:
            cache.put(key, record := {"checkpoint": cache.checkpoints.add(head.weights)})

        async def state() -> TrainState:
            return TrainState(self.infos[candidate], None, self.holdout.task, head)

        own = key_of(key, record["checkpoint"])
        outputs = [await self._predict(candidate, own, part, state) for part in (validation, test)]
        count(sum(map(len, self.head_parts)) * self.infos[candidate].gflops, not cached)
        self._heads[candidate] = head, outputs[1]
        return self.holdout.task.evaluate(outputs[0], validation.labels)

    def blank_head(self, candidate: Candidate) -> MapHead:
        return MapHead(len(self.holdout.encoding.names))

    def _row_names(self, part: Part) -> list[str]:
        """An image's row holds how well it was predicted, so it depends on its label too."""
        return [key_of(image, label.key) for image, label in zip(part.entries, part.labels, strict=True)]

    def _head_key(self, candidate: Candidate) -> str:
        return key_of("head", self.key(Trial(candidate)))

    async def _train_head(self, candidate: Candidate) -> bytes:
        state = TrainState(self.infos[candidate], None, self.holdout.task, self.blank_head(candidate))
        labels = self.head_parts[0].labels[:MOST_HEAD_IMAGES]
        data = head_steps(self.holdout, len(labels)), await self._pixels_of(candidate, self.holdout.training), labels
        return await self.engine.executor.train(candidate.source, state, "fit_head", *data)


def open_runner(engine: Engine, holdout: Holdout, head_images: int | None = None) -> TrialRunner:
    """Make the runner that suits the head of the holdout's task."""
    return (MapTrialRunner if holdout.task.reads_maps else TrialRunner)(engine, holdout, head_images)


def head_steps(holdout: Holdout, images: int) -> int:
    return max(LEAST_HEAD_STEPS, HEAD_EPOCHS * min(images, MOST_HEAD_IMAGES) // holdout.task.batch)


def head_gflops(holdout: Holdout, info: ModelInfo, images: int) -> float:
    """Estimate the work of training a head on the maps of so many images, with a step as three forward passes."""
    return 3 * head_steps(holdout, images) * holdout.task.batch * _forward_gflops(info)


def _forward_gflops(info: ModelInfo) -> float:
    return HEAD_GFLOPS_A_PIXEL * info.preprocessing.geometry.size**2
