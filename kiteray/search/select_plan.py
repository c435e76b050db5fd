"""The plan of `select` after scoring: which heads, on how many images, and then which trials fit in the time left."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kiteray.data.holdout import Holdout
from kiteray.errors import InputError, ModelError, abbreviate
from kiteray.execution.engine import Engine
from kiteray.keys import key_of
from kiteray.models.info import ModelInfo, Network
from kiteray.results.target import TargetSummary
from kiteray.search.allocation import (
    FEWEST_STEPS,
    Allowance,
    Circumstances,
    Contender,
    allocate,
    by_priority,
    call_seconds,
    recipes_by_priority,
    seconds_needed,
)
from kiteray.search.budget import SAFETY
from kiteray.pipeline.data_checks import audit_in_a_line, without_easy_images
from kiteray.search.finetuning import FineTuning
from kiteray.search.map_trials import open_runner
from kiteray.execution.stages import Stage, StageLoop
from kiteray.search.trials import Candidate
from kiteray.settings import SelectSettings
from kiteray.text import duration
from kiteray.training.recipes import Profile, recipes_for

HEADS_SHARE, MOST_HEADS_SHARE = 0.35, 0.8  # of the time left: before fine-tuning, and if there is none
LEAST_HEAD_IMAGES, LEAST_HELD_OUT_IMAGES = 128, 64
CLOSING_SECONDS = 2  # for the result's intervals, and for stopping the workers
# Rough figures for one core, for what has not been timed.
GFLOPS_A_SECOND, PARAMETERS_LOADED_A_SECOND = 25, 2e7


def decoding_seconds(target: TargetSummary) -> float:
    """Estimate the time to decode one of a target's images."""
    width, height = target.sizes.median if target.sizes else (0, 0)
    return 5e-4 + 5e-9 * width * height


class SelectPlan:
    """Fits heads and trials to what remains of a budget. Its decisions are cached, so a killed run resumes them."""

    def __init__(
        self,
        engine: Engine,
        loop: StageLoop,
        settings: SelectSettings,
        holdout: Holdout,
        shortlist: dict[Candidate, ModelInfo],
        cheap_cnn: Candidate | None,
    ) -> None:
        self._engine, self._loop, self._settings, self._holdout = engine, loop, settings, holdout
        self._infos, self._cheap_cnn = shortlist, cheap_cnn
        self._estimates = open_runner(engine, holdout, infos=shortlist)
        self._actors = max(1, engine.executor.layout.actors)
        self._decoding = decoding_seconds(holdout.summary) if holdout.summary else 0
        tables = [engine.table_key(Network(info), each.output) for each, info in shortlist.items()]
        chosen = settings.model_dump(mode="json"), "epochs" in settings.model_fields_set
        self._key = key_of("select", tables, [part.key for part in holdout.parts], chosen, engine.machine, self._actors)

    async def train(self) -> FineTuning:
        """Fit the heads, and fine-tune as many of the candidates as the time allows."""
        tuning, candidates = await self._plan_heads()
        loop = self._loop
        while candidates and not tuning.standings:  # the cheapest goes alone, so that there is soon an answer
            await tuning.fit_heads([candidates.pop(0)])
        await loop.deadline.allows(tuning.fit_heads(candidates), self._saving_seconds(*candidates))
        tuning.announce_leader("before fine-tuning")
        for leader in tuning.standings[:1]:
            await loop.deadline.allows(self._note_audit(tuning, leader.candidate), self._saving_seconds(*self._infos))
        trained = {trial.candidate for trial in tuning.standings}
        if lacking := [each.name for each in tuning.not_failed(self._infos) if each not in trained]:
            tuning.warn(f"There was no time for a head for {abbreviate(lacking)}; give a larger --budget.")
        if trained and self._settings.method != "linear":
            await self._fine_tune(tuning)
        return tuning

    async def _note_audit(self, tuning: FineTuning, candidate: Candidate) -> None:
        with suppress(ModelError):  # the selection stands without it
            tuning.notes.append(await audit_in_a_line(tuning.runner, candidate))

    async def _plan_heads(self) -> tuple[FineTuning, list[Candidate]]:
        """Choose the images for the heads, and list the candidates that get one, the cheapest first."""
        head_images, validation, test, names = self._decided("heads", self._fit_heads_to_time)
        whole = self._holdout
        is_partial = head_images < len(whole.training)
        holdout = replace(whole, validation=whole.validation.prefix(validation), test=whole.test.prefix(test))
        by_name = {each.name: each for each in self._infos}
        candidates = [by_name[name] for name in names]
        runner = open_runner(self._engine, holdout, head_images, self._infos)
        holdout = await without_easy_images(runner, candidates, self._loop, self._settings.seed)
        runner = open_runner(self._engine, holdout, head_images if is_partial else None, self._infos)
        tuning = FineTuning(runner, self._loop, self._settings)
        if [head_images, validation, test] != list(map(len, whole.parts)):
            tuning.notes.append(
                f"To keep to the budget, heads were fitted to {head_images:,} of {len(whole.training):,} images, and "
                f"{validation + test:,} of {len(whole.validation) + len(whole.test):,} held-out images were used."
            )
        return tuning, candidates

    def _fit_heads_to_time(self) -> list[Any]:
        """Halve the images until the heads leave time for fine-tuning, and then leave out those that cannot fit."""
        holdout, remaining = self._holdout, self._loop.deadline.remaining
        share = MOST_HEADS_SHARE if self._settings.method == "linear" else HEADS_SHARE
        least = max(LEAST_HEAD_IMAGES, len(holdout.encoding.names)), LEAST_HELD_OUT_IMAGES, LEAST_HELD_OUT_IMAGES
        for halvings in range(20):
            sizes = [
                min(len(part), max(floor, len(part) >> halvings))
                for part, floor in zip(holdout.parts, least, strict=True)
            ]
            seconds = {each: self._head_seconds(each, sizes) for each in self._infos}
            if sum(seconds.values()) <= share * remaining:
                break
        chosen: list[Candidate] = []
        for each in seconds:
            if sum(seconds[own] for own in (*chosen, each)) + self._saving_seconds(*chosen, each) <= remaining:
                chosen.append(each)
        if not chosen:
            needed = self._settings.budget + 2 * min(seconds[each] + self._saving_seconds(each) for each in seconds)
            problem = f"not even a head fits in what scoring has left of {duration(self._settings.budget)}"
            advice = f"give --budget {round(needed / 60 + 0.5)}m or more, a lower --resolution or smaller models"
            raise InputError(f"{problem}; {advice}", "budget")
        return [*sizes, [each.name for each in sorted(chosen, key=seconds.__getitem__)]]

    async def _fine_tune(self, tuning: FineTuning) -> None:
        loop, runner, holdout = self._loop, tuning.runner, tuning.runner.holdout
        candidates = by_priority([trial.candidate for trial in tuning.standings], self._cheap_cnn)
        wanted = tuning.steps_wanted()
        given = Circumstances(len(holdout.validation), len(holdout.test), self._actors)
        key = key_of(self._key, "trials", [each.name for each in candidates])
        if (plan := self._engine.cache.get(key)) is None:
            plan = await self._fit_trials_to_time(tuning, candidates, wanted, given)
            self._engine.cache.put(key, plan)
        contenders = {
            each: self._contender(each, Profile(*plan[each.name][0])) for each in candidates if each.name in plan
        }
        allowances = {each: Allowance(*plan[each.name][1]) for each in contenders}
        trials = [
            tuning.trial(each, recipe, allowances[each].steps)
            for each, contender in contenders.items()
            for recipe in contender.recipes[: allowances[each].recipes]
        ]
        if untrained := [
            each.name for each in tuning.not_failed(candidates) if not allowances.get(each, Allowance()).steps
        ]:
            reason = "no --recipe that was given suits it, or " * bool(self._settings.recipes)
            tuning.warn(f"Only a head is trained for {abbreviate(untrained)}: {reason}the --budget is too short.")
        if not trials:
            return
        longest = max(each.steps for each in allowances.values())
        if any(allowances[each] < (len(contender.recipes), wanted) for each, contender in contenders.items()):
            tuning.notes.append("The budget did not allow every recipe for every epoch; a larger one may do better.")
        expected = seconds_needed(list(contenders.values()), list(allowances.values()), given)
        count, epochs = f"{len(trials)} trial{'s' * (len(trials) != 1)}", holdout.epochs(longest)
        loop.observer.plan("Training", f"{count} of up to {epochs:.1f} epochs, in {duration(expected)} at most")
        profiles = (contenders[trial.candidate].profile for trial in trials)
        reserve = max(call_seconds(profile, 0, given.test_images) for profile in profiles)
        await tuning.train(trials, reserve + self._saving_seconds(*runner.infos))

    async def _fit_trials_to_time(
        self, tuning: FineTuning, candidates: Sequence[Candidate], wanted: int, given: Circumstances
    ) -> dict[str, Any]:
        """Time a step of the candidates that may fit, and give each by name its profile and its allowance."""
        deadline, holdout, saving = self._loop.deadline, tuning.runner.holdout, self._saving_seconds(*candidates)
        images = 3 * holdout.task.batch * min(wanted, FEWEST_STEPS) + given.test_images + 3 * given.validation_images
        hopeful = [each for each in candidates if images * self._image_seconds(each) < deadline.remaining - saving]
        timing = Stage[Candidate, Profile]("Timing", tuning.runner.profile)
        await self._loop.run([timing], hopeful, max(saving, deadline.remaining / 2))
        timed = {each: self._contender(each, timing.results[each]) for each in hopeful if each in timing.results}
        geometries = {self._infos[each].preprocessing.geometry for each in timed}
        decoding = len(geometries) * sum(map(len, holdout.parts)) * self._decoding / self._actors
        allowances = allocate(list(timed.values()), wanted, given, deadline.remaining - decoding - saving)
        return {each.name: [timed[each].profile, own] for each, own in zip(timed, allowances, strict=True)}

    def _contender(self, candidate: Candidate, profile: Profile) -> Contender:
        recipes = recipes_for(profile, self._settings.recipes, self._settings.learning_rates)
        return Contender(profile, recipes_by_priority(recipes, candidate is self._cheap_cnn))

    def _decided(self, topic: str, decide: Callable[[], Any]) -> Any:
        key = key_of(self._key, topic)
        if (decision := self._engine.cache.get(key)) is None:
            self._engine.cache.put(key, decision := decide())
        return decision

    def _image_seconds(self, candidate: Candidate) -> float:
        info = self._infos[candidate]
        return 1 / speed if (speed := self._engine.speed(info)) else info.gflops / GFLOPS_A_SECOND

    def _loading_seconds(self, candidate: Candidate) -> float:
        return 0.25 + candidate.row.parameters / PARAMETERS_LOADED_A_SECOND

    def _saving_seconds(self, *candidates: Candidate) -> float:
        return CLOSING_SECONDS + max(map(self._loading_seconds, candidates), default=0)

    def _head_seconds(self, candidate: Candidate, sizes: Sequence[int]) -> float:
        images = [
            image for part, size in zip(self._holdout.parts, sizes, strict=True) for image in part.prefix(size).entries
        ]
        network = Network(self._infos[candidate])
        uncached = self._engine.count_uncached(candidate.source, network, candidate.output, images)
        features = uncached * (self._image_seconds(candidate) + self._decoding) / self._actors
        fit = self._estimates.fit_seconds(candidate, sizes[0])
        return SAFETY * (features + fit) + self._loading_seconds(candidate) * bool(uncached)
