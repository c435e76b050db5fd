"""`kiteray serve`: the HTTP service."""

import signal
import time
from typing import Annotated

import typer

from kiteray_cli import options
from kiteray_cli.options import ENGINE, given, option
from kiteray_cli.terminal import Terminal


def serve(
    context: typer.Context,
    data_root: Annotated[
        str | None, option("The folder that targets lie under. Without it, only uploads are taken.", metavar="DIR")
    ] = None,
    port: Annotated[int, option("Default: 8000.", metavar="N", min=1, max=65535)] = 8000,
    host: Annotated[
        str, option("Default: 127.0.0.1. Another address needs KITERAY_TOKEN.", metavar="ADDRESS")
    ] = "127.0.0.1",
    models: Annotated[
        list[str] | None,
        option("Allow this model or wildcard. Default: the built-in zoos.", "--model", "-m", metavar="NAME"),
    ] = None,
    zoo: Annotated[list[str] | None, option("Allow this zoo's models.", metavar="NAME")] = None,
    max_queue: Annotated[int | None, option("Runs that may wait. Default: 32.", metavar="N")] = None,
    max_upload_mb: Annotated[int | None, option("The largest upload. Default: 2000.", metavar="MB")] = None,
    max_work: Annotated[
        int | None, option("The most passes of a 224 px image that a request may need. Default: 1000000.", metavar="N")
    ] = None,
    max_budget: Annotated[str | None, option("The longest budget of select. Default: 4h.", metavar="TIME")] = None,
    metrics_port: Annotated[
        int | None, option("Where the embedded Ray exports metrics.", metavar="N", min=1, max=65535)
    ] = None,
    address: Annotated[
        str | None,
        option("A Ray cluster to join: auto or HOST:PORT. Default: an embedded Ray.", panel=ENGINE, metavar="RAY"),
    ] = None,
    device: options.DeviceOption = None,
    actors: options.ActorsOption = None,
) -> None:
    """Serve rankings over HTTP until interrupted."""
    from kiteray.service.config import ServiceConfig
    from kiteray.service.deployment import serving

    config = ServiceConfig.of(given(context, "host", "port", "address", "metrics_port"))
    with serving(host, port, address, metrics_port, config):
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ray has replaced the handler
        Terminal().plan("Serving", f"http://{f'[{host}]' if ':' in host else host}:{port}, with its routes at /docs")
        while True:
            time.sleep(3600)  # Ctrl-C ends a sleep on every platform
