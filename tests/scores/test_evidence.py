"""The benchmark's tables and the default order follow from the benchmark's committed results."""

import re
import subprocess
import sys
from pathlib import Path

import pandas as pd

from kiteray.scores.overall import EVIDENCE_WEIGHT, PRIOR_WEIGHT
from kiteray.scores.table import DEFAULT_ORDER, DEFAULT_SCORES, SCORES

ROOT = Path(__file__).parents[2]


def test_the_tables_and_the_default_follow_from_the_results():
    printed = subprocess.check_output(
        [sys.executable, "-X", "utf8", ROOT / "benchmarks/transfer/tables.py"], encoding="utf-8"
    )
    page = (ROOT / "benchmarks/transfer/README.md").read_text(encoding="utf-8")
    tables = re.findall(r"(?:^\|.*\n)+", printed, re.MULTILINE)
    assert len(tables) == 11 and [table for table in tables if table not in page] == []
    assert f"| `{DEFAULT_ORDER}`: all three | {EVIDENCE_WEIGHT}, {PRIOR_WEIGHT} |" in printed


def test_the_priors_of_p_best_are_those_that_the_benchmark_chose():
    chosen = pd.read_csv(ROOT / "benchmarks/transfer/calibration.csv").groupby("score").separation.first()
    assert chosen.to_dict() == {name: SCORES[name].separation for name in DEFAULT_SCORES if name != "overall"}
