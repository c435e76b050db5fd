"""Taking the field over the sample: in one go or, for a race or a budget, over longer and longer prefixes."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property

from kiteray.data.sampling import Sample
from kiteray.execution.engine import Engine
from kiteray.models.info import ModelInfo
from kiteray.models.names import ModelSource
from kiteray.progress import Meter, Observer
from kiteray.scores.race import contenders, stage_sizes
from kiteray.scores.table import SCORES
from kiteray.selection import ordering
from kiteray.selection.candidates import CandidateSet, why_too_large
from kiteray.selection.opening import announce_downloads, open_model
from kiteray.selection.ordering import Candidate
from kiteray.selection.scorer import Measured, Scorer
from kiteray.settings import RankSettings


@dataclass
class Heat:
    """Scores on the same images, which may therefore be compared."""

    samples: Sequence[Sample]
    settings: RankSettings
    measured: dict[ModelSource, Measured] = field(default_factory=dict)


class Heats:
    def __init__(
        self, engine: Engine, settings: RankSettings, field: CandidateSet, target_images: int, observer: Observer
    ) -> None:
        self._engine, self._settings, self._field = engine, settings, field
        self._target_images, self._observer = target_images, observer
        self._infos: dict[ModelSource, ModelInfo] = {}
        self._reference: tuple[ModelSource, ModelInfo] | None = None
        self._counted: list[Heat] = []
        self._dropped_any = False
        self.notes: list[str] = []
        self.unreached: list[str] = []

    async def run(self, samples: Sequence[Sample], reference: ModelSource | None, seconds: float | None) -> None:
        heats = self._planned(samples)
        self._counted = heats[:1]  # even if it is cut short, since there is nothing else to go by
        try:
            async with asyncio.timeout(seconds) as limit:
                await self._admit(reference)
                await (self._load_and_measure if self._settings.is_staged else self._load_then_measure)(heats[0])
                for heat in heats[1:]:
                    if self._settings.race and len(self._counted[-1].samples[0]) < len(samples[0]):
                        self._drop_losers()
                    await self._measure(heat)
                    self._counted.append(heat)
        except TimeoutError:
            if not limit.expired():
                raise
            self._note_the_time(len(samples[0]))
        else:
            if self._settings.race and not self.notes and not self._dropped_any:
                self.notes.append("The race dropped no model: none clearly lost on part of the sample.")

    def results(self) -> list[list[Candidate]]:
        """Each model once, with the others of the last heat that it ran; the longest heat first."""
        placed, groups = {source for source in self._infos if source.name in self._field.failed}, []
        for heat in reversed(self._counted):
            groups.append(self._candidates(heat, heat.measured.keys() - placed))
            placed |= heat.measured.keys()
        return list(filter(None, groups))

    def _planned(self, samples: Sequence[Sample]) -> list[Heat]:
        settings, whole = self._settings, Heat(samples, self._settings)
        if not settings.is_staged:
            return [whole]
        sizes = stage_sizes(samples[0].labels)
        if settings.race and (
            reason := ordering.why_no_intervals(samples) or (not sizes and "the sample is too small")
        ):
            self.notes.append(f"There was no race: {reason}.")
        order_only = settings.model_copy(update={"scores": (settings.sort_by,)})
        early = [Heat([sample.prefix(size) for sample in samples], order_only) for size in sizes]
        # The order is settled before the other scores' twins can use up the time.
        return [*early, *[Heat(samples, order_only)] * bool(settings.budget), whole]

    async def _admit(self, reference: ModelSource | None) -> None:
        engine, settings, field = self._engine, self._settings, self._field
        if settings.max_params or settings.max_gflops:
            for source, facts in (await field.each(engine.facts)).items():
                if reason := why_too_large(facts, settings.max_params, settings.max_gflops):
                    field.exclude(source, reason)
        sizes = await field.each(engine.download_bytes)
        announce_downloads({source.name: size for source, size in sizes.items() if size is not None}, self._observer)
        references = CandidateSet([reference] if reference else [], self._observer, field.failed)
        infos = await references.each(lambda source: open_model(engine, source, self._observer))
        self._reference = next(iter(infos.items()), None)

    async def _load_then_measure(self, heat: Heat) -> None:
        """With every card known, the time left can be told."""
        meter = Meter(self._observer, "Loading", len(self._field.running))

        async def load(source: ModelSource) -> None:
            try:
                self._infos[source] = await self._engine.info(source)
            finally:
                meter.advance()

        await self._field.each(load)
        await self._measure(heat)

    async def _load_and_measure(self, heat: Heat) -> None:
        """A few models at a time, so that a budget is not spent on loading alone."""
        scorer, meter = self._scorer(heat), Meter(self._observer, "Loading", len(self._field.running))

        async def enter(source: ModelSource) -> None:
            try:
                async with nullcontext() if self._engine.cached_info(source) else self._room:
                    self._infos[source] = info = await self._engine.info(source)
                    heat.measured[source] = await scorer.measure_model(source, info, Meter(Observer(), "", 0))
            finally:
                meter.advance()

        await self._field.each(enter)

    async def _measure(self, heat: Heat) -> None:
        scorer, running = self._scorer(heat), [self._infos[source] for source in self._field.running]
        stage = "Ranking" if heat.settings is self._settings else f"On {len(heat.samples[0])}"
        meter = Meter(self._observer, stage, sum(map(scorer.work, running)))

        async def measure(source: ModelSource) -> None:
            heat.measured[source] = await scorer.measure_model(source, self._infos[source], meter)

        # The costliest go first, so that no core rests at the end while another finishes a long shard.
        self._field.running.sort(key=lambda source: -self._infos[source].gflops)
        await self._field.each(measure)

    def _drop_losers(self) -> None:
        """A model stays if any of its cuts does. One that the score does not apply to yet has not lost."""
        sort_by, found = self._settings.sort_by, self._candidates(self._counted[-1], set(self._field.running))
        estimates = {each: each.estimates[sort_by] for each in found if sort_by in each.estimates}
        losers = estimates.keys() - contenders(estimates, SCORES[sort_by].sign)
        staying = {each.source for each in found if each not in losers}
        self._dropped_any |= len(staying) < len(self._field.running)
        self._field.running = [source for source in self._field.running if source in staying]

    def _note_the_time(self, wanted: int) -> None:
        heat = self._counted[-1]
        advice = "run it again to go on from here" if self._engine.images_forwarded else "give a larger --budget"
        for source in [source for source in self._field.running if source not in heat.measured]:
            if source.name not in self._field.failed:
                self._field.exclude(source, f"the time ran out before it was scored; {advice}")
                self.unreached.append(source.name)
        if heat.measured:
            seen = len(heat.samples[0])
            images = f"{seen:,} of the sample's {wanted:,} images" if seen < wanted else "the whole sample"
            self.notes.append(f"The time ran out after {self._settings.sort_by} was scored on {images}; {advice}.")

    def _candidates(self, heat: Heat, sources: set[ModelSource]) -> list[Candidate]:
        return [
            candidate
            for source, info in self._infos.items()
            if source in sources
            for candidate in ordering.candidates(
                source, info, heat.measured[source], heat.samples, heat.settings, self._engine.speed(info)
            )
        ]

    def _scorer(self, heat: Heat) -> Scorer:
        return Scorer(self._engine, heat.settings, heat.samples, self._target_images, self._reference)

    @cached_property
    def _room(self) -> asyncio.Semaphore:
        return asyncio.Semaphore(max(1, self._engine.pool.layout.actors) + 1)
