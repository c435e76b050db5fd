"""Add to quantising.csv each export's size, beside the estimate that `--max-size` uses, and the accuracy that it loses.

python benchmarks/shipping/quantising.py TARGETS_FOLDER
"""

import os
import sys
import tempfile
from pathlib import Path

from cases import MOBILENET, append, is_done, split

import kiteray
from kiteray.inference.export.sizes import exported_bytes

TARGET = "flowers17"
MODELS = (
    *(MOBILENET, "timm:mobilenetv3_large_100.ra_in1k", "timm:efficientnet_b0.ra_in1k"),
    *("timm:resnet18.a1_in1k", "hf:facebook/dinov2-small"),
)


def measure(folder: Path, model: str, file: Path) -> dict:
    training, test = (split(folder, TARGET, name) for name in ("train", "test"))
    run = kiteray.select(training, model, method="linear", resolution=112, address="in-process")
    row = {"winner_mb": Path(run.winner_file).stat().st_size / 1e6}
    for name in ("fp16", "int8"):
        exported = run.export(file, quantize=name, target=test, max_loss=100)
        row[f"{name}_estimate_mb"] = exported_bytes(run.ranking[0].parameters, name) / 1e6
        row |= {f"{name}_mb": exported.size / 1e6, f"{name}_loss": exported.loss}
    return row


if __name__ == "__main__":
    for model in MODELS:
        if not is_done("quantising.csv", case := {"model": model}):
            with tempfile.TemporaryDirectory() as os.environ["KITERAY_HOME"]:
                file = Path(os.environ["KITERAY_HOME"], "model.onnx")
                append("quantising.csv", case | measure(Path(sys.argv[1]), model, file))
