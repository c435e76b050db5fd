"""Everything to run on a GPU: its tests, and the speed of features, twins and training. No Ray and no network.

python benchmarks/gpu.py [DEVICE [TIMM_ARCHITECTURE...]]

The weights are random, which does not change the speed. The device `cpu` tries the script itself.
"""

import gc
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch
from timing import fastest

import training
from kiteray.errors import DeviceError
from kiteray.execution.worker import Worker
from kiteray.models.catalogue.names import parse_name
from kiteray.models.devices import open_gpu
from kiteray.models.info import FEATURES, InputConfig, Network, Twin
from kiteray.models.loaders import load
from kiteray.models.twins import redraw

TESTS = Path(__file__).parents[1] / "tests/gpu"
PLAIN_BATCH = 48
TWINS = [Twin("he-normal", seed) for seed in range(5)]


def print_row(architecture: str, device: str, folder: str) -> None:
    """Both sides load the model or draw its twins within the time, as a run does."""
    safetensors.torch.save_model(timm.create_model(architecture), f"{folder}/net.safetensors")
    source = parse_name(f"timm:{architecture}@{folder}/net.safetensors")
    info = Worker(device).info(lambda: nullcontext(source), InputConfig())
    cells = []
    for networks in ([Network(info)], [Network(info, twin) for twin in TWINS]):
        size, images = networks[0].preprocessing.geometry.size, PLAIN_BATCH if device == "cpu" else 500
        pixels = np.random.default_rng(0).integers(256, size=(images, size, size, 3), dtype=np.uint8)
        normalised = (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 128 - 1).contiguous()

        @torch.no_grad()
        def plain(networks=networks, size=size, normalised=normalised) -> None:
            for network in networks:
                backbone = load(source, size)
                if network.twin:
                    redraw(backbone.net, network.twin)
                backbone.net.to(device)
                for batch in normalised.split(PLAIN_BATCH):
                    backbone.features(batch.to(device)).cpu()

        def own(networks=networks, pixels=pixels) -> None:
            worker = Worker(device)
            for network in networks:
                worker.extract(lambda: nullcontext(source), network, [FEATURES], None, pixels)

        theirs, ours = fastest(plain, own)
        cells.append(f"{theirs:.3g} s | {ours:.3g} s | {theirs / ours:.2f}×")
    print(f"| {architecture}, {info.precision} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    wanted, *architectures = sys.argv[1:] or ["auto"]
    try:
        device = wanted if wanted == "cpu" else open_gpu(wanted)
    except DeviceError as error:
        raise SystemExit(f"There is no GPU that torch can use: {error}") from None
    print(f"{torch.cuda.get_device_name() if device == 'cuda' else device}, torch {torch.__version__}", flush=True)
    gc.freeze()  # as an actor does, once it has imported the libraries
    status = subprocess.run([sys.executable, "-m", "pytest", "-q", TESTS]).returncode
    print("\n| model | features: plain | kiteray | ratio | five twins: plain | kiteray | ratio |\n|---|" + "--:|" * 6)
    for name in architectures or training.ARCHITECTURES:
        with tempfile.TemporaryDirectory() as temporary:
            print_row(name, device, temporary)
    print()
    training.print_table(device, architectures or training.ARCHITECTURES)
    sys.exit(status)
