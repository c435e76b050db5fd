"""Add every score and every ablation to scores.csv, and what the scores cost to costs.csv.

python benchmarks/transfer/scores.py POOL [--target NAME]... [--paper]
"""

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from extraction import TWINS, Extraction
from recipe import KITE, PAPER_VARIANTS, PARENT, POOLS, SEEDS, TARGETS, append, lacking, target_path
from threadpoolctl import threadpool_limits

import kiteray
from kiteray.data.sampling import draw_samples
from kiteray.models.info import FEATURES, PROBABILITIES, Network, Twin
from kiteray.scores.inputs import Options, Provenance, ScoreInput
from kiteray.scores.table import IMAGE_SCORES
from kiteray.selection.opening import open_target
from kiteray.settings import RankSettings

BY_SIZE = (*KITE, "ks", "probe", "probe-accuracy")


def ablations(
    pool: str, name: str, inputs: ScoreInput, files: dict[str, bytes]
) -> Iterator[tuple[str, ScoreInput, tuple]]:
    seed = inputs.options.seed
    for size in (100, 200, 300, 400):
        yield f"probe of {size}", inputs.take(np.arange(size)), BY_SIZE
    for kernel in ("gaussian", "laplacian"):
        yield f"{kernel} kernel", replace(inputs, options=Options(kernel=kernel)), KITE
    for dims in (8, 128, None):
        yield f"{dims or 'all'} dimensions", replace(inputs, options=Options(dims=dims)), KITE
    twins = {"gaussian-noise": np.random.default_rng(seed).standard_normal(inputs.features.shape)}
    if pool == "sources":  # one architecture, so its twins are shared already, and cheap
        twins |= {init: extraction.twins(name, files, seed, init) for init in ("he-uniform", "xavier-normal")}
    twins["shared twin"] = extraction.twins(PARENT, files, seed)
    for variant, features in twins.items():
        yield variant, replace(inputs, random_features=features), KITE


def values(inputs: ScoreInput, names: tuple, seconds: dict[str, float]) -> dict[str, float | None]:
    found = dict.fromkeys(IMAGE_SCORES)
    for name in names:
        started = time.thread_time()
        try:
            found[name] = IMAGE_SCORES[name](replace(inputs))  # a copy shares no work with the score before it
        except kiteray.NotApplicable:
            continue
        seconds.setdefault(name, time.thread_time() - started)
    return found


def score(case: dict) -> None:
    name, target = POOLS[case["pool"]].models[case["model"]], open_target(target_path(case["target"]), RankSettings())
    info, rows, seconds = extraction.info(name), [], {}
    [whole] = draw_samples(target, "all", [0])
    for sample in draw_samples(target, None, SEEDS):
        files = sample.files
        inputs = ScoreInput(
            extraction.features(name, files), sample.labels, Options(seed=sample.seed), in_sample_order=True
        )
        inputs.random_features = extraction.twins(name, files, sample.seed)
        inputs.reference_features = reference.features(POOLS["sources"].models[f"from-{case['target']}"], files)
        inputs.probabilities = extraction.features(name, files, PROBABILITIES) if info.has_classifier else None
        source_images = info.source_images or extraction.info(PARENT).source_images
        inputs.provenance = Provenance(info.extents[FEATURES].layers, source_images, len(whole))
        for variant, own, names in [
            ("default", inputs, tuple(IMAGE_SCORES)),
            *ablations(case["pool"], name, inputs, files),
        ]:
            rows.append(case | {"variant": variant, "seed": sample.seed} | values(own, names, seconds))
    everything = values(ScoreInput(extraction.features(name, whole.files), whole.labels), BY_SIZE[3:], seconds)
    append("scores.csv", [*rows, case | {"variant": "probe of all", "seed": 0} | everything])
    extent, twin_gflops = info.extents[FEATURES], TWINS * Network(info, Twin("he-normal", 0)).gflops
    sizes = {"parameters": extent.parameters, "layers": extent.layers, "gflops": info.gflops, "images": len(whole)}
    append("costs.csv", [case | sizes | {"twin_gflops": twin_gflops} | dict.fromkeys(IMAGE_SCORES) | seconds])


def score_as_the_paper(case: dict) -> None:
    models = POOLS[case["pool"]].candidates(case["target"])
    names, settings = [*KITE, "probe"], PAPER_VARIANTS[case["variant"]]
    ranking = kiteray.rank(target_path(case["target"]), list(models.values()), preset="paper", scores=names, **settings)
    found = ranking.to_pandas().set_index("model")[names]
    append("scores.csv", [case | {"model": short, "seed": 0} | dict(found.loc[name]) for short, name in models.items()])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pool", choices=POOLS)
    parser.add_argument("--target", action="append", choices=TARGETS)
    parser.add_argument("--paper", action="store_true", help="only the rows of --preset paper")
    given = parser.parse_args()
    pool, cases = POOLS[given.pool], [{"pool": given.pool, "target": target} for target in given.target or TARGETS]
    with kiteray.session() as session, threadpool_limits(1):
        if given.paper:
            for case in lacking("scores.csv", [case | {"variant": each} for case in cases for each in PAPER_VARIANTS]):
                score_as_the_paper(case)
        else:
            extraction, reference = (Extraction(session, each.resolution) for each in (pool, POOLS["sources"]))
            wanted = [case | {"model": model} for case in cases for model in pool.candidates(case["target"])]
            for case in lacking("costs.csv", wanted):
                score(case)
                print(case, flush=True)
