"""A Ray of our own: on loopback only, and stopped so that no process is left."""

import logging
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

import psutil
import ray
from ray._private import ray_constants
from ray._private.node import Node

from kiteray.execution import cleanup

OBJECT_STORE_BYTES = 1 << 30
LONGEST_TEMP_FOLDER = 13  # Ray puts sockets far below it, and their paths end at 107 bytes
QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


@contextmanager
def on_loopback() -> Iterator[None]:
    """Only this switch keeps Ray there. New processes read it from the environment; this one has read it already."""
    with (
        patch.dict(os.environ, {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        yield


@contextmanager
def embedded_ray(**options: Any) -> Iterator[None]:
    short_enough = len(tempfile.gettempdir()) <= LONGEST_TEMP_FOLDER
    folder = tempfile.mkdtemp(prefix="kiteray-", dir=None if short_enough else "/tmp")
    watcher = subprocess.Popen(
        [sys.executable, "-P", cleanup.__file__, folder], stdin=subprocess.PIPE, text=True, start_new_session=True
    )
    try:
        with (
            on_loopback(),
            patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"),
            # Without a dashboard this process serves usage statistics alone, and even with those turned off
            # it asks the clouds' metadata addresses where it is running.
            patch.object(Node, "start_api_server"),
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
        print(*(process.pid for process in _processes_using(folder)), sep="\n", file=watcher.stdin, flush=True)
        yield
    finally:
        ours = _processes_using(folder)
        ray.shutdown()
        cleanup.clear(folder, ours)
        watcher.kill()
        watcher.communicate()


def _confinement() -> dict[str, int]:
    """Ray counts a container's quota, but not the cores that this process is confined to."""
    all_cores = os.cpu_count() or 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else all_cores
    return {"num_cpus": cores} if cores < all_cores else {}


def _processes_using(folder: str) -> list[psutil.Process]:
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if f"{folder}/" in " ".join(child.cmdline()):
                found += [child, *child.children(recursive=True)]
    return found
