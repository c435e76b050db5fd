"""The scoring stages: the whole sample in one go or, for a race or a budget, longer and longer prefixes of it."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any

from kiteray.data.sampling import Sample
from kiteray.execution.engine import Engine
from kiteray.models.info import ModelFacts, ModelInfo
from kiteray.models.names import ModelSource
from kiteray.scores.race import contenders, stage_sizes
from kiteray.scores.table import SCORES
from kiteray.selection import ordering
from kiteray.selection.candidates import why_too_large
from kiteray.selection.opening import announce_downloads, open_model
from kiteray.selection.ordering import ScoredRow
from kiteray.selection.scorer import Measured, References, Scorer
from kiteray.selection.stages import Count, Stage, StageLoop
from kiteray.settings import RankSettings


class Scoring:
    """Scores models in stages. The scores of one stage are on the same images, and only those may be compared."""

    def __init__(
        self, engine: Engine, loop: StageLoop, settings: RankSettings, samples: Sequence[Sample], target_images: int
    ) -> None:
        self._engine, self._loop, self._settings = engine, loop, settings
        self._samples, self._target_images = samples, target_images
        self._infos: dict[ModelSource, ModelInfo] = {}
        self._references: References = {}
        self._stages: list[tuple[Scorer, Stage[ModelSource, Measured]]] = []
        self.notes: list[str] = []
        self.excluded: dict[str, str] = {}
        self.unreached: list[str] = []

    async def run(self, sources: Sequence[ModelSource], reference: ModelSource | None) -> None:
        """Score the models for as long as the deadline allows. `reference` is the model that rsa and dds need."""
        self._plan_stages()
        stages = [*self._preparations(), *(stage for _, stage in self._stages)]
        if not (await self._open_reference(reference) and await self._loop.run(stages, sources)):
            self._note_the_time(sources)
        elif self._settings.race and not self.notes and len(self.results()) < 2:
            self.notes.append("The race dropped no model: none clearly lost on part of the sample.")
        named = dict.fromkeys(source.name for source in (*sources, *self._references))
        self.notes += [self._engine.notes[name] for name in named if name in self._engine.notes]
        for loss in dict.fromkeys(loss for scorer, _ in self._stages[::-1] for loss in sorted(scorer.losses)):
            self._loop.observer.warn(loss)
            self.notes.append(loss)

    def results(self) -> list[list[ScoredRow]]:
        """List each model once, with the others of the last stage that it completed; the latest stage first."""
        placed, groups = {source for source in self._infos if source.name in self._loop.errors}, []
        for scorer, stage in reversed(self._counted()):
            groups.append(self._rows(scorer, stage.results, stage.results.keys() - placed))
            placed |= stage.results.keys()
        return list(filter(None, groups))

    def _counted(self) -> list[tuple[Scorer, Stage[ModelSource, Measured]]]:
        """List the completed stages, or else the first, since there is nothing else to go by."""
        return [(scorer, stage) for scorer, stage in self._stages if stage.is_complete] or self._stages[:1]

    async def _open_reference(self, reference: ModelSource | None) -> bool:
        stage = Stage[ModelSource, ModelInfo](None, lambda each, _: open_model(self._engine, each, self._loop.observer))
        in_time = await self._loop.run([stage], [reference] if reference else [])
        self._references.update(stage.results)
        if reference and reference.name in self._loop.errors:
            self._references[reference] = self._loop.errors[reference.name]
        return in_time

    def _preparations(self) -> list[Stage[ModelSource, Any]]:
        engine, settings = self._engine, self._settings

        def within_limits(facts: dict[ModelSource, ModelFacts]) -> list[ModelSource]:
            for source, own in facts.items():
                if reason := why_too_large(own, settings.max_params, settings.max_gflops):
                    self.excluded[source.name] = reason
            return [source for source in facts if source.name not in self.excluded]

        def announced(sizes: dict[ModelSource, int | None]) -> list[ModelSource]:
            announce_downloads(
                {each.name: size for each, size in sizes.items() if size is not None}, self._loop.observer
            )
            return list(sizes)

        stages: list[Stage[ModelSource, Any]] = []
        if settings.max_params or settings.max_gflops:
            stages.append(Stage(None, lambda source, _: engine.facts(source), survivors=within_limits))
        stages.append(Stage(None, lambda source, _: engine.download_bytes(source), survivors=announced))
        if not settings.is_staged:  # with every model's cost known, the time left can be told
            stages.append(Stage("Loading", lambda source, _: self._load(source)))
        return stages

    def _plan_stages(self) -> None:
        settings, samples = self._settings, self._samples
        sizes = stage_sizes(samples[0].labels) if settings.is_staged else []
        if settings.race and (
            reason := ordering.why_no_intervals(samples) or (not sizes and "the sample is too small")
        ):
            self.notes.append(f"There was no race: {reason}.")
        if settings.budget:  # the order is settled before the other scores' twins can use up the time
            sizes.append(len(samples[0]))
        order_only = settings.model_copy(update={"scores": (settings.sort_by,)})
        for size in sizes:
            self._add_stage(f"On {size}", [sample.prefix(size) for sample in samples], order_only)
        self._add_stage("Ranking", samples, settings)

    def _add_stage(self, name: str, samples: Sequence[Sample], settings: RankSettings) -> None:
        scorer = Scorer(self._engine, settings, samples, self._target_images, self._references)

        async def load_and_score(source: ModelSource, _: Count) -> Measured:
            # A few models at a time, so that a budget is not spent on loading alone.
            async with nullcontext() if self._engine.cached_info(source) else self._room:
                return await scorer.measure_model(source, await self._load(source), lambda *_: None)

        stage = Stage[ModelSource, Measured](
            name,
            lambda source, count: scorer.measure_model(source, self._infos[source], count),
            lambda source: scorer.work(self._infos[source]),
        )
        if settings.is_staged and not self._stages:
            stage = Stage("Loading", load_and_score)
        if settings.race and len(samples[0]) < len(self._samples[0]):
            stage.survivors = lambda measured: self._contenders(scorer, measured)
        self._stages.append((scorer, stage))

    async def _load(self, source: ModelSource) -> ModelInfo:
        self._infos[source] = await self._engine.info(source)
        return self._infos[source]

    def _contenders(self, scorer: Scorer, measured: dict[ModelSource, Measured]) -> list[ModelSource]:
        """Keep a model if any of its cuts may be best. One that the score does not apply to yet has not lost."""
        sort_by, rows = self._settings.sort_by, self._rows(scorer, measured, measured)
        estimates = {each: each.estimates[sort_by] for each in rows if sort_by in each.estimates}
        losers = estimates.keys() - contenders(estimates, SCORES[sort_by].sign)
        staying = {each.source for each in rows if each not in losers}
        return [source for source in measured if source in staying]

    def _note_the_time(self, sources: Sequence[ModelSource]) -> None:
        advice = "run it again to go on from here" if self._engine.images_forwarded else "give a larger --budget"
        settled = (
            {source.name for source in self._stages[0][1].results} | self._loop.errors.keys() | self.excluded.keys()
        )
        self.unreached = [source.name for source in sources if source.name not in settled]
        self.excluded |= dict.fromkeys(self.unreached, f"the time ran out before it was scored; {advice}")
        scorer, stage = self._counted()[-1]
        if stage.results:
            seen, wanted = len(scorer.samples[0]), len(self._samples[0])
            images = f"{seen:,} of the sample's {wanted:,} images" if seen < wanted else "the whole sample"
            self.notes.append(f"The time ran out after {self._settings.sort_by} was scored on {images}; {advice}.")

    def _rows(
        self, scorer: Scorer, measured: dict[ModelSource, Measured], sources: Collection[ModelSource]
    ) -> list[ScoredRow]:
        return [
            row
            for source, info in self._infos.items()
            if source in sources
            for row in ordering.scored_rows(
                source, info, measured[source], scorer.samples, scorer.settings, self._engine.speed(info)
            )
        ]

    @cached_property
    def _room(self) -> asyncio.Semaphore:
        return asyncio.Semaphore(max(1, self._engine.executor.layout.actors) + 1)
