"""How busy one GPU is in a default `rank` of many small models on Ray, with and without the actors that share it.

python benchmarks/busy.py [MODELS]

It needs `nvidia-smi` and no network. The weights and the images are random, and no two models share a twin.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
from driver import write_images
from gpu_load import gpu_load

import kiteray
from kiteray.execution.actor_layout import ACTORS_PER_GPU

ARCHITECTURES = [
    "resnet18", "resnet50", "efficientnet_b0", "convnext_tiny", "vit_small_patch16_224", "vit_base_patch16_224",
    "resnet34", "resnet26", "resnet101", "resnext50_32x4d", "seresnet50", "densenet121", "regnety_016", "regnetx_032",
    "efficientnet_b1", "mobilenetv3_large_100", "mobilenetv2_100", "convnext_nano", "convnext_pico", "convnext_small",
    "vit_tiny_patch16_224", "vit_small_patch32_224", "vit_base_patch32_224", "deit3_small_patch16_224",
]  # fmt: skip


def print_row(name: str, target: Path, models: list[str], actors: int | None) -> None:
    with tempfile.TemporaryDirectory() as os.environ["KITERAY_HOME"], gpu_load() as load:
        started = time.perf_counter()
        ranking = kiteray.rank(target, models, actors=actors)
    seconds, busy = time.perf_counter() - started, np.mean(load) / 100
    print(f"| {name} | {seconds:.1f} s | {busy:.1%} | {busy * seconds / len(models):.3f} s |", *ranking.failed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_images(Path(folder, "data"), 500)
        names = []
        for architecture in ARCHITECTURES[: int(sys.argv[1]) if sys.argv[1:] else None]:
            safetensors.torch.save_model(timm.create_model(architecture), f"{folder}/{architecture}.safetensors")
            names.append(f"timm:{architecture}@{folder}/{architecture}.safetensors")
        print("| actors | whole run | GPU busy | the GPU's time for a model |\n|---|--:|--:|--:|", flush=True)
        print_row("as many as fit", Path(folder, "data"), names, None)
        print_row(str(ACTORS_PER_GPU), Path(folder, "data"), names, ACTORS_PER_GPU)
