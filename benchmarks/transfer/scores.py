"""Add every score and every ablation to scores.csv, and each model's size to sizes.csv.

Cases that are there are skipped. The work runs in this process, so start one for each core, on different targets.

python benchmarks/transfer/scores.py POOL [--target NAME]... [--model NAME]... [--paper]
"""

import argparse
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from extraction import TWINS, Extraction
from recipe import KITE, MEASURED, PAPER_VARIANTS, PARENT, POOLS, SEEDS, TARGETS, append, lacking, target_path
from threadpoolctl import threadpool_limits

import kiteray
from kiteray.data.sampling import Sample, draw_samples
from kiteray.execution.ray.allocator import keep_freed_memory
from kiteray.execution.session import IN_PROCESS, Session
from kiteray.models.info import FEATURES, PROBABILITIES, Network, Twin
from kiteray.pipeline.opening import open_target
from kiteray.scores.inputs import Options, Provenance, ScoreInput
from kiteray.settings import RankSettings

BY_SIZE = (*KITE, "ks", "probe", "probe-accuracy")


class Scorer:
    """The inputs of the scores for one model of a pool on one target."""

    def __init__(self, session: Session, pool: str, target: str, model: str) -> None:
        self.pool, self.target, self.name = pool, target, POOLS[pool].models[model]
        self.extraction = Extraction(session, POOLS[pool].resolution)
        self._reference = Extraction(session, POOLS["sources"].resolution)
        self.info, opened = self.extraction.info(self.name), open_target(target_path(target), RankSettings())
        [self.whole], self.samples = draw_samples(opened, "all", [0]), draw_samples(opened, None, SEEDS)

    def inputs(self, sample: Sample) -> ScoreInput:
        extraction, name, info, files = self.extraction, self.name, self.info, sample.files
        outputs = extraction.outputs(name, files, [FEATURES, PROBABILITIES] if info.has_classifier else [FEATURES])
        inputs = ScoreInput(outputs[FEATURES], sample.labels, Options(seed=sample.seed), in_sample_order=True)
        inputs.probabilities = outputs.get(PROBABILITIES)
        inputs.random_features = extraction.twins(name, files, sample.seed)
        inputs.reference_features = self._reference.features(POOLS["sources"].models[f"from-{self.target}"], files)
        source_images = info.source_images or extraction.info(PARENT).source_images
        inputs.provenance = Provenance(info.extents[FEATURES].layers, source_images, len(self.whole))
        return inputs


def variants(scorer: Scorer, sample: Sample) -> Iterator[tuple[str, ScoreInput, tuple]]:
    """The default and each ablation, with the scores that it changes."""
    inputs, seed = scorer.inputs(sample), sample.seed
    yield "default", inputs, tuple(MEASURED)
    for size in (100, 200, 300, 400):
        yield f"probe of {size}", inputs.take(np.arange(size)), BY_SIZE
    for kernel in ("gaussian", "laplacian"):
        yield f"{kernel} kernel", replace(inputs, options=Options(kernel=kernel)), KITE
    for dims in (8, 128, None):
        yield f"{dims or 'all'} dimensions", replace(inputs, options=Options(dims=dims)), KITE
    twins = {"gaussian-noise": np.random.default_rng(seed).standard_normal(inputs.features.shape)}
    if scorer.pool == "sources":  # one architecture, so its twins are shared already, and cheap
        for init in ("he-uniform", "xavier-normal"):
            twins[init] = scorer.extraction.twins(scorer.name, sample.files, seed, init)
    twins["shared twin"] = scorer.extraction.twins(PARENT, sample.files, seed)
    for variant, features in twins.items():
        yield variant, replace(inputs, random_features=features), KITE


def values(inputs: ScoreInput, names: tuple) -> dict[str, float | None]:
    found = dict.fromkeys(MEASURED)
    for name in names:
        with suppress(kiteray.NotApplicable):
            found[name] = MEASURED[name](inputs)
    return found


def score(session: Session, case: dict) -> None:
    scorer = Scorer(session, **case)
    rows = [
        case | {"variant": variant, "seed": sample.seed} | values(inputs, names)
        for sample in scorer.samples
        for variant, inputs, names in variants(scorer, sample)
    ]
    info, whole = scorer.info, scorer.whole
    everything = values(ScoreInput(scorer.extraction.features(scorer.name, whole.files), whole.labels), BY_SIZE[3:])
    append("scores.csv", [*rows, case | {"variant": "probe of all", "seed": 0} | everything])
    extent, twin_gflops = info.extents[FEATURES], TWINS * Network(info, Twin("he-normal", 0)).gflops
    sizes = {"parameters": extent.parameters, "layers": extent.layers, "gflops": info.gflops, "images": len(whole)}
    append("sizes.csv", [case | sizes | {"twin_gflops": twin_gflops}])


def score_as_the_paper(case: dict) -> None:
    models = POOLS[case["pool"]].candidates(case["target"])
    names, settings = [*KITE, "probe"], PAPER_VARIANTS[case["variant"]] | {"address": IN_PROCESS}
    ranking = kiteray.rank(target_path(case["target"]), list(models.values()), preset="paper", scores=names, **settings)
    found = ranking.to_pandas().set_index("model")[names]
    append("scores.csv", [case | {"model": short, "seed": 0} | dict(found.loc[name]) for short, name in models.items()])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pool", choices=POOLS)
    parser.add_argument("--target", action="append", choices=TARGETS)
    parser.add_argument("--model", action="append")
    parser.add_argument("--paper", action="store_true", help="only the rows of --preset paper")
    given = parser.parse_args()
    pool = POOLS[given.pool]
    cases = [{"pool": given.pool, "target": target} for target in given.target or pool.targets]
    keep_freed_memory()
    with kiteray.session() as session, threadpool_limits(1):
        if given.paper:
            for case in lacking("scores.csv", [case | {"variant": each} for case in cases for each in PAPER_VARIANTS]):
                score_as_the_paper(case)
        else:
            wanted = [
                case | {"model": model}
                for case in cases
                for model in pool.candidates(case["target"])
                if model in (given.model or pool.models)
            ]
            for case in lacking("sizes.csv", wanted):
                score(session, case)
                print(case, flush=True)
