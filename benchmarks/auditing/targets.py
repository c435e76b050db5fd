"""The data sets that the audit's benchmarks use: Parquet files with `image`, `label` and `split`."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

HERE = Path(__file__).parent
MOST_IMAGES = 1000


def training_rows(file: Path) -> pd.DataFrame:
    rows = pd.read_parquet(file).query("split == 'train'")[:MOST_IMAGES].reset_index(drop=True)
    return rows.assign(data=[cell["bytes"] for cell in rows.image], path=[cell["path"] for cell in rows.image])


def for_each_target(results: str, measure: Callable[[Path], Iterator[dict]]) -> pd.DataFrame:
    """Measure each target in the folder on the command line that the file of results lacks, and give all results."""
    done = pd.read_csv(HERE / results) if (HERE / results).exists() else pd.DataFrame({"target": []})
    for file in sorted(Path(sys.argv[1]).glob("*.parquet")) if sys.argv[1:] else []:
        if file.stem not in set(done.target):
            done = pd.concat([done, pd.DataFrame(measure(file)).assign(target=file.stem)])
            done.to_csv(HERE / results, index=False, float_format="%.4g")
    return done
