"""A Ray of our own: on loopback only, and stopped so that no process is left."""

import logging
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

import psutil
import ray
from ray._private import ray_constants

OBJECT_STORE_BYTES = 1 << 30
LONGEST_TEMP_FOLDER = 13  # Ray puts sockets far below it, and their paths end at 107 bytes
QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


@contextmanager
def embedded_ray(**options: Any) -> Iterator[None]:
    short_enough = len(tempfile.gettempdir()) <= LONGEST_TEMP_FOLDER
    folder = tempfile.mkdtemp(prefix="kiteray-", dir=None if short_enough else "/tmp")
    try:
        # Only this switch keeps every listener on loopback. Ray's own processes read it from the
        # environment, and this one read it when Ray was imported.
        with (
            patch.dict(os.environ, {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}),
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            warnings.catch_warnings(action="ignore"),
        ):
            ray.init(
                address="local",
                include_dashboard=False,
                object_store_memory=OBJECT_STORE_BYTES,
                _temp_dir=folder,
                # Task workers would be ended after a second's rest, and each new one pays for its imports.
                _system_config={"idle_worker_killing_time_threshold_ms": 3_600_000},
                **QUIET | _confinement() | options,
            )
        yield
    finally:
        ours = _processes_using(folder)
        ray.shutdown()
        for process in ours:  # workers and agents take a moment to notice, and would outlive a short program
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(ours, timeout=0.5)
        shutil.rmtree(folder, ignore_errors=True)


def _confinement() -> dict[str, int]:
    """Ray counts a container's quota, but not the cores that this process is confined to."""
    all_cores = os.cpu_count() or 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else all_cores
    return {"num_cpus": cores} if cores < all_cores else {}


def _processes_using(folder: str) -> list[psutil.Process]:
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if folder in " ".join(child.cmdline()):
                found += [child, *child.children(recursive=True)]
    return found
