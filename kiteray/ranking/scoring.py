"""The scoring stages: the whole sample in one go or, for a race or a budget, longer and longer prefixes of it."""

import math
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any

from kiteray.data.sampling import Sample
from kiteray.errors import abbreviate
from kiteray.execution.downloads import announce_downloads, open_model
from kiteray.execution.engine import Engine
from kiteray.execution.room import Room
from kiteray.execution.stages import CountDone, Stage, StageLoop
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.info import ModelInfo
from kiteray.ranking import ordering
from kiteray.ranking.model_limits import ModelLimits
from kiteray.ranking.ordering import ScoredRow
from kiteray.ranking.picks import Picker
from kiteray.ranking.priors import model_priors
from kiteray.ranking.scorer import Measured, References, Scorer
from kiteray.results.target import TargetSummary
from kiteray.scores.race import contenders, stage_sizes
from kiteray.scores.table import SCORES
from kiteray.settings import CATALOGUE, RankSettings

MOST_LOADED_FIRST = 16
KEPT_FOR_TRAINING = (0.2, 0.45, 0.6)  # of the budget, while no model, some models and all models have a first score
# Of the budget: all that scoring may take while the first place is open, and a further stage once it is not.
DECIDING_SHARE, REFINING_SHARE = 0.045, 0.01


class Scoring:
    """Scores models in stages. The scores of one stage are on the same images, and only those may be compared."""

    def __init__(
        self,
        engine: Engine,
        loop: StageLoop,
        settings: RankSettings,
        samples: Sequence[Sample],
        target: TargetSummary,
        before_training: bool = False,
    ) -> None:
        """Scoring `before_training` leaves most of the budget for that, and does not count downloads."""
        self._engine, self._loop, self._settings = engine, loop, settings
        self._samples, self._target, self._before_training = samples, target, before_training
        self._infos: dict[ModelSource, ModelInfo] = {}
        self._references: References = {}
        self._stages: list[tuple[Scorer, Stage[ModelSource, Measured]]] = []
        self.limits = ModelLimits(engine, settings, loop.observer, target)
        self._picker: Picker | None = None
        self._priors: dict[ModelSource, float] = {}
        self._wanted: dict[str, int] = {}
        """The bytes of each model's download, by its name."""
        self.sources: list[ModelSource] = []
        """The models that were named, and those that were picked from the catalogue."""
        self.notes: list[str] = []
        self.unreached: dict[str, str] = {}
        """The models that the time did not reach, each with what to do about it."""

    async def run(self, sources: Sequence[ModelSource], reference: ModelSource | None) -> None:
        """Score the models for as long as the deadline allows. `reference` is the model that rsa and dds need."""
        self.sources = list(sources)
        # With every model described first, the time left can be told. With many, the first scores would come late.
        self._is_lazy = self._settings.is_staged or CATALOGUE in self._settings.zoo or len(sources) > MOST_LOADED_FIRST
        self._plan_stages()

        async def all_stages() -> None:
            if CATALOGUE in self._settings.zoo:
                await self._pick()
            # The limits come first, since latency is timed while the workers rest.
            within = await self._loop.through(self.limits.stages(), self.sources)
            if reference:
                await self._open_reference(reference)
            left = await self._loop.through(self._preparations(), within)
            for number, (scorer, stage) in enumerate(self._stages):
                if number and not self._is_worth_its_time(number, left):
                    break
                if left:
                    await scorer.describe_shared_twin()
                candidates, left = left, await self._loop.through([stage], left)
                while not number and (more := await self._replace_failed_picks()):
                    candidates = [*(each for each in candidates if each in stage.results), *more]
                    left = await self._loop.through([stage], candidates)

        if not await self._loop.deadline.allows(all_stages(), self._reserve):
            self._note_the_time(self.sources)
        elif self._settings.race and not self._before_training and not self.notes and len(self.results()) < 2:
            self.notes.append("The race dropped no model: none clearly lost on part of the sample.")
        self.notes += [*self.limits.notes, *([f"From the catalogue came {self._picker}."] if self._picker else [])]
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

    @property
    def unavailable(self) -> dict[str, str]:
        """The picks from the catalogue that gave their places to others, each with the reason."""
        return self._picker.unavailable if self._picker else {}

    def earlier_score(self, scored: ScoredRow, images: int, name: str) -> float | None:
        """Give one of a row's scores on the prefix of so many images."""
        stages = ((scorer, stage) for scorer, stage in self._stages if len(scorer.samples[0]) == images)
        rows = (
            each.row
            for scorer, stage in stages
            for each in self._rows(scorer, stage.results, stage.results.keys() & {scored.source})
            if each.output == scored.output and name in each.row.scores
        )
        return next((row.scores[name].value for row in rows), None)

    async def _pick(self) -> None:
        images, named = sum(map(len, self._samples)), {source.name for source in self.sources}
        seconds = self._loop.deadline.remaining
        self._picker = Picker(self._engine, self._settings, images, seconds, named, self.limits.head_parameters)
        with self._loop.deadline.paused() if self._before_training else nullcontext():
            self.sources += await self._picker.pick()
        self._loop.observer.plan(
            "Catalogue", f"{self._picker}: {abbreviate(each.name for each in self._picker.picked)}"
        )
        if unavailable := self._picker.unavailable:
            self._loop.observer.plan("", f"{len(unavailable):,} others cannot be had, and gave up their places.")

    async def _replace_failed_picks(self) -> Sequence[ModelSource]:
        picker, errors = self._picker, self._loop.errors
        if not picker or not (failed := [source for source in picker.picked if source.name in errors]):
            return []
        for source in failed:
            picker.give_up(source, errors.pop(source.name))
            self.sources.remove(source)
            self._infos.pop(source, None)
        self.sources += (more := await picker.pick())
        return await self._loop.through([*self.limits.stages(), *self._preparations()], more) if more else []

    def _is_worth_its_time(self, number: int, sources: Sequence[ModelSource]) -> bool:
        """Before training, a race goes on only while that is cheap, unless the user has chosen its sample or twins."""
        settings, engine = self._settings, self._engine
        if not self._before_training or not settings.race or settings.probe_size or settings.runs_twins:
            return True
        done, wanted = (sum(map(len, scorer.samples)) for scorer, _ in self._stages[number - 1 : number + 1])
        an_image = sum(1 / (engine.speed(self._infos[source]) or math.inf) for source in sources)
        seconds = an_image / max(1, engine.executor.layout.actors) * (wanted - done * (len(sources) == 1))
        return seconds <= (DECIDING_SHARE if len(sources) > 1 else REFINING_SHARE) * (settings.budget or 0)

    def _counted(self) -> list[tuple[Scorer, Stage[ModelSource, Measured]]]:
        """List the completed stages, or else the first, since there is nothing else to go by."""
        return [(scorer, stage) for scorer, stage in self._stages if stage.is_complete] or self._stages[:1]

    def _reserve(self) -> float:
        if not self._before_training:
            return 0
        first = self._stages[0][1]
        share = KEPT_FOR_TRAINING[bool(first.results) + first.is_complete]
        return share * (self._settings.budget or 0)

    async def _open_reference(self, reference: ModelSource) -> None:
        stage = Stage[ModelSource, ModelInfo](None, lambda each, _: open_model(self._engine, each, self._loop.observer))
        self._references.update(await self._loop.complete(stage, [reference]))
        if reference.name in self._loop.errors:
            self._references[reference] = self._loop.errors[reference.name]

    def _preparations(self) -> list[Stage[ModelSource, Any]]:
        def announced(sizes: dict[ModelSource, int | None]) -> list[ModelSource]:
            self._wanted |= (wanted := {each.name: size for each, size in sizes.items() if size is not None})
            announce_downloads(wanted, self._loop.observer)
            return list(sizes)

        stages = [Stage[ModelSource, Any](None, lambda each, _: self._engine.download_bytes(each), survivors=announced)]
        return stages if self._is_lazy else [*stages, Stage("Loading", lambda source, _: self._load(source))]

    def _plan_stages(self) -> None:
        settings, samples = self._settings, self._samples
        sizes = stage_sizes(samples[0].labels) if settings.is_staged else []
        if (
            settings.race
            and not self._before_training
            and (reason := ordering.why_no_intervals(samples) or (not sizes and "the sample is too small"))
        ):
            self.notes.append(f"There was no race: {reason}.")
        # A selection may stop at any stage, and the scores that need no twins cost little.
        all_at_once = self._before_training and not settings.runs_twins
        if (
            settings.budget and not all_at_once
        ):  # the order is settled before the other scores' twins can use up the time
            sizes.append(len(samples[0]))
        order_only = settings.model_copy(update={"scores": (settings.sort_by,)})
        for size in sizes:
            self._add_stage(
                f"On {size}", [sample.prefix(size) for sample in samples], settings if all_at_once else order_only
            )
        self._add_stage("Ranking", samples, settings)

    def _add_stage(self, name: str, samples: Sequence[Sample], settings: RankSettings) -> None:
        scorer = Scorer(self._engine, settings, samples, self._target.images, self._references, self._target.classes)

        async def load_and_score(source: ModelSource, _: CountDone) -> Measured:
            # A few models at a time, so that a budget is not spent on loading alone.
            async with nullcontext() if self._engine.cached_info(source) else self._room:
                return await scorer.measure_model(source, await self._load(source), lambda *_: None)

        stage = Stage[ModelSource, Measured](
            name,
            lambda source, count: scorer.measure_model(source, self._infos[source], count),
            lambda source: scorer.work(self._infos[source]),
        )
        if self._is_lazy and not self._stages:
            stage = Stage("Loading" if settings.is_staged else name, load_and_score)
        if settings.race and len(samples[0]) < len(self._samples[0]):
            stage.survivors = lambda measured: self._contenders(scorer, measured)
        self._stages.append((scorer, stage))

    async def _load(self, source: ModelSource) -> ModelInfo:
        is_free = self._before_training and source.name in self._wanted  # a selection's budget leaves out downloads
        with self._loop.deadline.paused() if is_free else nullcontext():
            self._infos[source] = await self._engine.info(source)
        self._priors = {}
        return self._infos[source]

    def _contenders(self, scorer: Scorer, measured: dict[ModelSource, Measured]) -> list[ModelSource]:
        """Keep a model if any of its cuts may be best. One that the score does not apply to yet has not lost."""
        sort_by, rows = self._settings.sort_by, self._rows(scorer, measured, measured)
        estimates = {each: each.estimates[sort_by] for each in rows if sort_by in each.estimates}
        losers = estimates.keys() - contenders(estimates, SCORES[sort_by].sign)
        staying = {each.source for each in rows if each not in losers}
        return [source for source in measured if source in staying]

    def _note_the_time(self, sources: Sequence[ModelSource]) -> None:
        can_go_on = self._engine.images_forwarded and not self._before_training
        advice = "run it again to go on from here" if can_go_on else "give a larger --budget"
        settled = {source.name for source in self._stages[0][1].results} | {*self._loop.errors, *self.limits.reasons}
        reason = f"the time ran out before it was scored; {advice}"
        self.unreached = {source.name: reason for source in sources if source.name not in settled}
        scorer, stage = self._counted()[-1]
        if stage.results:
            seen, wanted = len(scorer.samples[0]), len(self._samples[0])
            images = f"{seen:,} of the sample's {wanted:,} images" if seen < wanted else "the whole sample"
            time = "The time for scoring" if self._before_training else "The time"
            if self._before_training and seen == wanted:
                advice = "the other scores are left out, which does not change the choice"
            self.notes.append(f"{time} ran out after {self._settings.sort_by} was scored on {images}; {advice}.")

    def _rows(
        self, scorer: Scorer, measured: dict[ModelSource, Measured], sources: Collection[ModelSource]
    ) -> list[ScoredRow]:
        self._priors = self._priors or model_priors(self._infos, self._settings.source_images)
        return [
            row
            for source, info in self._infos.items()
            if source in sources
            for row in ordering.scored_rows(
                source,
                info,
                measured[source],
                scorer.samples,
                scorer.settings,
                self._engine.speed(info),
                self._priors[source],
                scorer.twin_size(info),
            )
        ]

    @cached_property
    def _room(self) -> Room:
        return Room(self._engine.executor)
