"""Which Ray the work runs on: the caller's, a cluster's, or an embedded one."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")  # or `uv run` uploads the current folder

import psutil
import ray
from ray._private import ray_constants

from kiteray.errors import ClusterError, InputError, one_line
from kiteray.execution.embedded import QUIET, embedded_ray, on_loopback

CONNECT_SECONDS = 5


@contextmanager
def connected(address: str | None, **embedded_options: Any) -> Iterator[bool]:
    """Yields whether the Ray is embedded. One that the caller has connected is used, and left connected."""
    if ray.is_initialized():
        yield False
    elif address in (None, "local"):
        with embedded_ray(**embedded_options):
            yield True
    else:
        _join(str(address), embedded_options.get("log_to_driver", False))
        try:
            yield False
        finally:
            ray.shutdown()


def nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def nodes_are_coming() -> bool:
    """Whether the autoscaler is starting any."""
    from ray.autoscaler.v2.sdk import get_cluster_status

    with suppress(Exception):  # no autoscaler answers, or this is a client that cannot ask
        status = get_cluster_status(ray.get_runtime_context().gcs_address, timeout=CONNECT_SECONDS)
        return bool(status.pending_nodes or status.pending_launches)
    return False


def _join(address: str, log_to_driver: bool) -> None:
    if address.startswith("http"):
        raise InputError(f"{address} is a dashboard's address, which is for `kiteray submit`; give HOST:6379 or auto")
    with ExitStack() as adjustments:
        if address != "auto" and _is_on_loopback_only(address):
            adjustments.enter_context(on_loopback())
        adjustments.enter_context(patch.object(ray_constants, "NUM_REDIS_GET_RETRIES", 1))  # or it tries for minutes
        try:
            ray.init(address=address, **QUIET | {"log_to_driver": log_to_driver})
        except Exception as error:  # a wrong version, token or node each has its own
            raise ClusterError(f"cannot join the Ray cluster at {address}: {one_line(error)}") from None


def _is_on_loopback_only(address: str) -> bool:
    """Ray replaces `localhost` with this machine's routable address. Raises if nothing answers at all."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("give HOST:PORT, ray://HOST:PORT or auto")
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(f"no Ray cluster answers at {address}: {error}") from None
    with suppress(psutil.AccessDenied):
        listening = (each.laddr for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN)
        hosts = {local.ip.removeprefix("::ffff:") for local in listening if local and local.port == parts.port}
        return parts.hostname in ("localhost", "127.0.0.1") and hosts == {"127.0.0.1"}
    return False
