"""Add to probes.csv what `rank` and `select` know of each model of trials.csv before they train it.

That is `probe` on the last features and on several depths joined, and how far the model got in a race. A race
depends on all of its models, so delete the file when one joins them.

python benchmarks/transfer/probes.py [--target NAME]...
"""

import argparse

import numpy as np
from accuracies import MODELS
from extraction import Extraction
from race import run_race
from recipe import POOLS, SEEDS, TARGETS, append, lacking, target_path
from threadpoolctl import threadpool_limits

import kiteray
from kiteray.data.sampling import Sample, draw_samples
from kiteray.execution.ray.allocator import keep_freed_memory
from kiteray.models.info import FEATURES
from kiteray.pipeline.opening import open_target
from kiteray.scores.inputs import Options, ScoreInput
from kiteray.scores.table import SCORES
from kiteray.settings import RankSettings

POOL = POOLS["families"]
CANDIDATES = {short: POOL.models[short] for short in MODELS["families"]}


def probes(extraction: Extraction, model: str, sample: Sample) -> dict[str, float]:
    extents = extraction.info(model).extents
    outputs = extraction.outputs(model, sample.files, list(extents))
    cuts = sorted(extents.keys() - {FEATURES}, key=lambda name: -extents[name].layers)

    def probe(depths: int) -> float:
        joined = np.hstack([outputs[name] for name in [FEATURES, *cuts][:depths]])
        return SCORES["probe"](ScoreInput(joined, sample.labels, Options(seed=sample.seed), in_sample_order=True))

    return {"probe": probe(1), "two_depths": probe(2), "four_depths": probe(4)}


def rows_of(extraction: Extraction, sample: Sample) -> list[dict]:
    values = {model: probes(extraction, model, sample) for model in CANDIDATES.values()}
    raced = run_race([(extraction, model) for model in CANDIDATES.values()], sample)
    rows = []
    for short, model in CANDIDATES.items():
        info, (images, value) = extraction.info(model), raced[extraction, model]
        traits = {"gflops": info.gflops, "has_batch_norm": info.has_batch_norm, "sample": len(sample)}
        race = {"raced_images": images, "raced_probe": value}
        rows.append({"model": short, "seed": sample.seed} | traits | values[model] | race)
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", action="append", choices=TARGETS)
    cases = [{"target": target} for target in parser.parse_args().target or TARGETS]
    keep_freed_memory()
    with kiteray.session() as session, threadpool_limits(1):
        extraction = Extraction(session, POOL.resolution)
        for case in lacking("probes.csv", cases):
            samples = draw_samples(open_target(target_path(case["target"]), RankSettings()), None, SEEDS)
            append("probes.csv", [case | row for sample in samples for row in rows_of(extraction, sample)])
            print(case, flush=True)
