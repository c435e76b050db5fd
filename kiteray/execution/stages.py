"""A run's deadline, and the loop over stages. Each gives the candidates more images, and the clear losers leave."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from kiteray.errors import ModelError
from kiteray.execution.session import gather
from kiteray.progress import Meter, Observer
from kiteray.results.values import LeftOut

POLL_SECONDS = 0.05


class Named(Protocol):
    @property
    def name(self) -> str: ...


AnyCandidate = TypeVar("AnyCandidate", bound=Named)
Result = TypeVar("Result")
CountDone = Callable[[float, bool], None]
"""Reports some of a candidate's cost as done: just now if True, and otherwise in an earlier run."""
Reserve = float | Callable[[], float]
"""Seconds to keep for later work, or a function that gives them as things stand."""


@dataclass
class Stage(Generic[AnyCandidate, Result]):
    """One piece of work for every candidate, and the rule for who goes on after it."""

    name: str | None
    """As progress shows it; None to show none."""
    evaluate: Callable[[AnyCandidate, CountDone], Awaitable[Result]]
    cost: Callable[[AnyCandidate], float] = lambda _: 1
    survivors: Callable[[dict[AnyCandidate, Result]], Iterable[AnyCandidate]] = list
    results: dict[AnyCandidate, Result] = field(default_factory=dict)
    """Filled in as they come, so that a stage that the deadline cuts short still has some."""
    is_complete: bool = False


class Deadline:
    """The moment at which a budget runs out. It counts from `started`, a reading of `clock`, or from now."""

    clock: Callable[[], float] = staticmethod(time.monotonic)

    def __init__(self, budget: float | None, started: float | None = None) -> None:
        self._started, self._budget = self.clock() if started is None else started, budget or math.inf
        self._pauses, self._paused_at = 0, 0.0

    @property
    def elapsed(self) -> float:
        return (self._paused_at if self._pauses else self.clock()) - self._started

    @property
    def budget(self) -> float:
        return self._budget

    @property
    def remaining(self) -> float:
        return self._budget - self.elapsed

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Count no time for as long as any such context is entered."""
        if not self._pauses:
            self._paused_at = self.clock()
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self._started += self.clock() - self._paused_at

    async def allows(self, work: Coroutine[Any, Any, Any], reserve: Reserve = 0) -> bool:
        """Run `work`, or cancel it and return False once only `reserve` seconds remain."""
        task = asyncio.create_task(work)
        try:
            while not task.done() and self.remaining > (reserve() if callable(reserve) else reserve):
                await asyncio.wait([task], timeout=POLL_SECONDS)
        finally:
            if cancelled := task.cancel():
                await asyncio.wait([task])
        if not cancelled:
            task.result()
        return not cancelled


class StageLoop:
    """Takes candidates through stages, under one deadline and with one record of failures."""

    def __init__(self, deadline: Deadline, observer: Observer) -> None:
        self.deadline, self.observer = deadline, observer
        self.errors: dict[str, ModelError] = {}
        """By the name of the candidate that failed."""

    @property
    def failed(self) -> list[LeftOut]:
        return [LeftOut(model=name, reason=str(error)) for name, error in sorted(self.errors.items())]

    async def through(
        self, stages: Iterable[Stage[AnyCandidate, Any]], candidates: Sequence[AnyCandidate]
    ) -> Sequence[AnyCandidate]:
        """Take each stage's survivors to the next, whatever the time, and return those of the last."""
        for stage in stages:
            candidates = list(stage.survivors(await self.complete(stage, candidates)))
        return candidates

    async def complete(
        self, stage: Stage[AnyCandidate, Result], candidates: Sequence[AnyCandidate]
    ) -> dict[AnyCandidate, Result]:
        """Evaluate one stage, whatever the time. A candidate that fails is recorded, and the rest go on."""
        meter = Meter(self.observer if stage.name else Observer(), stage.name or "", sum(map(stage.cost, candidates)))

        async def attempt(candidate: AnyCandidate) -> None:
            left = stage.cost(candidate)

            def count(work: float, done_now: bool) -> None:
                nonlocal left
                left -= work
                meter.count(work, done_now)

            try:
                stage.results[candidate] = await stage.evaluate(candidate, count)
            except ModelError as error:
                self.fail(candidate.name, error)
            count(left, candidate in stage.results)

        # The costliest go first, so that no core rests at the end while another finishes a long piece.
        await gather(map(attempt, sorted(candidates, key=stage.cost, reverse=True)))
        stage.results = {each: stage.results[each] for each in candidates if each.name not in self.errors}
        stage.is_complete = True
        return stage.results

    def fail(self, name: str, error: ModelError) -> None:
        if name not in self.errors:
            self.errors[name] = error
            self.observer.warn(f"{name} failed: {error}")
            logging.getLogger("kiteray").debug("%s failed", name, exc_info=error)
