"""The embedded Ray, which is stopped so that it leaves no process and no file."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from kiteray.execution import cleanup
from kiteray.execution.ray.patches import start_ray, stop_ray
from kiteray.global_state import ignoring_warnings_beside_others

OBJECT_STORE_BYTES = 1 << 30
LONGEST_TEMP_FOLDER = 13  # Ray puts sockets far below it, and their paths end at 107 bytes. On Windows it uses ports


@contextmanager
def embedded_ray(**options: Any) -> Iterator[None]:
    """Run a Ray on this machine. With KITERAY_DEBUG set, its logs are kept."""
    short_enough = os.name == "nt" or len(tempfile.gettempdir()) <= LONGEST_TEMP_FOLDER
    folder = tempfile.mkdtemp(prefix="kiteray-", dir=None if short_enough else "/tmp")
    disposable = [] if os.environ.get("KITERAY_DEBUG") else [folder]
    if not disposable:
        logging.getLogger("kiteray").warning("Ray's logs are kept in %s/session_latest/logs", folder)
    with cleanup.watching(disposable) as watcher:
        try:
            with ignoring_warnings_beside_others("ray"):
                start_ray(object_store_memory=OBJECT_STORE_BYTES, _temp_dir=folder, **_confinement() | options)
            print(*(process.pid for process in _processes_using(folder)), sep="\n", file=watcher, flush=True)
            yield
        finally:
            ours = _processes_using(folder)
            stop_ray()
            cleanup.clear(disposable, ours)


def _confinement() -> dict[str, int]:
    """Limit Ray to the cores that this process is confined to. By itself it counts only a container's quota."""
    all_cores = os.cpu_count() or 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else all_cores
    return {"num_cpus": cores} if cores < all_cores else {}


def _processes_using(folder: str) -> list[psutil.Process]:
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if folder + os.sep in " ".join(child.cmdline()):
                found += [child, *child.children(recursive=True)]
    return found
