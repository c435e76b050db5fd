"""The accuracies after fine-tuning that trials.csv records, by which scores and searches are judged."""

import pandas as pd
from recipe import POOLS, read

REVISION = 2  # of kiteray's training when the truth was recorded; rows of two revisions are not comparable
CASE = ["pool", "target", "model"]

_RECORDED = read("trials.csv").query(f"revision == {REVISION}")
_IS_USUAL = _RECORDED.resolution == _RECORDED.pool.map({name: pool.resolution for name, pool in POOLS.items()})
TRIALS, ENLARGED = _RECORDED[_IS_USUAL], _RECORDED[~_IS_USUAL]
"""The trials at their pool's resolution, and those of the check at a larger one."""


def _is_trained_everywhere(pool: str, model: str) -> bool:
    done = set(TRIALS.query("pool == @pool and model == @model and seed == 0").target)
    return all(target in done for target in POOLS[pool].targets if model in POOLS[pool].candidates(target))


MODELS = {name: [each for each in pool.models if _is_trained_everywhere(name, each)] for name, pool in POOLS.items()}
"""The models that are judged. One that lacked a target would make the targets' figures incomparable."""


def of_judged_models(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[[model in MODELS[pool] for pool, model in zip(rows.pool, rows.model, strict=True)]]


_HEADS = TRIALS[TRIALS.recipe == "head"][[*CASE, "seed", "accuracy"]].rename(columns={"accuracy": "head_accuracy"})
_CHOSEN = of_judged_models(TRIALS[TRIALS.chosen].merge(_HEADS))
TRUTHS = _CHOSEN[_CHOSEN.seed == 0].set_index(CASE).sort_index()
REPEATS = _CHOSEN[_CHOSEN.seed > 0].set_index([*CASE, "seed"]).sort_index()
