"""A stand-in for the Hugging Face Hub on loopback, with tiny checkpoints and a catalogue of them."""

import csv
import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import safetensors.torch
import timm
import torch

ARCHITECTURE = "test_resnet"


def tiny_repository(seed):
    """The files of a timm checkpoint of about 80 kB, by their names."""
    options = {"channels": (8, 8, 16, 16), "stem_width": 8}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        net = timm.create_model(ARCHITECTURE, num_classes=0, zero_init_last=False, **options)
    config = {"architecture": ARCHITECTURE, "num_classes": 0, "model_args": options}
    return {
        "config.json": json.dumps(config | {"pretrained_cfg": {"input_size": [3, 32, 32]}}).encode(),
        "model.safetensors": safetensors.torch.save(net.state_dict()),
        "README.md": b"---\nlicense: mit\n---\n",
    }


def write_catalogue(path, repositories, size):
    """List these repositories, the first as the most promising. Each is said to have so many bytes."""
    with path.open("w", newline="") as file:
        fields = "model family parameters gflops input_size download_bytes repository licence images supervision"
        (writer := csv.writer(file)).writerow(fields.split())
        for place, name in enumerate(repositories):
            images = 10**8 - 10**4 * place
            writer.writerow([f"hf:{name}", "tiny", 20_000, 0.001, 32, size, name, "mit", images, "labels"])
    return path


@contextmanager
def serving(repositories):
    """Serve each repository's files. Yield the address, and a list of the files that were sent, with their sizes."""
    sent = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            repository, _, rest = self.path[1:].partition("/resolve/")
            name = rest.partition("/")[2]
            content = repositories.get(repository, {}).get(name)
            self.send_response(404 if content is None else 200)
            self.send_header("X-Repo-Commit", "a" * 40)
            if content is None:
                self.send_header("X-Error-Code", "EntryNotFound" if repository in repositories else "RepoNotFound")
            else:
                self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("Content-Length", str(len(content or b"")))
            self.end_headers()
            return repository, name, content or b""

        def do_GET(self):
            repository, name, content = self.do_HEAD()
            self.wfile.write(content)
            sent.append((repository, name, len(content)))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", sent
        finally:
            server.shutdown()
