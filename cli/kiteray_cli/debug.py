"""`--debug`, which every command takes: whole tracebacks, and kiteray's log on standard error."""

import functools
import logging
import os
import re
from collections.abc import Callable
from inspect import Parameter, signature
from typing import Annotated, Any

from kiteray.progress import LOG
from kiteray_cli.options import declare, option

VARIABLE = "KITERAY_DEBUG"


def is_debugging() -> bool:
    return os.environ.get(VARIABLE) == "1"


def plain_traceback(text: str) -> str:
    """Take Ray's colours out of a traceback, and escape any other control codes."""
    from kiteray.text import escape_controls

    return escape_controls(re.sub(r"\x1b\[\d+m", "", text))


class _EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain_traceback(super().format(record))


def _start(wanted: bool) -> None:
    if wanted:
        os.environ[VARIABLE] = "1"
    if is_debugging() and not LOG.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(_EscapingFormatter("%(levelname)s %(message)s"))
        LOG.addHandler(handler)
        LOG.setLevel(logging.DEBUG)


Debug = Annotated[
    bool,
    option(
        "Show whole tracebacks, also a worker's, and keep Ray's logs.", "--debug", callback=_start, expose_value=False
    ),
]


def with_debug(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--debug` to a command's options. The command itself never sees it."""

    @functools.wraps(command)
    def run(debug: bool, **arguments: Any) -> None:
        command(**arguments)

    declare(run, signature(command), Parameter("debug", Parameter.KEYWORD_ONLY, annotation=Debug, default=False))
    return run
