"""Which workers can touch the driver's files: its cache, its scratch folder and its target."""

import asyncio
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psutil

from kiteray.execution.ray.patches import ray
from kiteray.execution.ray.watchdog import SECONDS_TO_FIRST_BEAT
from kiteray.store.home import cache_folder, scratch_folder
from kiteray.store.location import Location


class FileTrouble(Exception):
    """Carries the `OSError` of a worker that used the driver's files. It ends the run, and is no model's fault."""


def using_files(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except OSError as error:
        raise FileTrouble(error) from error


async def node_with_files(embedded: bool) -> str | None:
    """The driver's node, or None if its workers do not have its files, as in another container or as another user."""
    if embedded and cache_folder().is_local:  # a bucket's credentials may have been set after Ray started
        return ray.get_runtime_context().get_node_id()
    markers = [folder / f".{uuid.uuid4().hex}" for folder in (cache_folder(), Location.of(scratch_folder()))]
    try:
        for marker in markers:
            marker.write(b"")
        with suppress(Exception):  # a client has no node, and each file system refuses in its own way
            node = ray.get_runtime_context().get_node_id()
            pinned = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
            user = _user_of.options(scheduling_strategy=pinned).remote(markers)
            if await asyncio.wait_for(user, SECONDS_TO_FIRST_BEAT) == psutil.Process().username():
                return node
        return None
    finally:
        for marker in markers:
            marker.delete()


@ray.remote(num_cpus=0, max_retries=0)
def _user_of(markers: Sequence[Location]) -> str:
    """Name the user that this worker runs as, if it can read and write each marker."""
    for marker in markers:
        marker.write(marker.read())
    return psutil.Process().username()
