"""Write times.csv: one core's seconds for each score of a model, after its forward pass and without intervals.

It times ResNet-18 on one sample of each target. Run it after scores.py, with nothing else running.

python benchmarks/transfer/score_times.py
"""

import time
from dataclasses import replace

import pandas as pd
from recipe import HERE, MEASURED, UNSOLVED
from threadpoolctl import threadpool_limits

import kiteray
from kiteray.execution.ray.allocator import keep_freed_memory
from kiteray.scores.inputs import ScoreInput
from scores import Scorer


def seconds(name: str, inputs: ScoreInput) -> float:
    started = time.thread_time()
    MEASURED[name](replace(inputs))  # a copy shares no work with the score before it
    return time.thread_time() - started


if __name__ == "__main__":
    keep_freed_memory()
    rows = []
    with kiteray.session() as session, threadpool_limits(1):
        for target in UNSOLVED:
            scorer = Scorer(session, "sources", target, "from-imagenet")
            inputs = scorer.inputs(scorer.samples[0])
            rows.append({"target": target} | {name: seconds(name, inputs) for name in MEASURED})
    pd.DataFrame(rows).to_csv(HERE / "times.csv", index=False, float_format="%.3g")
