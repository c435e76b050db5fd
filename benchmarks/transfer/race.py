"""Add to race.csv the forward work that a race saves, and the regret that it adds, among 26 candidates.

A run has one resolution, so the race's own rules are applied to features at several. A candidate's truth is the test
accuracy of its head alone, as in `verify --method linear`.

python benchmarks/transfer/race.py
"""

import numpy as np
from extraction import Extraction
from recipe import POOLS, SEEDS, UNSOLVED, append, lacking, read, target_path
from threadpoolctl import threadpool_limits

import kiteray
from kiteray.data.holdout import Holdout
from kiteray.data.sampling import Sample, draw_samples
from kiteray.data.splits.holding_out import draw_holdout
from kiteray.pipeline.opening import open_target
from kiteray.scores.inputs import Options, ScoreInput
from kiteray.scores.measure import measure
from kiteray.scores.race import contenders, stage_sizes
from kiteray.scores.table import DEFAULT_ORDER, SCORES
from kiteray.scores.uncertainty import Estimate
from kiteray.settings import RankSettings, VerifySettings

RESOLUTIONS = {"families": (48, 80), "sources": (48, 64)}
RACED = {"resnet18", "resnet50", "detr-resnet50", "dinov2-small", "vit-base", *POOLS["sources"].models}

Candidate = tuple[Extraction, str]


def truth(candidate: Candidate, holdout: Holdout) -> float:
    extraction, model = candidate
    training, validation, test = (extraction.features(model, part.files) for part in holdout.parts)
    head = holdout.task.fit_head(training, holdout.training.labels, validation, holdout.validation.labels)
    return 100 * holdout.task.measure(head.outputs(test), holdout.test.labels)


def inputs_of(candidate: Candidate, seen: Sample) -> ScoreInput:
    extraction, model = candidate
    features = extraction.features(model, seen.files)
    return ScoreInput(features, seen.labels, Options(seed=seen.seed), in_sample_order=True)


def run_race(candidates: list[Candidate], sample: Sample) -> dict[Candidate, tuple[int, float]]:
    """How many images each candidate was last scored on, and its score on those."""
    running, reached, score = candidates, {}, SCORES[DEFAULT_ORDER]
    for size in stage_sizes(sample.labels):
        measured = {each: measure(inputs_of(each, sample.prefix(size)), [score.name])[score.name] for each in running}
        reached |= {each: (size, own.value) for each, own in measured.items()}
        estimates = {each: Estimate.over_seeds([own], 1, score.widening) for each, own in measured.items()}
        running = contenders(estimates, score.sign)
    return reached | {each: (len(sample), score(inputs_of(each, sample))) for each in running}


def race(candidates: list[Candidate], sample: Sample) -> tuple[Candidate, Candidate, float]:
    """The race's winner, the full run's, and the share of the forward work."""
    reached = run_race(candidates, sample)
    values = {each: SCORES[DEFAULT_ORDER](inputs_of(each, sample)) for each in candidates}
    gflops = [extraction.info(model).gflops for extraction, model in reached]
    work = np.average([images for images, _ in reached.values()], weights=gflops) / len(sample)
    return max(reached, key=reached.get), max(values, key=values.get), work


if __name__ == "__main__":
    with kiteray.session() as session, threadpool_limits(1):
        for case in lacking("race.csv", [{"target": target} for target in UNSOLVED]):
            target = open_target(target_path(case["target"]), RankSettings())
            holdout = draw_holdout(target, (), VerifySettings().max_images, 0)
            candidates = [
                (Extraction(session, size), model)
                for pool, sizes in RESOLUTIONS.items()
                for size in sizes
                for short, model in POOLS[pool].candidates(case["target"]).items()
                if short in RACED
            ]
            truths, rows = {each: truth(each, holdout) for each in candidates}, []
            for sample in draw_samples(target, None, SEEDS):
                *winners, work = race(candidates, sample)
                raced, full = (max(truths.values()) - truths[each] for each in winners)
                found = {"candidates": len(candidates), "work": work, "regret": raced, "full_regret": full}
                rows.append(case | {"seed": sample.seed} | found)
            append("race.csv", rows)
    by_target = read("race.csv").groupby("target", sort=False)[["work", "regret", "full_regret"]].mean()
    by_target.loc["mean"] = by_target.mean()
    print(by_target.round(2))
