"""Starting an embedded Ray, and stopping it so that no process is left."""

import logging
import os
import shutil
import tempfile
import warnings
from contextlib import suppress
from typing import Any

import psutil

# Ray reads these when it is imported.
for _name, _value in {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # the only setting that keeps every listener on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}.items():
    os.environ.setdefault(_name, _value)

import ray  # noqa: E402

OBJECT_STORE_BYTES = 1 << 30
LONGEST_TEMP_FOLDER = 30  # Ray puts sockets below it, and their paths end at 107 bytes


class Runtime:
    """Uses the caller's Ray if one is connected; otherwise owns one for as long as it lives."""

    def __init__(self) -> None:
        self._folder: str | None = None
        self._others: set[psutil.Process] = set()
        if not ray.is_initialized():
            self._start()

    def resources(self) -> dict[str, float]:
        return ray.cluster_resources()

    def close(self) -> None:
        if self._folder is None:
            return
        ours = self._ray_processes()
        ray.shutdown()
        for process in ours:  # workers and agents take a moment to notice, and would outlive a short program
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(ours, timeout=0.5)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self) -> None:
        self._others = set(psutil.Process().children())
        short_enough = len(tempfile.gettempdir()) <= LONGEST_TEMP_FOLDER - len("/kiteray-12345678")
        self._folder = tempfile.mkdtemp(prefix="kiteray-", dir=None if short_enough else "/tmp")
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        # Left alone, Ray counts a container's quota but not the cores that this process is confined to.
        confined: dict[str, Any] = {"num_cpus": cores} if cores < (os.cpu_count() or 1) else {}
        with warnings.catch_warnings(action="ignore"):
            ray.init(
                address="local",
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                object_store_memory=OBJECT_STORE_BYTES,
                _temp_dir=self._folder,
                # Task workers would be ended after a second's rest, and each new one pays for its imports.
                _system_config={"idle_worker_killing_time_threshold_ms": 3_600_000},
                **confined,
            )

    def _ray_processes(self) -> list[psutil.Process]:
        found = []
        for child in set(psutil.Process().children()) - self._others:
            with suppress(psutil.Error):
                if self._folder and self._folder in " ".join(child.cmdline()):
                    found += [child, *child.children(recursive=True)]
        return found
