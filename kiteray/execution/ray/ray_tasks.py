"""What a CPU worker runs."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from kiteray.data.images.preprocessing import Geometry
from kiteray.data.images.resizing import pixel_batches
from kiteray.execution.ray.driver_files import using_files
from kiteray.execution.ray.patches import ray
from kiteray.execution.ray.watchdog import posting_heartbeat
from kiteray.models.heartbeat import beat
from kiteray.settings import Rendering

TASK_ALLOWANCE = 30  # in timeouts, since scores, heads and downloads have no heartbeat of their own


def task(heartbeat: str, threads: int, kept: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function. Its `kept` results stay in the object store, and are followed by a None to wait for."""
    with threadpool_limits(threads), posting_heartbeat(heartbeat):
        beat(TASK_ALLOWANCE)
        result = function(*arguments)
    return (*result, None) if kept else result


# Retries are bounded, because Ray would repeat a task that is killed for memory without end.
remote_task = ray.remote(num_cpus=0, max_retries=1)(task)


@ray.remote(num_cpus=0, max_retries=0)
def warm_up() -> None:
    """Import what fitting a head needs, before any work waits for that."""
    import_module("sklearn.linear_model")


@ray.remote(num_cpus=0)
class TaskRunner:
    """A lasting process for tasks. A node without CPUs ends its own after a second's rest, and a new one is slow."""

    def task(self, *arguments: Any) -> Any:
        return task(*arguments)


def in_a_list(function: Callable[..., Any], *arguments: Any) -> list[Any]:
    return [function(*arguments)]


def decode(
    files: Mapping[str, bytes], geometries: list[Geometry], rendering: Rendering, threads: int
) -> list[np.ndarray]:
    return pixel_batches(list(files.values()), geometries, rendering, threads)


def decode_to(write: Callable[[np.ndarray], None], *arguments: Any) -> None:
    using_files(write, *decode(*arguments))
