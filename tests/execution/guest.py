"""A program that calls kiteray from two threads at once, and prints what has changed in its process."""

import faulthandler
import json
import logging
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import threadpoolctl  # noqa: F401  (its import sets a variable, which it needs)
from PIL import Image

import kiteray


def state():
    return {
        "environment": dict(os.environ),
        "path": list(sys.path),
        "excepthook": repr(sys.excepthook),
        "random": hash(random.getstate()),
        "numpy's random": hash(np.random.get_state()[1].tobytes()),
        "pixel limit": Image.MAX_IMAGE_PIXELS,
        "faulthandler": faulthandler.is_enabled(),
        "logging": (logging.root.level, len(logging.root.handlers)),
    }


def watch_ray():
    """Stand in for `ray.init`, so that a start without kiteray's guards is counted and does not happen."""
    from kiteray.execution.ray.patches import ray

    def init(real=ray.init, **options):
        starts.append(options.get("address"))
        if not options:
            raise AssertionError("Ray's automatic start")
        return real(**options)

    ray.init = init


class Overlap(kiteray.Observer):
    """Makes sure that both calls are connected at once."""

    def plan(self, topic, text):
        if topic == "Download":
            both_connected.wait(120)


def rank(seed):
    settings = {"scores": "ta", "resolution": 32 + 16 * seed, "actors": 1, "observer": Overlap()}
    return kiteray.rank(sys.argv[1], sys.argv[2], **settings).work.images_forwarded


def terminate():
    count = len(signals)
    os.kill(os.getpid(), signal.SIGTERM)
    while len(signals) == count:
        time.sleep(0.01)


signals, starts, both_connected = [], [], threading.Barrier(2)
signal.signal(signal.SIGTERM, lambda *_: signals.append("handled"))
before = state()
watch_ray()
with ThreadPoolExecutor(2) as threads:
    first, second = threads.submit(rank, 0), threads.submit(rank, 1)
    forwarded = [first.result()]
    terminate()
    forwarded.append(second.result())
terminate()
changed = [name for name, now in state().items() if now != before[name]]
left = [child.name() for child in psutil.Process().children(recursive=True) if child.status() != psutil.STATUS_ZOMBIE]
print(json.dumps({"forwarded": forwarded, "starts": starts, "signals": signals, "changed": changed, "left": left}))
