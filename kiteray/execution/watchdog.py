"""The deadline of a remote call. A worker posts its heartbeat to Ray's key-value store, and the driver reads it."""

import asyncio
import math
import os
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from kiteray.errors import InputError
from kiteray.execution.ray_internals import delete_value, get_value, put_value, ray
from kiteray.models.heartbeat import listening
from kiteray.progress import Observer

TIMEOUT_SECONDS = 120
SECONDS_TO_FIRST_BEAT = 600  # a new worker imports torch first, perhaps from a slow network disk
POLLS_PER_TIMEOUT = 24
SECONDS_BETWEEN_POSTS = 0.5


class Stalled(Exception):
    """A call's heartbeat has stopped. The message says for how long."""


@contextmanager
def posting_heartbeat(key: str) -> Iterator[None]:
    """On a worker, post the beats of the call under way under `key`, and end the call at a beat if it is cancelled."""
    context = ray.get_runtime_context()
    posted, posted_at = 0.0, -math.inf

    def post(allowance: float) -> None:
        nonlocal posted, posted_at
        if context.is_canceled():
            raise CancelledError
        if allowance != posted or time.monotonic() - posted_at > SECONDS_BETWEEN_POSTS:
            posted, posted_at = allowance, time.monotonic()
            put_value(key, f"{posted} {posted_at}")

    try:
        with listening(post):
            yield
    finally:
        if posted:
            delete_value(key)


class Watchdog:
    """Waits for remote calls, for as long as their heartbeats go on."""

    def __init__(self, observer: Observer) -> None:
        self._observer, self._timeout = observer, _timeout()
        self._warned: set[str] = set()

    async def result(self, reference: Any, key: str, name: str) -> Any:
        """Await a call whose beats are posted under `key`, or raise `Stalled`. A warning calls the work `name`."""
        result, poll = asyncio.ensure_future(reference), self._timeout / POLLS_PER_TIMEOUT
        # Polls are counted in place of time, so that a suspended laptop does not look like a hang.
        latest, silence, allowed = None, 0.0, max(SECONDS_TO_FIRST_BEAT, self._timeout)
        try:
            while not (await asyncio.wait([result], timeout=poll))[0]:
                silence += poll
                if (posted := get_value(key)) not in (None, latest):
                    latest, silence, allowed = posted, 0, float(posted.split()[0]) * self._timeout
                if silence >= allowed:
                    raise Stalled(f"{silence:.0f} s")
                if silence >= allowed / 2 and name not in self._warned:
                    self._warned.add(name)
                    self._observer.warn(f"{name} has made no progress for {silence:.0f} s; it gets {allowed:.0f} s.")
            return result.result()
        finally:
            result.cancel()


def _timeout() -> float:
    text = os.environ.get("KITERAY_TIMEOUT") or str(TIMEOUT_SECONDS)
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise InputError(f"KITERAY_TIMEOUT must be a whole number of seconds, such as 600, not {text!r}")
    return int(text)
