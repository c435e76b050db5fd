"""Train each model's head and its recipes on each target, and add each round's result to trials.csv.

Trials that are there are skipped. The work runs in this process, so start one with OMP_NUM_THREADS=1 for each core.
"""

import time

from cases import MODELS, STEPS, TARGETS, TRIALS, append, lacking, open_holdout, parser_of, target_path
from kiteray.search.budget import ROUNDS
from kiteray.search.map_trials import open_runner
from kiteray.search.trials import Candidate, Trial, TrialRunner

import kiteray
from kiteray.execution.allocator import keep_freed_memory
from kiteray.execution.engine import Engine
from kiteray.execution.session import IN_PROCESS, run_in_session
from kiteray.models.names import parse_name
from kiteray.progress import Observer
from kiteray.tasks.base import DIVERGED, Metrics
from kiteray.training.recipes import Schedule, recipes_for


async def row_of(runner: TrialRunner, trial: Trial, metrics: Metrics, seconds: float) -> dict:
    """Describe a trial after a round. Unlike `verify`, test every trial that reaches its end."""
    task, test, info = runner.holdout.task, runner.holdout.test, runner.infos[trial.candidate]
    is_sound = metrics != DIVERGED
    is_tested = is_sound and (not trial.schedule or trial.steps == trial.schedule.steps)
    return {
        "learning_rate": trial.schedule and trial.schedule.recipe.learning_rate,
        "steps": trial.steps,
        "validation": 100 * metrics.value if is_sound else None,
        "validation_loss": -metrics.log_likelihood if is_sound else None,
        "test": 100 * task.measure(await runner.test(trial), test.labels) if is_tested else None,
        "seconds": seconds,
        "gflops": info.gflops,
        "has_batch_norm": info.has_batch_norm,
        "precision": info.precision,
    }


async def train_all(runner: TrialRunner, candidate: Candidate, case: dict, steps: int, names: list[str]) -> None:
    await runner.load(candidate, None)
    started, head = time.monotonic(), await runner.fit_head(candidate, lambda *_: None)
    for own in lacking(TRIALS, [case | {"recipe": "head"}]):
        append(TRIALS, [own | await row_of(runner, Trial(candidate), head, time.monotonic() - started)])
    recipes = {recipe.name: recipe for recipe in recipes_for(await runner.profile(candidate, None), names)}
    for own in lacking(TRIALS, [case | {"recipe": name} for name in recipes]):
        trial, rows = Trial(candidate, Schedule(recipes[own["recipe"]], steps, case["seed"])), []
        for number in range(1, ROUNDS + 1):
            earlier, trial = trial, trial.then(steps * number // ROUNDS)
            record = runner.cached(trial) or await runner.train(trial)
            rows.append(own | await row_of(runner, trial, metrics := Metrics(*record["validation"]), record["seconds"]))
            runner.discard(earlier)
            if metrics == DIVERGED:
                break
        runner.discard(trial)
        append(TRIALS, rows)
        print(rows[-1], flush=True)


def fine_tune(case: dict, steps: int, recipes: list[str]) -> None:
    name, (holdout, settings) = MODELS[case["model"]], open_holdout(case["target"], case["resolution"])
    quick = {"resolution": case["resolution"], "scores": "ta", "probe_size": 16, "address": IN_PROCESS}
    candidate = Candidate(*kiteray.rank(target_path(case["target"]), name, **quick).ranking, parse_name(name))
    run_in_session(
        lambda session: train_all(
            open_runner(Engine(session, settings, Observer()), holdout), candidate, case, steps, recipes
        )
    )


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the batches; another measures the truth's own noise")
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--recipe", action="append", default=[], help="by default, all that suit a model")
    given = parser.parse_args()
    keep_freed_memory()
    for model in given.model or MODELS:
        for target in given.target or TARGETS:
            fine_tune(
                {"target": target, "model": model, "resolution": given.resolution, "seed": given.seed},
                given.steps,
                given.recipe,
            )
