"""Twenty clients submit and poll while the service ranks the starter zoo; then, optionally, schemathesis.

python benchmarks/service.py TARGET [--schemathesis]
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import requests

CLIENTS, SECONDS_BETWEEN_POLLS, MOST_SECONDS = 20, 0.5, 900
SMALL = {"models": ["resnet18.a1_in1k"], "probe_size": 100, "resolution": 64, "twins": 1}
HEADERS = {"Authorization": "Bearer benchmark"}

target = Path(sys.argv[1]).absolute()
codes, latencies = Counter(), []


def client(settings: dict) -> str:
    """Submits one run, and polls it to its end."""
    with requests.Session() as http:
        accepted = http.post(f"{url}/v1/runs", json={"target": target.name, **settings}, headers=HEADERS)
        codes[accepted.status_code] += 1
        for _ in range(int(MOST_SECONDS / SECONDS_BETWEEN_POLLS)):
            started = time.perf_counter()
            reply = http.get(url + accepted.headers["Location"], headers=HEADERS)
            latencies.append(time.perf_counter() - started)
            codes[reply.status_code] += 1
            if reply.ok and reply.json()["status"] not in ("queued", "running"):
                return reply.json()["status"]
            time.sleep(SECONDS_BETWEEN_POLLS)
    return "lost"


def load_test() -> None:
    with ThreadPoolExecutor(CLIENTS + 1) as pool:
        large = pool.submit(client, {"probe_size": 250})
        time.sleep(1)
        outcomes = Counter([*pool.map(client, [SMALL | {"seed": seed} for seed in range(CLIENTS)]), large.result()])
    median, high, most = np.percentile(latencies, [50, 95, 100]) * 1000
    print(f"runs {dict(outcomes)}, replies {dict(codes)}")
    print(f"status: median {median:.0f} ms, 95th percentile {high:.0f} ms, slowest {most:.0f} ms")


def schemathesis() -> None:
    # A path that does not exist, or a model that is not allowed, fits the schema and is still refused.
    # DELETE cancels a run, which can still be read.
    options = ["--exclude-checks", "positive_data_acceptance,use_after_free", "--max-examples", "100", "--seed", "0"]
    header = f"Authorization: {HEADERS['Authorization']}"
    subprocess.run(["schemathesis", "run", f"{url}/openapi.json", "--header", header, *options], check=True, cwd=home)


with socket.create_server(("127.0.0.1", 0)) as spare:
    port = spare.getsockname()[1]
url = f"http://127.0.0.1:{port}"
command = [sys.executable, "-m", "kiteray_cli", "serve", "--port", str(port), "--data-root", target.parent]
with tempfile.TemporaryDirectory() as home:
    environment = os.environ | {"KITERAY_HOME": home, "KITERAY_TOKEN": "benchmark"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(120):
                with suppress(requests.ConnectionError):
                    if requests.get(f"{url}/healthz").ok:
                        break
                time.sleep(1)
            (schemathesis if "--schemathesis" in sys.argv else load_test)()
        finally:
            server.terminate()
