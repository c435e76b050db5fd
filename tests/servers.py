"""`kiteray serve` as a separate process with an embedded Ray, and a client of it."""

import json
import os

import psutil
import requests

from samples import KITERAY, QUICK, alive, free_ports, wait_until

MODEL = "timm:resnet18.a1_in1k"
SLOW = {"twins": 100, "seeds": 8, "resolution": 64}  # minutes of work, so it is still going when it is cancelled


class Server:
    def __init__(self, folder):
        self.home, self.root = folder / "home", folder / "root"
        self.port, self.metrics_port = free_ports(2)
        self.url, self.log = f"http://127.0.0.1:{self.port}", folder / "log"
        self.client = requests.Session()

    def start(self, token):
        options = {"port": self.port, "metrics-port": self.metrics_port, "data-root": self.root, "model": MODEL}
        options |= {"max-queue": 2, "max-upload-mb": 1, "actors": 1}
        environment = os.environ | {"KITERAY_HOME": str(self.home), "KITERAY_TOKEN": token}
        command = [*KITERAY, "serve", *(f"--{name}={value}" for name, value in options.items())]
        with self.log.open("a") as log:
            self.process = psutil.Popen(command, env=environment, stdout=log, stderr=log)
        self.client.headers["Authorization"] = f"Bearer {token}".strip()
        wait_until(
            lambda: self.process.poll() is not None or self.get("/healthz").ok, ignoring=requests.ConnectionError
        )
        assert self.process.poll() is None, self.log.read_text()

    def stop(self):
        if self.process.poll() is None:
            self.process.terminate()
            self.process.wait(60)

    def get(self, path, **options):
        return self.client.get(self.url + path, **options)

    def post(self, target="shapes", **settings):
        return self.client.post(f"{self.url}/v1/runs", json={"target": target, **QUICK, **settings})

    def upload(self, name, content, **settings):
        return self.client.post(
            f"{self.url}/v1/runs", files={"file": (name, content)}, data={"settings": json.dumps(settings)}
        )

    def state(self, accepted):
        assert accepted.status_code == 202, accepted.text
        return self.get(f"/v1/runs/{accepted.json()['run_id']}").json()

    def ended(self, accepted):
        wait_until(lambda: self.state(accepted)["status"] not in ("queued", "running"))
        return self.state(accepted)

    def under_way(self, accepted):
        wait_until(
            lambda: (
                (progress := self.state(accepted)["progress"])
                and progress["stage"] == "Ranking"
                and progress["fraction"]
            )
        )
        return accepted

    def actors(self):
        return [process for process in alive(self.process.children(recursive=True)) if "ModelActor" in process.name()]
