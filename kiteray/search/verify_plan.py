"""The plan of `verify`: every candidate tries every recipe, for as many steps as the budget allows them all."""

from collections.abc import Sequence

from kiteray.errors import abbreviate
from kiteray.keys import key_of
from kiteray.search.budget import Plan, Workload, plan_steps
from kiteray.search.finetuning import FineTuning
from kiteray.execution.stages import Stage
from kiteray.search.trials import Candidate, Trial
from kiteray.training.recipes import Profile, recipes_for

TRAINING_OPTIONS = {"recipes", "learning_rates", "budget"}


async def train_to_plan(tuning: FineTuning, candidates: Sequence[Candidate]) -> list[Trial]:
    """Return the trial that each candidate ends with, the winner first. The first candidate is never dropped."""
    trials, reserve = await _plan(tuning, candidates) if tuning.settings.method != "linear" else ([], 0)
    await tuning.fit_heads(candidates)
    if trials := tuning.not_failed(trials):
        await tuning.train(trials, reserve, protected=trials[0].candidate)
    return tuning.standings


async def _plan(tuning: FineTuning, candidates: Sequence[Candidate]) -> tuple[list[Trial], float]:
    """List the trials and the seconds to keep for the test, and say at once if the budget is short."""
    settings = tuning.settings
    profiles, plan = await _fit_to_budget(tuning, candidates, tuning.steps_wanted())
    if plan.warning:
        tuning.warn(plan.warning)
    if not plan.steps:
        return [], 0
    trials = [
        tuning.trial(candidate, recipe, plan.steps)
        for candidate, profile in profiles.items()
        for recipe in recipes_for(profile, settings.recipes, settings.learning_rates)
    ]
    if unsuited := [each.name for each in profiles if not any(trial.candidate is each for trial in trials)]:
        tuning.warn(f"Only a head is trained for {abbreviate(unsuited)}: no --recipe that was given suits it.")
    epochs = tuning.runner.holdout.epochs(plan.steps)
    tuning.loop.observer.plan("Training", f"{len(trials)} trial{'s' * (len(trials) != 1)} of up to {epochs:.1f} epochs")
    return trials, plan.reserve


async def _fit_to_budget(
    tuning: FineTuning, candidates: Sequence[Candidate], wanted: int
) -> tuple[dict[Candidate, Profile], Plan]:
    runner, settings, engine = tuning.runner, tuning.settings, tuning.runner.engine
    layout, options = engine.executor.layout, settings.model_dump(include=TRAINING_OPTIONS)
    key = key_of("plan", [runner.key(Trial(each)) for each in candidates], wanted, options, engine.machine, str(layout))
    if cached := engine.cache.get(key):  # a resumed run must take the same steps
        return dict(zip(candidates, (Profile(*each) for each in cached[0]), strict=True)), Plan(*cached[1])
    timing = Stage[Candidate, Profile]("Timing", runner.profile)
    if not await tuning.loop.run([timing], candidates):
        return {}, Plan(
            0, 0, "Only heads are trained: the time ran out before a step was timed; give a larger --budget."
        )
    workloads = [
        Workload(
            profile,
            [recipe.kind for recipe in recipes_for(profile, settings.recipes, settings.learning_rates)],
            runner.count_uncached(candidate),
        )
        for candidate, profile in timing.results.items()
    ]
    if not workloads:
        return {}, Plan(0, 0, None)
    images, deadline = list(map(len, runner.holdout.parts)), tuning.loop.deadline
    plan = plan_steps(workloads, wanted, images, max(1, layout.actors), deadline.remaining, deadline.elapsed)
    if plan.steps and len(workloads) == len(candidates):
        engine.cache.put(key, [list(timing.results.values()), plan])
    return timing.results, plan
