"""The models of a run, as some are left out or fail."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from kiteray.errors import ModelError
from kiteray.execution.session import gather
from kiteray.models.info import ModelFacts
from kiteray.models.names import ModelSource
from kiteray.progress import Observer

Result = TypeVar("Result")


class CandidateSet:
    def __init__(
        self, sources: Sequence[ModelSource], observer: Observer, failed: dict[str, str] | None = None
    ) -> None:
        self.running = list(sources)
        self.failed = {} if failed is None else failed
        self.excluded: dict[str, str] = {}
        self._observer = observer

    async def each(self, step: Callable[[ModelSource], Awaitable[Result]]) -> dict[ModelSource, Result]:
        """Take every running model through a step. One that fails is recorded, and the rest go on."""
        results: dict[ModelSource, Result] = {}

        async def attempt(source: ModelSource) -> None:
            try:
                results[source] = await step(source)
            except ModelError as error:
                self.failed[source.name] = str(error)
                self._observer.warn(f"{source.name} failed: {error}")

        await gather(map(attempt, self.running))
        self.running = [source for source in self.running if source in results]
        return {source: results[source] for source in self.running}

    def exclude(self, source: ModelSource, reason: str) -> None:
        self.running.remove(source)
        self.excluded[source.name] = reason


def why_too_large(facts: ModelFacts, max_params: float | None, max_gflops: float | None) -> str | None:
    if max_params and facts.parameters > max_params:
        return f"{facts.parameters:,} parameters, past the limit of {max_params:,.0f}"
    if max_gflops and facts.gflops > max_gflops:
        return f"{facts.gflops:.3g} GFLOPs, past the limit of {max_gflops:g}"
    return None
