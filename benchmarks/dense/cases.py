"""What the benchmark of masks and boxes ranks and fine-tunes. It keeps its CSV files as the transfer benchmark does."""

import argparse
import sys
from pathlib import Path

from kiteray.data.holdout import Holdout
from kiteray.data.splits.holding_out import draw_holdout
from kiteray.execution.session import IN_PROCESS
from kiteray.pipeline.opening import open_target
from kiteray.settings import VerifySettings

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "transfer"))

from recipe import DATA, append, lacking, read  # noqa: E402

__all__ = ["append", "lacking", "read"]

TRIALS, WHOLE_RUNS, SCORES = (str(HERE / f"{name}.csv") for name in ("trials", "whole_runs", "scores"))
TARGETS = ("camvid", "white_cells", "magnetic_tile", "bccd_voc", "chess_coco", "blood_yolo")
MODELS = {
    "mobilenetv3-small": "timm:mobilenetv3_small_100.lamb_in1k",
    "efficientnet-b0": "timm:efficientnet_b0.ra_in1k",
    "resnet18": "timm:resnet18.a1_in1k",
    "convnext-tiny": "timm:convnext_tiny.fb_in22k_ft_in1k",
    "dinov2-small": "hf:facebook/dinov2-small",
}
RESOLUTION = 98  # what two cores can bear; 98 is a multiple of DINOv2's patch


def target_path(target: str) -> str:
    return str(DATA / "dense" / f"{target}.zip")


def open_holdout(target: str, resolution: int) -> tuple[Holdout, VerifySettings]:
    """Split a target as `select` does by default."""
    settings = VerifySettings(resolution=resolution, address=IN_PROCESS)
    opened = open_target(target_path(target), settings)
    return draw_holdout(opened, (), sys.maxsize, settings.seed), settings.for_task(opened.task)


def parser_of(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", action="append", choices=TARGETS)
    parser.add_argument("--model", action="append", choices=MODELS)
    parser.add_argument("--resolution", type=int, default=RESOLUTION)
    return parser
