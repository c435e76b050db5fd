"""Other runtimes against the tuned forward pass, on one core, as an actor runs it.

pip install onnx onnxruntime; pip install --no-deps openvino
python benchmarks/runtimes.py PARQUET MODEL...
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

import kiteray
from kiteray.data.images.resizing import pixel_batch
from kiteray.execution.ray.allocator import keep_freed_memory
from kiteray.models.backbone import Backbone
from kiteray.models.catalogue.names import parse_name
from kiteray.models.devices import best_precision
from kiteray.models.forward.extraction import Forward
from kiteray.models.loaders import load

CLASSES, EACH, BATCH = 8, 5, 8

Run = Callable[[np.ndarray], np.ndarray]


class Features(torch.nn.Module):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone, self.net = backbone, backbone.net

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        view = self.backbone.preprocessing
        normalised = (pixels / 255 - torch.tensor(view.mean)) / torch.tensor(view.std)
        return self.backbone.features(normalised.permute(0, 3, 1, 2))


def exported(backbone: Backbone) -> Path:
    size = backbone.preprocessing.geometry.size
    torch.onnx.export(Features(backbone).eval(), torch.zeros(BATCH, size, size, 3), scratch / "net.onnx", dynamo=False)
    return scratch / "net.onnx"


def tuned(backbone: Backbone) -> Run:
    forward = Forward(backbone, "cpu", best_precision("cpu"))
    return lambda pixels: forward(pixels)["features"]


def compiled(backbone: Backbone) -> Run:
    with patch(
        "kiteray.models.forward.extraction.pack_linear_weights", return_value=0
    ):  # freezing packs them its own way
        run = tuned(backbone)
    backbone.run = torch.compile(backbone.run, options={"freezing": True})
    return run


def onnx_runtime(backbone: Backbone, int8: bool = False) -> Run:
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    file, options = exported(backbone), onnxruntime.SessionOptions()
    if int8:
        quantize_dynamic(file, file, per_channel=True)
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    return lambda pixels: session.run(None, {session.get_inputs()[0].name: pixels.astype(np.float32)})[0]


def open_vino(backbone: Backbone) -> Run:
    import openvino

    model = openvino.Core().compile_model(exported(backbone), "CPU", {"INFERENCE_NUM_THREADS": 1})
    return lambda pixels: model(pixels.astype(np.float32))[0]


RUNTIMES = {
    "tuned": tuned,
    "`torch.compile`": compiled,
    "OpenVINO": open_vino,
    "ONNX Runtime": onnx_runtime,
    "ONNX Runtime, int8": lambda backbone: onnx_runtime(backbone, int8=True),
}


def compare(model: str) -> None:
    tuned_ta = None
    for name, runtime in RUNTIMES.items():
        backbone = load(parse_name(model))
        pixels = pixel_batch([image["bytes"] for image in table.image], backbone.preprocessing.geometry)
        started = time.perf_counter()
        run = runtime(backbone)
        run(pixels[:BATCH])
        ready = time.perf_counter()
        features = np.vstack([run(batch) for batch in np.split(pixels, len(pixels) // BATCH)])
        rate, ta = len(pixels) / (time.perf_counter() - ready), kiteray.score("ta", features, table.label)
        start, tuned_ta = ready - started - BATCH / rate, tuned_ta or ta
        cells = f"{start:.1f} s | {rate:.1f} | {start + 250 / rate:.0f} s | {ta - tuned_ta:+.3f}"
        print(f"| {model} | {name} | {cells} |", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    keep_freed_memory()
    table = pd.read_parquet(sys.argv[1]).sort_values("label").groupby("label").head(EACH).head(CLASSES * EACH)
    print("| model | runtime | start | images a second | 250 images | change in ta |")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        os.environ |= {"TORCHINDUCTOR_CACHE_DIR": temporary, "ORT_DISABLE_TELEMETRY": "1"}
        for model in sys.argv[2:]:
            compare(model)
