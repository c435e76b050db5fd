"""Judge the prior on published fine-tuning results. None of their models or targets set any of its weights.

python benchmarks/catalogue/published.py FOLDER

FOLDER has the tables that README.md names.
"""

import sys
from pathlib import Path

import pandas as pd
import timm
from timm.models import get_deprecated_models

from kiteray.models.catalogue.entries import catalogue
from kiteray.models.catalogue.pretraining import pretraining_in, prior_of
from kiteray.scores.judging import judge, static_order
from kiteray.scores.overall import EVIDENCE_WEIGHT, PRIOR_WEIGHT

COLUMNS = ["model", "target", "accuracy"]


def prior(name: str, parameters: float | None = None) -> float | None:
    """From what kiteray knows of a checkpoint: its entry in the catalogue, or else its name and its size."""
    entry = catalogue().get(name)
    found = (entry and entry.pretraining) or pretraining_in(name.partition(":")[2])
    size = entry.parameters if entry else parameters
    return prior_of(found and found.worth, size) if size else None


def with_hub_priors(rows: pd.DataFrame, folder: Path) -> pd.DataFrame:
    sizes = pd.read_csv(folder / "transfergraph_models.csv").groupby("model").number_of_parameters.max().dropna()
    rows = rows.groupby(["model", "target"], as_index=False).accuracy.max()
    return rows.assign(prior=[prior(f"hf:{model}", sizes.get(model)) for model in rows.model])


def transfergraph(folder: Path) -> pd.DataFrame:
    rows = pd.read_csv(folder / "transfergraph_finetune.csv").query("finetuned_dataset != 'food101'")  # which failed
    return with_hub_priors(rows[["model", "finetuned_dataset", "eval_accuracy"]].set_axis(COLUMNS, axis=1), folder)


def transfergraph_with_logme(folder: Path) -> pd.DataFrame:
    scores = pd.read_csv(folder / "transfergraph_scores.csv").query("metric == 'TransferabilityMethod.LOG_ME'")
    logme = scores.groupby(["model", "target_dataset"]).score.mean().rename("LogME")
    rows = transfergraph(folder).join(logme, on=["model", "target"])
    return rows.assign(**{"LogME and prior": EVIDENCE_WEIGHT * rows.LogME + PRIOR_WEIGHT * rows.prior})


def vtab(folder: Path) -> pd.DataFrame:
    rows = pd.read_parquet(folder / "hf_vtab1k_finetune.parquet").query("train_slice == ':800'")
    rows = rows[["model_identifier", "train_dataset_name", "test_accuracy"]].set_axis(COLUMNS, axis=1)
    return with_hub_priors(rows, folder)


def fastai(folder: Path) -> pd.DataFrame:
    def checkpoint(name: str) -> str:
        """The sweep names architectures, and is older than timm's weights from ImageNet-12k."""
        tags = (each for each in timm.list_pretrained(f"{name}.*") if "in12k" not in each)
        default = f"{name}.{timm.get_pretrained_cfg(name).tag}" if timm.is_model_pretrained(name) else "in12k"
        return "timm:" + (get_deprecated_models().get(name) or (next(tags, "") if "in12k" in default else default))

    rows = pd.read_csv(folder / "fastai_sweep.csv").groupby(["model_name", "dataset"], as_index=False).error_rate.mean()
    rows = rows.assign(error_rate=1 - rows.error_rate).set_axis(COLUMNS, axis=1)
    return rows.assign(prior=[prior(checkpoint(model)) for model in rows.model])


TABLES = {"TransferGraph": transfergraph, "those with LogME": transfergraph_with_logme, "VTAB": vtab, "fastai": fastai}


def show(table: str, rows: pd.DataFrame) -> None:
    rows = rows.dropna()
    by_target = {target: own.set_index("model") for target, own in rows.groupby("target")}
    for target, own in by_target.items():
        others = [each.accuracy.to_dict() for name, each in by_target.items() if name != target]
        own["static order"] = pd.Series(static_order(others, set(own.index))).reindex(own.index, fill_value=0.5)
    for order in (*rows.columns.difference(COLUMNS), "static order"):
        found = pd.DataFrame(
            judge(own[order].to_numpy(float), 100 * own.accuracy.to_numpy(), 100 * own.accuracy.max())
            for own in by_target.values()
        ).mean()
        figures = f"{found.weighted_tau:z.2f} | {found.regret:.1f} | {found.regret_top3:.1f}"
        print(f"| {table} | {rows.model.nunique()} | {len(by_target)} | {order} | {figures} |")


if __name__ == "__main__":
    print("| table | models | targets | order | τ | regret | of the first three |\n|---|--:|--:|---|--:|--:|--:|")
    for table, read in TABLES.items():
        show(table, read(Path(sys.argv[1])))
