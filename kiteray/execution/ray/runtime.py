"""Which Ray the work runs on: the caller's, a cluster's, or an embedded one."""

import logging
import socket
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import psutil

from kiteray.errors import ClusterError, InputError, one_line
from kiteray.execution.ray.embedded import embedded_ray
from kiteray.execution.ray.patches import THREAD_PREFIX, join_ray, ray, stop_ray

CONNECT_SECONDS = 5
EMBEDDED = "local"


class _Connection:
    """The process's one connection to Ray, which lasts from its first user to its last."""

    def __init__(self) -> None:
        # One lasting thread opens and closes it. That is the lock, and Ray's processes end with the thread that
        # started them.
        self.thread = ThreadPoolExecutor(1, f"{THREAD_PREFIX}-ray")
        self._users: set[object] = set()
        self._address: str | None = None  # none while the caller's own Ray is in use
        self._closing = ExitStack()

    def open(self, user: object, address: str | None, options: dict[str, Any]) -> bool:
        if not self._users and not ray.is_initialized():
            options = {"log_to_driver": False, "logging_level": logging.ERROR} | options
            if address is None or address == EMBEDDED:
                self._closing.enter_context(embedded_ray(**options))
            else:
                _join(address, options)
                self._closing.callback(stop_ray)
            self._address = address or EMBEDDED
        elif self._address and self._address != (address or EMBEDDED):
            raise InputError(f"another call in this process is using the Ray at {self._address}; only one can be used")
        self._users.add(user)
        return self._address == EMBEDDED

    def close(self, user: object) -> None:
        self._users.discard(user)
        if not self._users:
            self._address = None
            self._closing.close()


_connection = _Connection()


@contextmanager
def connected(address: str | None, **options: Any) -> Iterator[bool]:
    """Connect to Ray, and yield whether it is embedded. One that the caller has connected is used and left so."""
    user = object()
    try:
        yield _connection.thread.submit(_connection.open, user, address, options).result()
    finally:
        _connection.thread.submit(_connection.close, user).result()


def nodes(without_gpus: Collection[str] = ()) -> list[dict[str, float]]:
    """List each living node's resources. Those whose ids are in `without_gpus` count as having no GPU."""
    living = (node for node in ray.nodes() if node["Alive"])
    return [node["Resources"] | ({"GPU": 0} if node["NodeID"] in without_gpus else {}) for node in living]


def nodes_are_coming() -> bool:
    """Whether the autoscaler is starting any nodes."""
    from ray.autoscaler.v2.sdk import get_cluster_status

    with suppress(Exception):  # no autoscaler answers, or this is a client that cannot ask
        status = get_cluster_status(ray.get_runtime_context().gcs_address, timeout=CONNECT_SECONDS)
        return bool(status.pending_nodes or status.pending_launches)
    return False


def _join(address: str, options: dict[str, Any]) -> None:
    if address.startswith("http"):
        raise InputError(f"{address} is a dashboard's address, which is for `kiteray submit`; give HOST:6379 or auto")
    on_loopback = address != "auto" and _is_on_loopback_only(address)
    try:
        join_ray(address, on_loopback, log_to_driver=options["log_to_driver"], logging_level=options["logging_level"])
    except Exception as error:  # a wrong version, token or node each has its own
        raise ClusterError(f"cannot join the Ray cluster at {address}: {one_line(error)}") from error


def _is_on_loopback_only(address: str) -> bool:
    """Whether a cluster listens on loopback alone, where Ray would look for it at this machine's routable address."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("give HOST:PORT, ray://HOST:PORT or auto")
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(f"no Ray cluster answers at {address}: {error}") from error
    with suppress(psutil.AccessDenied):
        listening = (each.laddr for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN)
        hosts = {local.ip.removeprefix("::ffff:") for local in listening if local and local.port == parts.port}
        return parts.hostname in ("localhost", "127.0.0.1") and hosts == {"127.0.0.1"}
    return False
