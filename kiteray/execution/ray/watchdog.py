"""The deadline of a remote call. A worker posts its heartbeat to Ray's key-value store, and the driver reads it."""

import asyncio
import json
import math
import os
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, NamedTuple

import psutil

from kiteray.errors import InputError
from kiteray.execution.ray.patches import delete_value, get_value, put_value, ray
from kiteray.models.heartbeat import listening
from kiteray.progress import Observer

TIMEOUT_SECONDS = 120
SECONDS_TO_FIRST_BEAT = 600  # a new worker imports torch first, perhaps from a slow network disk
POLLS_PER_TIMEOUT = 24
SECONDS_BETWEEN_POSTS = 0.5
IDLE_SHARE = 0.03  # of a core; Ray's own threads in a blocked worker use less


class Beat(NamedTuple):
    """A heartbeat as it is posted, with the process that sent it and the CPU time that this had used."""

    allowance: float
    node: str
    pid: int
    cpu_seconds: float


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
            put_value(key, json.dumps(Beat(allowance, context.get_node_id(), os.getpid(), time.process_time())))

    try:
        with listening(post):
            yield
    finally:
        if posted:
            delete_value(key)


class Watchdog:
    """Waits for remote calls, for as long as their heartbeats go on.

    A worker that is still computing is held to its CPU time, so a busy machine does not make it late.
    """

    def __init__(self, observer: Observer) -> None:
        self._observer, self._timeout = observer, _timeout()
        self._warned: set[str] = set()

    async def result(self, reference: Any, key: str, name: str) -> Any:
        """Await a call whose beats are posted under `key`, or raise `Stalled`. A warning calls the work `name`."""
        result, poll = asyncio.ensure_future(reference), self._timeout / POLLS_PER_TIMEOUT
        beat: Beat | None = None
        # Polls are counted in place of time, so that a suspended laptop does not look like a hang.
        silence, computed, allowed = 0.0, 0.0, float(max(SECONDS_TO_FIRST_BEAT, self._timeout))
        is_late = False
        try:
            while not (await asyncio.wait([result], timeout=poll))[0]:
                silence += poll
                if (latest := _latest(key)) and latest != beat:
                    beat, silence, computed, allowed = latest, 0, 0, latest.allowance * self._timeout
                elif is_late:
                    raise Stalled(f"{allowed:.0f} s")
                if silence >= allowed / 2 and name not in self._warned:
                    self._warned.add(name)
                    self._observer.warn(f"{name} has made no progress for {silence:.0f} s; it gets {allowed:.0f} s.")
                if silence >= allowed and beat:
                    used = await _cpu_seconds_since(beat)
                    if used - computed > IDLE_SHARE * (silence - computed):
                        silence = computed = used
                is_late = silence >= allowed  # one more poll, since a beat may have come meanwhile
            return result.result()
        finally:
            result.cancel()


def _latest(key: str) -> Beat | None:
    posted = get_value(key)
    return Beat(*json.loads(posted)) if posted else None


@ray.remote(num_cpus=0, max_retries=0)
def _cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


async def _cpu_seconds_since(beat: Beat) -> float:
    """Ask a worker's node, since the worker itself may hold the GIL. One that has gone has used none."""
    on_its_node = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(beat.node, soft=False)
    asked = _cpu_seconds.options(scheduling_strategy=on_its_node).remote(beat.pid)
    try:
        return await asyncio.wait_for(asked, SECONDS_TO_FIRST_BEAT) - beat.cpu_seconds
    except (TimeoutError, ray.exceptions.RayError):
        return 0


def _timeout() -> float:
    text = os.environ.get("KITERAY_TIMEOUT") or str(TIMEOUT_SECONDS)
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise InputError(f"KITERAY_TIMEOUT must be a whole number of seconds, such as 600, not {text!r}")
    return int(text)
