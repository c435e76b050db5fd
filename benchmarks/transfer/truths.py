"""Fine-tune each model on each target by every recipe, and add each round's result to trials.csv.

Cases that are there are skipped. The work runs in this process, so start one with OMP_NUM_THREADS=1 for each core, on
different targets. With --resolution, only the recipe that was chosen at the pool's own resolution is trained.

python benchmarks/transfer/truths.py POOL [--target NAME]... [--model NAME]... [--seed N] [--resolution PX]
"""

import argparse
import tempfile
from collections.abc import Iterator
from typing import get_args

from recipe import EPOCHS, POOLS, TARGETS, append, lacking, read, target_path

import kiteray
from kiteray.execution.allocator import keep_freed_memory
from kiteray.settings import RecipeName
from kiteray.training.recipes import BATCH, REVISION


def fine_tune(pool: str, target: str, model: str, resolution: int, seed: int, recipes: list[str]) -> Iterator[dict]:
    """Yield a row for the head alone, and one for each round of each trial."""
    name, here = POOLS[pool].models[model], {"address": "in-process"}
    ranking = kiteray.rank(
        target_path(target), name, resolution=resolution, squash=False, scores="ta", probe_size=100, **here
    )
    [row] = ranking.ranking
    with tempfile.TemporaryDirectory() as folder:
        settings = {"seed": seed, "epochs": EPOCHS, "budget": "100h", "save": f"{folder}/winner.safetensors", **here}
        # `verify` tests only its choice, so each recipe runs alone first. The whole run then finds them all cached.
        head = kiteray.verify(ranking, method="linear", **settings)
        alone = [kiteray.verify(ranking, method="full", recipes=recipe, **settings) for recipe in recipes]
        [chosen] = kiteray.verify(ranking, recipes=recipes, **settings).results if recipes else head.results

    def record(recipe: str | None, rate: float | None, steps: int, images: int, validation, test) -> dict:
        accuracy = validation.validation_accuracy
        return {
            "recipe": recipe or "head",
            "learning_rate": rate,
            "steps": steps,
            "gflops": row.gflops * images,
            "validation_accuracy": None if accuracy is None else 100 * accuracy,
            "validation_loss": validation.validation_loss,
            "accuracy": test and 100 * test.test_accuracy.value,
            "chosen": bool(test) and recipe == chosen.recipe,
            "precision": row.precision,
        }

    yield record(None, None, 0, head.images["training"] + head.images["validation"], *head.results * 2)
    for verification in alone:
        [result] = verification.results
        for trial in verification.trials:
            for number, each in enumerate(trial.rounds, 1):
                # The cost so far, with a step counted as three forward passes of its batch.
                images = 3 * BATCH * each.steps + number * head.images["validation"]
                is_tested = each is trial.rounds[-1] and each.validation_accuracy is not None
                yield record(trial.recipe, trial.learning_rate, each.steps, images, each, result if is_tested else None)


def recipes_of(case: dict) -> list[str]:
    if case["resolution"] == (own := POOLS[case["pool"]].resolution):
        return list(get_args(RecipeName))
    trials = read("trials.csv").set_index(list(case)).sort_index().loc[tuple((case | {"resolution": own}).values())]
    return list(trials[trials.chosen & (trials.steps > 0)].recipe)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pool", choices=POOLS)
    parser.add_argument("--target", action="append", choices=TARGETS)
    parser.add_argument("--model", action="append")
    parser.add_argument("--seed", type=int, default=0, help="another seed measures the truth's own noise")
    parser.add_argument("--resolution", type=int)
    given = parser.parse_args()
    keep_freed_memory()
    pool = POOLS[given.pool]
    common = {"resolution": given.resolution or pool.resolution, "seed": given.seed, "revision": REVISION}
    cases = [
        {"pool": given.pool, "target": target, "model": model} | common
        for model in given.model or pool.models
        for target in given.target or pool.targets
        if model in pool.candidates(target)
    ]
    for case in lacking("trials.csv", cases):
        settings = {name: value for name, value in case.items() if name != "revision"}
        append("trials.csv", [case | row for row in fine_tune(**settings, recipes=recipes_of(case))])
        print(case, flush=True)
