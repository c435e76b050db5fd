"""Fine-tune each model on each target, and add its test accuracy to truths.csv. Rows that are there are skipped.

python benchmarks/transfer/truths.py POOL [--target NAME]... [--model NAME]... [--seed N]
"""

import argparse
import tempfile

from recipe import FINE_TUNING, LEARNING_RATES, POOLS, TARGETS, append, lacking, target_path

import kiteray


def fine_tune(pool: str, target: str, model: str, seed: int) -> dict:
    name, resolution = POOLS[pool].models[model], POOLS[pool].resolution
    ranking = kiteray.rank(target_path(target), name, resolution=resolution, scores="ta", probe_size=100)
    recipe = FINE_TUNING | ({"learning_rates": LEARNING_RATES[model]} if model in LEARNING_RATES else {})
    with tempfile.TemporaryDirectory() as folder:
        verification = kiteray.verify(ranking, seed=seed, save=f"{folder}/winner.safetensors", **recipe)
    [result] = verification.results
    return {
        "accuracy": 100 * result.test_accuracy.value,
        "head_accuracy": 100 * result.head_test_accuracy,
        "validation_accuracy": 100 * result.validation_accuracy,
        "learning_rate": result.learning_rate,
        "test_images": verification.images["test"],
        "precision": ranking.ranking[0].precision,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pool", choices=POOLS)
    parser.add_argument("--target", action="append", choices=TARGETS)
    parser.add_argument("--model", action="append")
    parser.add_argument("--seed", type=int, default=0, help="another seed measures the truth's own noise")
    given = parser.parse_args()
    cases = [
        {"pool": given.pool, "target": target, "model": model, "seed": given.seed}
        for target in given.target or TARGETS
        for model in POOLS[given.pool].candidates(target)
        if not given.model or model in given.model
    ]
    with kiteray.session():
        for case in lacking("truths.csv", cases):
            append("truths.csv", [row := case | fine_tune(**case)])
            print(row, flush=True)
