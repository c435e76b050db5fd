"""How far the scores move with the precision, the pool, the batch size and the order of models.

python benchmarks/agreement.py TARGET
"""

import os
import sys
import tempfile

import kiteray
from kiteray.models.catalogue.zoos import ZOOS
from kiteray.scores.table import DEFAULT_SCORES


def scores(models: tuple[str, ...], **settings: object):
    with tempfile.TemporaryDirectory() as os.environ["KITERAY_HOME"]:
        ranking = kiteray.rank(sys.argv[1], models, **settings)
    print(f"{settings}: {ranking.work.seconds:.0f} s\n{ranking}\n", flush=True)
    return ranking.to_pandas().set_index("model")[list(DEFAULT_SCORES)].sort_index()


starter = ZOOS["starter"]
exact = scores(starter, precision="fp32")
for title, other in (
    ("bfloat16", scores(starter, precision="bf16")),
    ("one actor, batches of 5, models reversed", scores(starter[::-1], precision="fp32", actors=1, batch_size=5)),
):
    change = (other - exact).abs().assign(**{"kite, relative": (other.kite / exact.kite - 1).abs()})
    print(f"{title}\n{change.to_string(float_format='{:.1e}'.format)}\n")
