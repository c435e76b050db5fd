"""The application as a Ray Serve deployment: for `kiteray serve`, and for a Serve configuration."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastapi import FastAPI

from kiteray.execution.ray.patches import keep_replica_on_the_node_address, ray  # isort: skip
from ray import serve

from kiteray.errors import InputError
from kiteray.execution.ray.runtime import connected
from kiteray.service.application import create_application
from kiteray.service.config import ServiceConfig, token_digest
from kiteray.service.guards import is_loopback
from kiteray.service.job_runner import JobRunner
from kiteray.service.predictions import Labeller
from kiteray.store.cache import Cache
from kiteray.store.home import data_folder

NAME = "kiteray"


# One replica owns the queue. It reserves no CPU, because the model actors need them all.
@serve.deployment(name=NAME, max_ongoing_requests=256, max_queued_requests=1024, ray_actor_options={"num_cpus": 0})
@serve.ingress()
class Service:
    """The replica, which owns the queue of runs and answers the HTTP requests."""

    def __init__(self, config: ServiceConfig, token_digest: str | None, home: str | None, labeller: Any) -> None:
        if home:
            os.environ["KITERAY_HOME"] = home
        keep_replica_on_the_node_address()
        Cache().require_writable()
        self._config, self._token_digest = config.resolved(), token_digest
        self._runner, self._labeller = JobRunner(self._config), labeller

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_application(self._config, self._token_digest, self._runner, self._labeller.label.remote)

    def check_health(self) -> None:
        if not self._runner.thread.is_alive():
            raise RuntimeError("the runner has stopped")


def build(arguments: dict[str, Any]) -> Any:
    """The `import_path` of a Serve configuration. That may bind any address, so the token is required."""
    if not token_digest():
        raise InputError("set KITERAY_TOKEN where Ray runs: a Serve configuration may listen on any address")
    return Service.bind(ServiceConfig.of(arguments), token_digest(), None, Labeller.bind())  # type: ignore[attr-defined]


@contextmanager
def serving(
    host: str, port: int, address: str | None, metrics_port: int | None, config: ServiceConfig
) -> Iterator[None]:
    """Run the service for as long as this context is entered."""
    if not is_loopback(host) and not token_digest():
        raise InputError(f"set KITERAY_TOKEN before serving on {host}, which other machines can reach")
    config = config.resolved()
    Cache().require_writable()
    for wanted in filter(None, (port, metrics_port)):
        try:
            socket.create_server((host, wanted), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
        except OSError as error:
            raise InputError(f"cannot listen on {host}:{wanted}: {error.strerror}") from error
    home = str(data_folder()) if os.environ.get("KITERAY_HOME") else None
    with connected(address, log_to_driver=True, _metrics_export_port=metrics_port) as embedded:
        serve.start(
            proxy_location="HeadOnly",
            http_options={"host": host, "port": port},
            logging_config={"enable_access_log": False},
        )
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}  # where the data root and the store are
        options = {
            "ray_actor_options": {"num_cpus": 0, "label_selector": here},
            "logging_config": {"enable_access_log": False},
        }
        service, labeller = (each.options(**options) for each in (Service, Labeller))  # type: ignore[union-attr]
        try:
            serve.run(service.bind(config, token_digest(), home, labeller.bind()), name=NAME)
            yield
        finally:
            if not embedded:
                serve.delete(NAME)
