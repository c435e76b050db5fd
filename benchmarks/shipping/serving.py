"""Time the service's predictions beside a bare onnxruntime loop, when it is idle and while it trains.

python benchmarks/shipping/serving.py TARGETS_FOLDER
"""

import io
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import requests
from cases import MOBILENET, split
from PIL import Image

import kiteray
from kiteray.inference.export.standalone import with_onnxruntime

TARGET, IMAGES, CLIENTS = "flowers17", 200, 8
REQUEST = {"target": f"{TARGET}.parquet", "command": "select", "models": [MOBILENET], "resolution": 128}


def show(name: str, label: Callable[[bytes], object], images: list[bytes], clients: int = 1) -> None:
    def timed(image: bytes) -> float:
        started = time.perf_counter()
        label(image)
        return 1000 * (time.perf_counter() - started)

    label(images[0])  # loads the model
    with ThreadPoolExecutor(clients) as threads:
        started, waits = time.perf_counter(), list(threads.map(timed, images))
    rate, (median, high) = len(images) / (time.perf_counter() - started), np.percentile(waits, [50, 95])
    print(f"| {name} | {clients} | {median:.0f} ms | {high:.0f} ms | {rate:.0f} |", flush=True)


def wait_for(url: str, condition: Callable[[dict], object]) -> None:
    for _ in range(600):
        with suppress(requests.ConnectionError):
            if (reply := requests.get(url)).ok and condition(reply.json()):
                return
        time.sleep(0.5)
    raise TimeoutError(url)


def measure(url: str, home: Path, images: list[bytes]) -> None:
    def start(**settings: object) -> str:
        return url + requests.post(f"{url}/v1/runs", json=REQUEST | settings).headers["Location"]

    def served(image: bytes) -> None:
        requests.post(f"{run}/predictions", image).raise_for_status()

    def bare(image: bytes) -> None:
        model(transform(Image.open(io.BytesIO(image)).convert("RGB"))[None])

    wait_for(f"{url}/healthz", lambda _: True)
    wait_for(run := start(method="linear"), lambda reply: reply["status"] == "done")
    (home / "winner.safetensors").write_bytes(requests.get(f"{run}/winner").content)
    transform, model = with_onnxruntime.load(kiteray.export(home / "winner.safetensors", home / "model.onnx").path)
    print("| | clients | median | 95th percentile | images a second |\n|---|--:|--:|--:|--:|")
    show("onnxruntime in a loop", bare, images)
    for clients in (1, CLIENTS):
        show("the service, idle", served, images, clients)
    wait_for(start(method="full", budget="10m"), lambda reply: any("Trial" in line for line in reply["plan"]))
    show("onnxruntime, while the service trains", bare, images)
    for clients in (1, CLIENTS):
        show("the service, while it trains", served, images, clients)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    pictures = [each["bytes"] for each in split(folder, TARGET, "test").image[:IMAGES]]
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [sys.executable, "-m", "kiteray_cli", "serve", f"--port={port}", f"--data-root={folder}", "-m", MOBILENET]
    with tempfile.TemporaryDirectory() as os.environ["KITERAY_HOME"], subprocess.Popen(command) as server:
        try:
            measure(f"http://127.0.0.1:{port}", Path(os.environ["KITERAY_HOME"]), pictures)
        finally:
            server.terminate()
