"""One model's way from its card to its measurements, skipping whatever is remembered."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property

import numpy as np

from kiteray.data.sampling import Probe
from kiteray.execution.engine import Engine
from kiteray.execution.session import together
from kiteray.keys import key_of, seed_of
from kiteray.models.info import FEATURES, PROBABILITIES, ModelCard, Network, Twin
from kiteray.models.names import ModelSource
from kiteray.progress import Meter
from kiteray.scores.inputs import Provenance, Sample
from kiteray.scores.measure import Measurement, measure
from kiteray.scores.table import SCORES
from kiteray.settings import RankSettings

Measured = dict[str, list[dict[str, Measurement]]]
"""By output (the features, or a cut), then by probe, then by score."""

MOST_MODELS_AT_ONCE = 64

OnImages = Callable[[int, bool], None]


class Scorer:
    def __init__(
        self,
        engine: Engine,
        settings: RankSettings,
        probes: Sequence[Probe],
        target_images: int,
        reference: tuple[ModelSource, ModelCard] | None,
    ) -> None:
        self._engine, self._settings, self._probes = engine, settings, probes
        self._target_images, self._reference = target_images, reference
        self._options = [settings.score_options(probe.seed) for probe in probes]
        self._files = {image: data for probe in probes for image, data in probe.files.items()}
        self._row_of = {image: row for row, image in enumerate(self._files)}

    async def measure_model(self, source: ModelSource, card: ModelCard, meter: Meter) -> Measured:
        outputs = list(card.extents) if self._settings.layers else [FEATURES]
        measured = {
            output: [self._recalled(source, card, output, index) for index in range(len(self._probes))]
            for output in outputs
        }
        work_left = self.work(card)

        def count(network: Network) -> OnImages:
            def on_images(images: int, forwarded: bool) -> None:
                nonlocal work_left
                work_left -= images * network.gflops
                meter.count(images * network.gflops, forwarded)

            return on_images

        try:
            if any(self._lacking(found) for by_probe in measured.values() for found in by_probe):
                networks = [Network(card), *self._twins(card, self._probes[0])]
                with self._engine.decoder.expecting([each.preprocessing.geometry for each in networks]):
                    async with self._room:
                        await self._complete(source, card, measured, count)
        finally:
            meter.drop(work_left)
        return measured

    @cached_property
    def _room(self) -> asyncio.Semaphore:
        """Enough models at once to keep every actor busy; more would only hold their features longer."""
        return asyncio.Semaphore(min(self._engine.pool.layout.most, MOST_MODELS_AT_ONCE) + 1)

    async def _complete(
        self, source: ModelSource, card: ModelCard, measured: Measured, count: Callable[[Network], OnImages]
    ) -> None:
        lacking = {name for by_probe in measured.values() for found in by_probe for name in self._lacking(found)}
        needs, outputs, network = {SCORES[name].needs for name in lacking}, list(measured), Network(card)
        with_probabilities = [PROBABILITIES] * ("probabilities" in needs and card.has_classifier)
        twins = [
            (probe, twin) for probe in self._probes for twin in self._twins(card, probe) if "random_features" in needs
        ]
        own, *of_twins = await together(
            [
                self._engine.features(source, network, outputs + with_probabilities, self._files, count(network)),
                *(self._engine.features(source, twin, outputs, probe.files, count(twin)) for probe, twin in twins),
            ]
        )
        reference = None
        if self._reference and "reference_features" in needs:
            reference_source, reference_card = self._reference
            found = await self._engine.features(reference_source, Network(reference_card), [FEATURES], self._files)
            reference = found[FEATURES]

        async def score(output: str, index: int) -> None:
            probe, found = self._probes[index], measured[output][index]
            rows = [self._row_of[image] for image in probe.digests]
            sample = Sample(own[output][rows], probe.labels, self._options[index], is_probe=True)
            sample.provenance = self._provenance(source, card, output)
            if random := [each[output] for (owner, _), each in zip(twins, of_twins, strict=True) if owner is probe]:
                sample.random_features = np.asarray(np.mean(random, axis=0, dtype=np.float64))
            elif "random_features" in needs:
                noise = np.random.default_rng(seed_of("noise", probe.seed))
                sample.random_features = noise.standard_normal(sample.features.shape)
            if with_probabilities and output == FEATURES:
                sample.probabilities = own[PROBABILITIES][rows]
            if reference is not None:
                sample.reference_features = reference[rows]
            for name, result in (await self._engine.pool.compute(measure, sample, self._lacking(found))).items():
                self._engine.cache.remember(self._key(source, card, output, index, name), asdict(result))
                found[name] = result

        await together(
            score(output, index)
            for output in outputs
            for index, found in enumerate(measured[output])
            if self._lacking(found)
        )

    def _lacking(self, found: dict[str, Measurement]) -> list[str]:
        return [name for name in self._settings.scores if name not in found]

    def _recalled(self, source: ModelSource, card: ModelCard, output: str, index: int) -> dict[str, Measurement]:
        memos = {
            name: self._engine.cache.recall(self._key(source, card, output, index, name))
            for name in self._settings.scores
        }
        return {name: Measurement(**memo) for name, memo in memos.items() if memo}

    def _key(self, source: ModelSource, card: ModelCard, output: str, index: int, name: str) -> str:
        score, probe, table_key = SCORES[name], self._probes[index], self._engine.table_key
        needed: object = None
        if score.needs == "random_features":
            needed = [table_key(twin, output) for twin in self._twins(card, probe)]
        elif score.needs == "reference_features" and self._reference:
            needed = table_key(Network(self._reference[1]), FEATURES)
        elif score.needs == "provenance":
            needed = repr(self._provenance(source, card, output))
        options = asdict(self._options[index])
        return key_of("score", name, score.revision, options, probe.key, table_key(Network(card), output), needed)

    def _twins(self, card: ModelCard, probe: Probe) -> list[Network]:
        count = self._settings.twins if self._settings.runs_twins else 0
        return [Network(card, Twin(self._settings.init, seed_of("twin", probe.seed, index))) for index in range(count)]

    def _provenance(self, source: ModelSource, card: ModelCard, output: str) -> Provenance | None:
        source_images = self._settings.source_images.get(source.name, card.source_images)
        return Provenance(card.extents[output].layers, source_images, self._target_images) if source_images else None

    def work(self, card: ModelCard) -> float:
        of_twins = sum(twin.gflops * len(probe) for probe in self._probes for twin in self._twins(card, probe))
        return card.gflops * len(self._files) + of_twins
