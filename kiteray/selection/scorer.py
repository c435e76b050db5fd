"""One model's way from its card to its measurements, skipping whatever is remembered."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property

import numpy as np

from kiteray.data.sampling import Sample
from kiteray.execution.engine import Engine
from kiteray.execution.session import gather
from kiteray.keys import key_of, seed_of
from kiteray.models.info import FEATURES, PROBABILITIES, ModelInfo, Network, Twin
from kiteray.models.names import ModelSource
from kiteray.progress import Meter
from kiteray.scores.inputs import Provenance, ScoreInput
from kiteray.scores.measure import Measurement, measure
from kiteray.scores.table import SCORES
from kiteray.settings import RankSettings

Measured = dict[str, list[dict[str, Measurement]]]
"""By output (the features, or a cut), then by sample, then by score."""

MOST_MODELS_AT_ONCE = 64

OnImages = Callable[[int, bool], None]


class Scorer:
    def __init__(
        self,
        engine: Engine,
        settings: RankSettings,
        samples: Sequence[Sample],
        target_images: int,
        reference: tuple[ModelSource, ModelInfo] | None,
    ) -> None:
        self._engine, self._settings, self._samples = engine, settings, samples
        self._target_images, self._reference = target_images, reference
        self._options = [settings.score_options(sample.seed) for sample in samples]
        self._files = {image: data for sample in samples for image, data in sample.files.items()}
        self._row_of = {image: row for row, image in enumerate(self._files)}

    async def measure_model(self, source: ModelSource, info: ModelInfo, meter: Meter) -> Measured:
        outputs = list(info.extents) if self._settings.layers else [FEATURES]
        measured = {
            output: [self._cached(source, info, output, index) for index in range(len(self._samples))]
            for output in outputs
        }
        work_left = self.work(info)

        def count(network: Network) -> OnImages:
            def on_images(images: int, forwarded: bool) -> None:
                nonlocal work_left
                work_left -= images * network.gflops
                meter.count(images * network.gflops, forwarded)

            return on_images

        try:
            if any(self._lacking(found) for by_sample in measured.values() for found in by_sample):
                networks = [Network(info), *self._twins(info, self._samples[0])]
                with self._engine.decoder.expecting([each.preprocessing.geometry for each in networks]):
                    async with self._room:
                        await self._complete(source, info, measured, count)
        finally:
            meter.drop(work_left)
        return measured

    @cached_property
    def _room(self) -> asyncio.Semaphore:
        """Enough models at once to keep every actor busy; more would only hold their features longer."""
        return asyncio.Semaphore(min(self._engine.pool.layout.most, MOST_MODELS_AT_ONCE) + 1)

    async def _complete(
        self, source: ModelSource, info: ModelInfo, measured: Measured, count: Callable[[Network], OnImages]
    ) -> None:
        lacking = {name for by_sample in measured.values() for found in by_sample for name in self._lacking(found)}
        needs, outputs, network = {SCORES[name].needs for name in lacking}, list(measured), Network(info)
        with_probabilities = [PROBABILITIES] * ("probabilities" in needs and info.has_classifier)
        twins = [
            (sample, twin)
            for sample in self._samples
            for twin in self._twins(info, sample)
            if "random_features" in needs
        ]
        own, *of_twins = await gather(
            [
                self._engine.features(source, network, outputs + with_probabilities, self._files, count(network)),
                *(self._engine.features(source, twin, outputs, sample.files, count(twin)) for sample, twin in twins),
            ]
        )
        reference = None
        if self._reference and "reference_features" in needs:
            reference_source, reference_info = self._reference
            found = await self._engine.features(reference_source, Network(reference_info), [FEATURES], self._files)
            reference = found[FEATURES]

        async def score(output: str, index: int) -> None:
            sample, found = self._samples[index], measured[output][index]
            rows = [self._row_of[image] for image in sample.digests]
            inputs = ScoreInput(own[output][rows], sample.labels, self._options[index], in_sample_order=True)
            inputs.provenance = self._provenance(source, info, output)
            if random := [each[output] for (owner, _), each in zip(twins, of_twins, strict=True) if owner is sample]:
                inputs.random_features = np.asarray(np.mean(random, axis=0, dtype=np.float64))
            elif "random_features" in needs:
                noise = np.random.default_rng(seed_of("noise", sample.seed))
                inputs.random_features = noise.standard_normal(inputs.features.shape)
            if with_probabilities and output == FEATURES:
                inputs.probabilities = own[PROBABILITIES][rows]
            if reference is not None:
                inputs.reference_features = reference[rows]
            for name, result in (await self._engine.pool.compute(measure, inputs, self._lacking(found))).items():
                self._engine.cache.put(self._key(source, info, output, index, name), asdict(result))
                found[name] = result

        await gather(
            score(output, index)
            for output in outputs
            for index, found in enumerate(measured[output])
            if self._lacking(found)
        )

    def _lacking(self, found: dict[str, Measurement]) -> list[str]:
        return [name for name in self._settings.scores if name not in found]

    def _cached(self, source: ModelSource, info: ModelInfo, output: str, index: int) -> dict[str, Measurement]:
        entries = {
            name: self._engine.cache.get(self._key(source, info, output, index, name)) for name in self._settings.scores
        }
        return {name: Measurement(**entry) for name, entry in entries.items() if entry}

    def _key(self, source: ModelSource, info: ModelInfo, output: str, index: int, name: str) -> str:
        score, sample, table_key = SCORES[name], self._samples[index], self._engine.table_key
        needed: object = None
        if score.needs == "random_features":
            needed = [table_key(twin, output) for twin in self._twins(info, sample)]
        elif score.needs == "reference_features" and self._reference:
            needed = table_key(Network(self._reference[1]), FEATURES)
        elif score.needs == "provenance":
            needed = repr(self._provenance(source, info, output))
        options = asdict(self._options[index])
        return key_of("score", name, score.revision, options, sample.key, table_key(Network(info), output), needed)

    def _twins(self, info: ModelInfo, sample: Sample) -> list[Network]:
        count = self._settings.twins if self._settings.runs_twins else 0
        return [Network(info, Twin(self._settings.init, seed_of("twin", sample.seed, index))) for index in range(count)]

    def _provenance(self, source: ModelSource, info: ModelInfo, output: str) -> Provenance | None:
        source_images = self._settings.source_images.get(source.name, info.source_images)
        return Provenance(info.extents[output].layers, source_images, self._target_images) if source_images else None

    def work(self, info: ModelInfo) -> float:
        of_twins = sum(twin.gflops * len(sample) for sample in self._samples for twin in self._twins(info, sample))
        return info.gflops * len(self._files) + of_twins
