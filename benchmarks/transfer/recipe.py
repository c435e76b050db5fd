"""What the transfer benchmark ranks and fine-tunes, and the CSV files that hold its results."""

import gzip
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from filelock import FileLock

from kiteray.scores.table import IMAGE_SCORES

HERE = Path(__file__).parent
DATA = Path(os.environ.get("TRANSFER_TARGETS", HERE.parents[2] / "shared/targets"))
CHECKPOINTS = HERE / "checkpoints"
RESULTS_LOCK = FileLock(Path(tempfile.gettempdir()) / "kiteray-transfer.lock")  # the scripts run side by side

TARGETS = ("dtd10", "cifar100", "blood_pbc", "flowers17", "gtsrb", "cifar10", "neu_steel")
UNSOLVED = TARGETS[:-1]  # every model nearly solves neu_steel
SOURCES = (*TARGETS, "fashion-mnist")
SEEDS = (0, 1, 2)
KITE = ("kite", "ta", "ra")
MEASURED = {name: score for name, score in IMAGE_SCORES.items() if name != "overall"}  # which follows from two of them
PARENT = "timm:resnet18.a1_in1k"
PAPER_VARIANTS = {"--preset paper": {}, "the same, twins at 64 px": {"twin_resolution": 64}}


@dataclass(frozen=True)
class Pool:
    resolution: int
    models: dict[str, str]
    """kiteray's names, by the short ones of the results."""
    targets: tuple[str, ...] = TARGETS

    def candidates(self, target: str) -> dict[str, str]:
        """No model is scored on its own source."""
        return {short: name for short, name in self.models.items() if short != f"from-{target}"}


POOLS = {
    "families": Pool(
        112,
        {
            "mobilenetv3-small": "timm:mobilenetv3_small_100.lamb_in1k",
            "efficientnet-b0": "timm:efficientnet_b0.ra_in1k",
            "convnext-tiny": "timm:convnext_tiny.fb_in22k_ft_in1k",
            "resnet18": PARENT,
            "resnet50": "timm:resnet50.a1_in1k",
            "detr-resnet50": "hf:facebook/detr-resnet-50",
            "dinov2-small": "hf:facebook/dinov2-small",
            "vit-base": "hf:google/vit-base-patch16-224",
        },
    ),
    "sources": Pool(
        64,
        {"from-imagenet": PARENT}
        | {f"from-{source}": f"{PARENT}@{CHECKPOINTS / source}.safetensors" for source in SOURCES},
        UNSOLVED,
    ),
}


def target_path(target: str) -> str:
    if target == "fashion-mnist":
        (raw := CHECKPOINTS / "FashionMNIST/raw").mkdir(parents=True, exist_ok=True)
        for packed in Path("/usr/share/datasets/fashion-mnist").glob("*.gz"):  # Debian's dataset-fashion-mnist
            (raw / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
        return f"torchvision:FashionMNIST@{CHECKPOINTS}"
    return str(DATA / f"{target}.parquet")


def read(name: str) -> pd.DataFrame:
    with RESULTS_LOCK:
        return pd.read_csv(HERE / name) if (HERE / name).exists() else pd.DataFrame()


def lacking(name: str, wanted: list[dict]) -> Iterator[dict]:
    """Those of `wanted` for which the file has no row yet."""
    for case in wanted:
        rows = read(name)
        if rows.empty or not (rows[list(case)] == pd.Series(case)).all(axis=1).any():
            yield case


def append(name: str, rows: list[dict]) -> None:
    with RESULTS_LOCK:
        frame, columns = pd.DataFrame(rows), read(name).columns
        frame = frame if columns.empty else frame.reindex(columns=columns)
        frame.to_csv(HERE / name, mode="a", header=columns.empty, index=False, float_format="%.5g")
