"""Images a second through the tuned forward pass, against a plain float32 loop. Needs no Ray.

python benchmarks/forward.py [MODEL...]
"""

import sys

import numpy as np
import torch
from timing import fastest

from kiteray.models.catalogue.names import parse_name
from kiteray.models.catalogue.zoos import ZOOS
from kiteray.models.devices import best_precision
from kiteray.models.forward.extraction import Forward
from kiteray.models.loaders import load

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
IMAGES = 1536 if DEVICE == "cuda" else 48
PLAIN_BATCH = 48


def seconds_for(name: str) -> list[float]:
    source = parse_name(name)
    backbone = load(source)
    backbone.net.to(DEVICE)
    size = backbone.preprocessing.geometry.size
    pixels = np.random.default_rng(0).integers(256, size=(IMAGES, size, size, 3), dtype=np.uint8)
    normalised = (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 128 - 1).contiguous()

    @torch.no_grad()
    def plain() -> None:
        for batch in normalised.split(PLAIN_BATCH):
            backbone.features(batch.to(DEVICE)).cpu()

    float32, tuned = (Forward(load(source), DEVICE, precision) for precision in ("fp32", best_precision(DEVICE)))
    return fastest(plain, lambda: float32(pixels), lambda: tuned(pixels))


def print_row(name: str, seconds: list[float]) -> None:
    rates = " | ".join(f"{IMAGES / each:.1f}" for each in seconds)
    print(f"| {name} | {rates} | {seconds[0] / seconds[-1]:.1f}× |", flush=True)


if __name__ == "__main__":
    hardware = torch.cuda.get_device_name() if DEVICE == "cuda" else f"{torch.get_num_threads()} CPU threads"
    print(f"{hardware}, torch {torch.__version__}\n")
    print(f"| model | plain | tuned, fp32 | tuned, {best_precision(DEVICE)} | ratio |\n|---|--:|--:|--:|--:|")
    times = []
    for model in sys.argv[1:] or ZOOS["starter"]:
        times.append(seconds_for(model))
        print_row(model, times[-1])
    print_row("all, one after another", np.sum(times, axis=0).tolist())
