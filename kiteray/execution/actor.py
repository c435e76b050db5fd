"""The Ray actor around a Worker. It has its process to itself, and tunes that for speed."""

import ctypes
import gc
import os
import platform
from functools import cached_property
from importlib import import_module
from typing import Any

from kiteray.execution.ray_internals import ray
from kiteray.execution.watchdog import posting_heartbeat
from kiteray.execution.worker import Worker

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


class ModelActor:
    """Imports torch at its first call, since the driver imports this class and a constructor that raises is fatal."""

    def __init__(self, threads: int, resident_bytes: int) -> None:
        os.environ["OMP_NUM_THREADS"] = str(threads)
        self._threads, self._resident_bytes = threads, resident_bytes
        keep_freed_memory()

    def node(self) -> str:
        return ray.get_runtime_context().get_node_id()

    def call(self, heartbeat: str, method: str, *arguments: Any) -> Any:
        with posting_heartbeat(heartbeat):
            return getattr(self._worker, method)(*arguments)

    @cached_property
    def _worker(self) -> Worker:
        # The libraries make a million lasting objects, which the garbage collector would walk again and again.
        gc.disable()
        try:
            import_module("kiteray.models.describe")
            gc.freeze()
        finally:
            gc.enable()
        import torch

        torch.set_num_threads(self._threads)
        torch.set_flush_denormal(True)  # untrained networks fade into denormals, which are slow
        return Worker("cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu", self._resident_bytes)


def keep_freed_memory() -> None:
    """Stop glibc from handing each large activation back to the kernel, only to fault it in for the next layer."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)
