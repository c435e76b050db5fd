"""Measuring one model's scores on some samples, skipping whatever is cached."""

import asyncio
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np

from kiteray.batches import batched
from kiteray.data.sampling import Sample
from kiteray.errors import ModelError
from kiteray.execution.engine import Engine
from kiteray.execution.session import gather
from kiteray.keys import key_of, seed_of
from kiteray.models.info import FEATURES, PROBABILITIES, ModelInfo, Network, Twin
from kiteray.models.names import ModelSource
from kiteray.scores.cost import plan_pieces
from kiteray.scores.halves import has_rare_classes
from kiteray.scores.inputs import Options, Provenance, ScoreInput
from kiteray.scores.measure import Measurement, Piece, joined, measure_parts
from kiteray.scores.table import SCORES
from kiteray.selection.stages import Count
from kiteray.settings import RankSettings

Measured = dict[str, list[dict[str, Measurement]]]
"""By output (the features, or a cut), then by sample, then by score."""
References = dict[ModelSource, ModelInfo | ModelError]
"""The model that rsa and dds compare with, if any: its description, or the reason that it failed."""

MOST_MODELS_AT_ONCE = 64
MOST_TWINS_AT_ONCE = 32  # of one model; seeds times twins may be 10,000, each with a call for every shard


def options_for(sample: Sample, settings: RankSettings, class_counts: Mapping[str, int] | None) -> Options:
    """Make the scores' options for a sample. `class_counts` has each class's images in the whole training split."""
    options = settings.score_options(sample.seed)
    if not (class_counts and sample.labels.has_classes):
        return options
    counts = [class_counts[name] for name in sample.names[: len(sample.labels.counts)]]  # a prefix may lack the last
    total = sum(counts)
    return replace(options, class_shares=tuple(count / total for count in counts))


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
        self._files = {image: data for sample in samples for image, data in sample.files.items()}
        self._regions = {
            image: own
            for sample in samples
            if (regions := sample.labels.regions) is not None
            for image, own in zip(sample.digests, regions, strict=True)
        }
        self._row_of = {image: row for row, image in enumerate(self._files)}
        self.losses: set[str] = set()
        """A sentence for each twin or reference whose failure has cost scores."""

    async def measure_model(self, source: ModelSource, info: ModelInfo, count: Count) -> Measured:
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
                    await self._complete(source, info, measured, count)
        else:
            count(self.work(info), False)
        return measured

    @cached_property
    def _room(self) -> asyncio.Semaphore:
        """Admits enough models at once to keep every actor busy; more would only hold their features longer."""
        return asyncio.Semaphore(min(self._engine.executor.layout.most, MOST_MODELS_AT_ONCE) + 1)

    async def _complete(self, source: ModelSource, info: ModelInfo, measured: Measured, count: Count) -> None:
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

        def features(network: Network, outputs: list[str], files: dict[str, bytes]) -> Coroutine[Any, Any, Any]:
            return self._engine.features(
                source,
                network,
                outputs,
                files,
                lambda images, forwarded: count(images * network.gflops, forwarded),
                self._regions,
            )

        unmet: dict[str | None, str] = {}

        async def twin_features() -> Any:
            """Sum the twins' features, by the sample's seed and the output."""
            sums: dict[tuple[int, str], np.ndarray] = {}
            try:
                for batch in batched(twins, MOST_TWINS_AT_ONCE):
                    extracted = await gather(features(twin, outputs, sample.files) for sample, twin in batch)
                    for (sample, _), each in zip(batch, extracted, strict=True):
                        for output, rows in each.items():
                            sums[sample.seed, output] = sums.get((sample.seed, output), 0) + rows.astype(np.float64)
            except ModelError as error:
                unmet["random_features"] = f"its untrained twin failed: {error}"
                return {}
            return sums

        own, of_twins = await gather(
            [features(Network(info), outputs + with_probabilities, self._files), twin_features()]
        )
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
            rows = [self._row_of[image] for image in sample.digests]
            inputs = ScoreInput(own[output][rows], sample.labels, self._options[index], in_sample_order=True)
            inputs.provenance = self._provenance(source, info, output)
            if of_twins:
                inputs.random_features = of_twins[sample.seed, output] / self.settings.twins
            elif "random_features" in needs and not twins:
                noise = np.random.default_rng(seed_of("noise", sample.seed))
                inputs.random_features = noise.standard_normal(inputs.features.shape)
            if with_probabilities and output == FEATURES:
                inputs.probabilities = own[PROBABILITIES][rows]
            if isinstance(reference, np.ndarray):
                inputs.reference_features = reference[rows]
            for name, result in (await self._measure(inputs, self._lacking(found), count)).items():
                self._engine.cache.put(self._key(source, info, output, index, name), asdict(result))
                found[name] = result

        await gather(
            score(output, index)
            for output in outputs
            for index, found in enumerate(measured[output])
            if self._lacking(found)
        )

    async def _measure(self, inputs: ScoreInput, names: list[str], count: Count) -> dict[str, Measurement]:
        """Measure the whole sample and its halves, on as many workers as the work is worth."""
        executor, pieces = self._engine.executor, plan_pieces(inputs.labels, inputs.features.shape[1], names)
        shared = executor.share(inputs) if len(pieces) > 1 else inputs

        async def measure_piece(parts: list[int], cost: float) -> Piece:
            piece = await executor.compute(measure_parts, shared, names, parts)
            count(cost, True)
            return piece

        return joined(await gather(measure_piece(*piece) for piece in pieces))

    async def _reference_features(self) -> np.ndarray | ModelError | None:
        for source, info in self._references.items():
            if isinstance(info, ModelError):
                return info
            try:
                return (
                    await self._engine.features(source, Network(info), [FEATURES], self._files, regions=self._regions)
                )[FEATURES]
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
            needed = [table_key(twin, output) for twin in self._twins(info, sample)]
        elif score.needs == "reference_features" and self._references:
            [reference] = self._references.values()
            needed = table_key(Network(reference), FEATURES) if isinstance(reference, ModelInfo) else "failed"
        elif score.needs == "provenance":
            needed = repr(self._provenance(source, info, output))
        options = self._options[index].key(score.follows_metric)
        if has_rare_classes(sample.labels):  # earlier releases cached these without halves
            options["rare_classes"] = "whole"
        return key_of("score", name, score.revision, options, sample.key, table_key(Network(info), output), needed)

    def _twins(self, info: ModelInfo, sample: Sample) -> list[Network]:
        count = self.settings.twins if self.settings.runs_twins else 0
        return [Network(info, Twin(self.settings.init, seed_of("twin", sample.seed, index))) for index in range(count)]

    def _provenance(self, source: ModelSource, info: ModelInfo, output: str) -> Provenance | None:
        source_images = self.settings.source_images.get(source.name, info.source_images)
        return Provenance(info.extents[output].layers, source_images, self._target_images) if source_images else None

    def work(self, info: ModelInfo) -> float:
        """Count the GFLOPs of a model's forward passes, with those of its twins and of its scores."""
        return info.gflops * len(self._files) + self._twins_work(info) + self._scoring_work(info)

    def _twins_work(self, info: ModelInfo) -> float:
        return sum(twin.gflops * len(sample) for sample in self.samples for twin in self._twins(info, sample))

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
