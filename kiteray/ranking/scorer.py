"""Measuring one model's scores on some samples, skipping whatever is cached."""

import asyncio
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from kiteray.batches import batched
from kiteray.data.images.image_files import ImageFiles
from kiteray.data.sampling import Sample
from kiteray.errors import ModelError
from kiteray.execution.engine import Engine, row_names
from kiteray.execution.session import gather
from kiteray.execution.stages import CountDone
from kiteray.keys import key_of, seed_of
from kiteray.models.catalogue.names import SHARED_TWIN, ModelSource
from kiteray.models.info import FEATURES, PROBABILITIES, ModelInfo, Network, Twin
from kiteray.ranking.stored_inputs import StoredInput
from kiteray.scores.cost import plan_pieces
from kiteray.scores.inputs import Options, Provenance
from kiteray.scores.measure import Measurement, Piece, joined, measure_parts
from kiteray.scores.table import SCORES
from kiteray.settings import RankSettings
from kiteray.store.features import StoredRows

Measured = dict[str, list[dict[str, Measurement]]]
"""By output (the features, or a cut), then by sample, then by score."""
References = dict[ModelSource, ModelInfo | ModelError]
"""The model that rsa and dds compare with, if any: its description, or the reason that it failed."""

FULL_TWIN_SIZE = 224
MOST_MODELS_AT_ONCE = 128
MOST_TWINS_AT_ONCE = 32  # of one model; seeds times twins may be 10,000, each with a call for every shard


def options_for(sample: Sample, settings: RankSettings, class_counts: Mapping[str, int] | None) -> Options:
    """Make the scores' options for a sample. `class_counts` has each class's images in the whole training split."""
    options = settings.score_options(sample.seed)
    if not (class_counts and sample.labels.has_classes):
        return options
    counts = [class_counts[name] for name in sample.names[: len(sample.labels.counts)]]  # a prefix may lack the last
    total = sum(counts)
    return replace(options, class_shares=tuple(count / total for count in counts))


def _uncounted(work: float, done_now: bool) -> None:
    pass


class Scorer:
    """Measures models on the same samples. A twin or a reference that fails costs only the scores that need it."""

    def __init__(
        self,
        engine: Engine,
        settings: RankSettings,
        samples: Sequence[Sample],
        target_images: int,
        references: References,
        class_counts: Mapping[str, int] | None = None,
    ) -> None:
        self._engine, self.settings, self.samples = engine, settings, samples
        self._target_images, self._references = target_images, references
        self._options = [options_for(sample, settings, class_counts) for sample in samples]
        self._files = ImageFiles.joined(sample.files for sample in samples)
        self._regions = {image: corners for sample in samples for image, corners in sample.regions.items()}
        self._twins_of: dict[tuple[int, int], list[Network]] = {}
        self._shared_samples: dict[int, list[Any]] = {}
        self._shared_twin: ModelInfo | None = None
        self.losses: set[str] = set()
        """A sentence for each twin or reference whose failure has cost scores."""

    async def describe_shared_twin(self) -> None:
        """Describe the twin that all models share, if there is one. Call this before anything else."""
        settings = self.settings
        if settings.runs_twins and not settings.runs_own_twins and not self._shared_twin:
            info = await self._engine.info(SHARED_TWIN, FULL_TWIN_SIZE)
            full = info.preprocessing.geometry.size
            size = full if settings.twin_resolution == "full" else min(settings.twin_resolution, full)
            self._shared_twin = replace(info, twin_preprocessing=info.preprocessing.at(size))

    def twin_size(self, info: ModelInfo) -> int | None:
        return (self._shared_twin or info).twin_preprocessing.geometry.size if self.settings.runs_twins else None

    async def measure_model(self, source: ModelSource, info: ModelInfo, count: CountDone) -> Measured:
        """Measure every score of a model, or of each of its cuts, on each sample."""
        measured = {
            output: [self._cached(source, info, output, index) for index in range(len(self.samples))]
            for output in self._outputs(info)
        }
        if any(self._lacking(found) for by_sample in measured.values() for found in by_sample):
            count(self._scoring_work(info) - self._scoring_work(info, measured), False)
            networks = [Network(info), *self._twins(info, self.samples[0])]
            with self._engine.executor.expecting([each.preprocessing.geometry for each in networks]):
                async with self._room:
                    await self._engine.despite_damage(
                        lambda is_repeat: self._complete(source, info, measured, _uncounted if is_repeat else count)
                    )
        else:
            count(self.work(info), False)
        return measured

    @cached_property
    def _room(self) -> asyncio.Semaphore:
        """Admits enough models at once to keep every worker busy; more would only delay the first scores."""
        return asyncio.Semaphore(self._at_once())

    @cached_property
    def _room_for_inputs(self) -> asyncio.Semaphore:
        """Bounds the inputs in the object store, of which a model has one for each sample and each cut."""
        return asyncio.Semaphore(self._at_once())

    def _at_once(self) -> int:
        layout = self._engine.executor.layout
        return min(layout.most * (1 + layout.lent), MOST_MODELS_AT_ONCE) + 1

    async def _complete(self, source: ModelSource, info: ModelInfo, measured: Measured, count: CountDone) -> None:
        lacking = {name for by_sample in measured.values() for found in by_sample for name in self._lacking(found)}
        needs, outputs = {SCORES[name].needs for name in lacking}, list(measured)
        with_probabilities = [PROBABILITIES] if "probabilities" in needs and info.has_classifier else []
        twins = [
            (sample, twin)
            for sample in self.samples
            for twin in self._twins(info, sample)
            if "random_features" in needs
        ]
        if not twins:
            count(self._twins_work(info), False)

        def store(network: Network, outputs: list[str], files: Mapping[str, bytes]) -> Coroutine[Any, Any, Any]:
            def on_images(images: int, forwarded: bool) -> None:
                count(images * network.gflops, forwarded)

            if network.info is self._shared_twin:  # its work is no one model's
                return self._engine.store(SHARED_TWIN, network, [FEATURES], files, regions=self._regions)
            return self._engine.store(source, network, outputs, files, on_images, self._regions)

        unmet: dict[str | None, str] = {}

        async def store_twins() -> Any:
            """List the twins' outputs, by the sample's seed."""
            by_seed: dict[int, list[dict[str, StoredRows]]] = {}
            try:
                for batch in batched(twins, MOST_TWINS_AT_ONCE):
                    stored = await gather(store(twin, outputs, sample.files) for sample, twin in batch)
                    for (sample, _), each in zip(batch, stored, strict=True):
                        by_seed.setdefault(sample.seed, []).append(each)
            except ModelError as error:
                unmet["random_features"] = f"its untrained twin failed: {error}"
                return {}
            return by_seed

        own, of_twins = await gather([store(Network(info), outputs + with_probabilities, self._files), store_twins()])
        reference = await self._reference_features() if "reference_features" in needs else None
        if isinstance(reference, ModelError):
            unmet["reference_features"] = f"the reference model failed: {reference}"
        for need, reason in unmet.items():
            lost = [name for name in self.settings.scores if name in lacking and SCORES[name].needs == need]
            whose = f"{source.name} has" if need == "random_features" else "The models have"
            self.losses.add(f"{whose} no {' or '.join(lost)}, since {reason}.")
            # These are not cached, since the cause may pass.
            for found in (found for by_sample in measured.values() for found in by_sample):
                found |= {name: Measurement(reason=reason) for name in lost if name not in found}

        async def score(output: str, index: int) -> None:
            sample, found = self.samples[index], measured[output][index]
            stored = StoredInput(own[output], self._options[index], self._provenance(source, info, output))
            stored.twins = [each[self._twin_output(output)] for each in of_twins.get(sample.seed, [])]
            if "random_features" in needs and not twins:
                stored.noise_seed = seed_of("noise", sample.seed)
            if with_probabilities and output == FEATURES:
                stored.probabilities = own[PROBABILITIES]
            if isinstance(reference, StoredRows):
                stored.reference = reference
            pieces = plan_pieces(sample.labels, info.extents[output].width, self._lacking(found))
            for name, result in (await self._measure(stored, sample, self._lacking(found), pieces, count)).items():
                self._engine.cache.put(self._key(source, info, output, index, name), asdict(result))
                found[name] = result

        await gather(
            score(output, index)
            for output in outputs
            for index, found in enumerate(measured[output])
            if self._lacking(found)
        )

    async def _measure(
        self,
        stored: StoredInput,
        sample: Sample,
        names: list[str],
        pieces: list[tuple[list[int], float]],
        count: CountDone,
    ) -> dict[str, Measurement]:
        """Measure the whole sample and its halves, on as many workers as there are pieces."""
        executor = self._engine.executor
        if sample.seed not in self._shared_samples:
            rows = row_names(sample.files, self._regions)
            self._shared_samples[sample.seed] = [executor.share(rows), executor.share(sample.labels)]

        async def measure_piece(inputs: Any, parts: list[int], cost: float) -> Piece:
            piece = await executor.compute(measure_parts, inputs, names, parts)
            count(cost, True)
            return piece

        async with self._room_for_inputs:
            inputs = await executor.with_files(stored.read, *self._shared_samples[sample.seed], shared=True)
            return joined(await gather(measure_piece(inputs, *piece) for piece in pieces))

    async def _reference_features(self) -> StoredRows | ModelError | None:
        for source, info in self._references.items():
            if isinstance(info, ModelError):
                return info
            try:
                stored = await self._engine.store(source, Network(info), [FEATURES], self._files, regions=self._regions)
                return stored[FEATURES]
            except ModelError as error:
                self._references[source] = error  # so that the other models do not try it again
                return error
        return None

    def _lacking(self, found: dict[str, Measurement]) -> list[str]:
        return [name for name in self.settings.scores if name not in found]

    def _cached(self, source: ModelSource, info: ModelInfo, output: str, index: int) -> dict[str, Measurement]:
        entries = {
            name: self._engine.cache.get(self._key(source, info, output, index, name)) for name in self.settings.scores
        }
        return {name: Measurement(**entry) for name, entry in entries.items() if entry}

    def _key(self, source: ModelSource, info: ModelInfo, output: str, index: int, name: str) -> str:
        score, sample, table_key = SCORES[name], self.samples[index], self._engine.table_key
        needed: object = None
        if score.needs == "random_features":
            needed = [table_key(twin, self._twin_output(output)) for twin in self._twins(info, sample)]
        elif score.needs == "reference_features" and self._references:
            [reference] = self._references.values()
            needed = table_key(Network(reference), FEATURES) if isinstance(reference, ModelInfo) else "failed"
        elif score.needs == "provenance":
            needed = repr(self._provenance(source, info, output))
        options = self._options[index].key(score.follows_metric)
        return key_of("score", name, score.revision, options, sample.key, table_key(Network(info), output), needed)

    def _twin_output(self, output: str) -> str:
        return FEATURES if self._shared_twin else output

    def _twins(self, info: ModelInfo, sample: Sample) -> list[Network]:
        info = self._shared_twin or info
        # They are kept, since a network's key is slow to make. Each holds `info`, so its id is not used again.
        if (key := (id(info), sample.seed)) not in self._twins_of:
            count = self.settings.twins if self.settings.runs_twins else 0
            seeds = (seed_of("twin", sample.seed, index) for index in range(count))
            self._twins_of[key] = [Network(info, Twin(self.settings.init, seed)) for seed in seeds]
        return self._twins_of[key]

    def _provenance(self, source: ModelSource, info: ModelInfo, output: str) -> Provenance | None:
        source_images = self.settings.source_images.get(source.name, info.source_images)
        return Provenance(info.extents[output].layers, source_images, self._target_images) if source_images else None

    def work(self, info: ModelInfo) -> float:
        """Count the GFLOPs of a model's forward passes, with those of its twins and of its scores."""
        return info.gflops * len(self._files) + self._twins_work(info) + self._scoring_work(info)

    def _twins_work(self, info: ModelInfo) -> float:
        samples = [] if self._shared_twin else self.samples
        return sum(twin.gflops * len(sample) for sample in samples for twin in self._twins(info, sample))

    def _scoring_work(self, info: ModelInfo, measured: Measured | None = None) -> float:
        """Count the work of all scores, or of those that `measured` lacks."""
        return sum(
            cost
            for output in self._outputs(info)
            for index, sample in enumerate(self.samples)
            for _, cost in plan_pieces(
                sample.labels, info.extents[output].width, self._lacking(measured[output][index] if measured else {})
            )
        )

    def _outputs(self, info: ModelInfo) -> list[str]:
        return list(info.extents) if self.settings.layers else [FEATURES]
