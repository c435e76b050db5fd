"""Add to scores.csv the ways to make Kite compare across architectures: other kernels, and a relative RA.

python benchmarks/transfer/twins.py [--target NAME]...
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace

from extraction import Extraction
from recipe import KITE, PARENT, POOLS, TARGETS, append, lacking, target_path
from threadpoolctl import threadpool_limits

import kiteray
from kiteray.data.sampling import Sample, draw_samples
from kiteray.execution.ray.allocator import keep_freed_memory
from kiteray.keys import seed_of
from kiteray.models.info import Twin
from kiteray.pipeline.opening import open_target
from kiteray.scores.inputs import Options, ScoreInput
from kiteray.scores.table import SCORES
from kiteray.settings import RankSettings

POOL = POOLS["families"]


def variants(extraction: Extraction, model: str, sample: Sample) -> Iterator[tuple[str, dict[str, float]]]:
    inputs = ScoreInput(extraction.features(model, sample.files), sample.labels)
    shared = extraction.twins(PARENT, sample.files, sample.seed)
    for kernel in ("gaussian", "laplacian"):
        own = replace(inputs, random_features=shared, options=Options(kernel=kernel))
        yield f"shared twin, {kernel} kernel", {name: SCORES[name](own) for name in KITE}
    twins = (Twin("he-normal", seed_of("twin", sample.seed, index)) for index in range(2))
    first, second = (extraction.features(model, sample.files, twin=twin) for twin in twins)
    with_twins = sum(SCORES["ra"](replace(inputs, random_features=each)) for each in (first, second)) / 2
    relative = with_twins / SCORES["ra"](ScoreInput(first, sample.labels, random_features=second))
    yield "relative ra", {"kite": SCORES["ta"](inputs) / relative, "ta": SCORES["ta"](inputs), "ra": relative}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", action="append", choices=TARGETS)
    keep_freed_memory()
    with kiteray.session() as session, threadpool_limits(1):
        extraction = Extraction(session, POOL.resolution)
        for target in parser.parse_args().target or TARGETS:
            [sample] = draw_samples(open_target(target_path(target), RankSettings()), None, [0])
            cases = [{"pool": "families", "target": target, "model": model, "seed": 0} for model in POOL.models]
            for case in lacking("scores.csv", [case | {"variant": "relative ra"} for case in cases]):
                found = variants(extraction, POOL.models[case["model"]], sample)
                append("scores.csv", [case | {"variant": variant} | values for variant, values in found])
                print(case, flush=True)
