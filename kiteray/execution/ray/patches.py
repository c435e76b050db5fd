"""Every patch of Ray's internals, and the import of Ray itself.

The patches keep Ray off the network, so none has a fallback. pyproject.toml pins the tested version instead, and
tests/execution/ray/test_patches.py fails when one of these names moves.
"""

import faulthandler
import os
import secrets
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any
from unittest.mock import patch

import psutil  # noqa: F401  (before Ray's own copy of it can take its name)

from kiteray.global_state import keeping_random_state

THREAD_PREFIX = "kiteray"
# Ray lowers its workers' priority, so any busy program starves them, and Serve kills a proxy that is slow to start.
ON_A_BUSY_MACHINE = {"RAY_worker_niceness": "0", "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60"}
NAMESPACE = b"kiteray"


@contextmanager
def _caller_undisturbed(**environment: str) -> Iterator[None]:
    """Set these variables for a while. Then undo them, and what importing or starting Ray does to the process."""
    before, path, excepthook = dict(os.environ), list(sys.path), sys.excepthook
    had_faulthandler = faulthandler.is_enabled()
    os.environ.update(environment)
    try:
        with keeping_random_state():
            yield
    finally:
        # Only these, and one at a time: other threads may be using the environment.
        for name in {*environment, "PYTHONBREAKPOINT", *(name for name in os.environ if name.startswith("RAY_"))}:
            if name in before:
                os.environ[name] = before[name]
            else:
                os.environ.pop(name, None)
        sys.path[:] = [entry for entry in sys.path if entry in path or not entry.endswith("thirdparty_files")]
        sys.excepthook = excepthook
        if not had_faulthandler:
            faulthandler.disable()


with _caller_undisturbed():
    import ray
    from ray._private import auto_init_hook, ray_constants, worker
    from ray._private.node import Node
    from ray.experimental import internal_kv


class _NotOnOurThreads:
    """Ray's switch for starting by itself when it is not running. That start would skip the patches below."""

    def __init__(self, elsewhere: Any) -> None:
        self._elsewhere = elsewhere

    def __bool__(self) -> bool:
        return bool(self._elsewhere) and not threading.current_thread().name.startswith(THREAD_PREFIX)


auto_init_hook.enable_auto_connect = _NotOnOurThreads(auto_init_hook.enable_auto_connect)


def start_ray(**options: Any) -> None:
    """Start a Ray that listens on loopback only and reports to nobody."""
    _make_token()
    with (
        # Without a dashboard this process serves usage statistics alone, and even with those turned off
        # it asks the clouds' metadata addresses where it is running.
        patch.object(Node, "start_api_server"),
        _caller_undisturbed(RAY_USAGE_STATS_ENABLED="0", **ON_A_BUSY_MACHINE),
    ):
        # Task workers would be ended after a second's rest, and each new one pays for its imports.
        config = {"idle_worker_killing_time_threshold_ms": 3_600_000}
        _init(True, address="local", include_dashboard=False, _system_config=config, **options)


def _make_token() -> None:
    """Write the token that Ray would write at its first start, since it announces that from native code."""
    file = Path.home() / ".ray/auth_token"
    if not (os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH") or file.exists()):
        with suppress(OSError):  # another run has just made it, or Ray will say why it cannot be made
            file.parent.mkdir(mode=0o700, exist_ok=True)
            with NamedTemporaryFile("w", dir=file.parent) as whole:
                print(secrets.token_hex(32), end="", file=whole, flush=True)
                os.link(whole.name, file)


def join_ray(address: str, on_loopback: bool, **options: Any) -> None:
    """Connect to a running cluster, and give up at once if it does not answer."""
    with patch.object(ray_constants, "NUM_REDIS_GET_RETRIES", 1):
        _init(on_loopback, address=address, **options)


def _init(on_loopback: bool, **options: Any) -> None:
    constants: dict[str, Any] = {
        "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": True,  # it would replace the caller's SIGTERM handler
        "ENABLE_RAY_CLUSTER": ray_constants.ENABLE_RAY_CLUSTER and not on_loopback,
    }
    if "RAY_ENABLE_UV_RUN_RUNTIME_ENV" not in os.environ:
        constants["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = False  # or `uv run` uploads the current folder
    # New processes read the switch for loopback from the environment; this one has read it already.
    environment = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"} if on_loopback else {}
    with (
        _caller_undisturbed(**environment),
        patch.multiple(ray_constants, **constants),
        # This thread would announce each worker's death on standard output, which is for results alone.
        patch.object(worker, "listen_error_messages"),
    ):
        ray.init(**options)


def stop_ray() -> None:
    """Disconnect, and stop Ray if this process started it."""
    with keeping_random_state():
        ray.shutdown()


def put_value(key: str, value: str) -> None:
    """Write to the cluster's key-value store, which is how a busy worker can reach the driver."""
    internal_kv._internal_kv_put(key, value, namespace=NAMESPACE)


def get_value(key: str) -> Any:
    return internal_kv._internal_kv_get(key, namespace=NAMESPACE)


def delete_value(key: str) -> None:
    internal_kv._internal_kv_del(key, namespace=NAMESPACE)


def job_submission_client(address: str) -> Any:
    """Make a client of the Jobs API at `address`, whatever RAY_ADDRESS says. Its import disturbs the process too."""
    with _caller_undisturbed(RAY_API_SERVER_ADDRESS=address):
        from ray.job_submission import JobSubmissionClient

        class Client(JobSubmissionClient):
            """Ray keeps a package that no job holds for ten minutes after it was last asked about."""

            _uploaded: tuple[str, ...] = ()

            def _upload_package_if_needed(self, *arguments: Any, **options: Any) -> str:
                self._uploaded += (super()._upload_package_if_needed(*arguments, **options),)
                if not all(map(self._package_exists, self._uploaded)):
                    raise TimeoutError("the upload is so slow that the cluster has dropped a piece of it")
                return self._uploaded[-1]

        return Client(address)


def keep_replica_on_the_node_address() -> None:
    """Call this in a Serve replica's constructor. After that it opens a gRPC port, by default on every interface."""
    from ray.serve._private import replica

    add_port, host = replica.add_port_to_grpc_server, ray.util.get_node_ip_address()
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, f"[{host}]:0" if ":" in host else f"{host}:0")
