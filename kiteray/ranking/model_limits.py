"""The limits that leave a model out of a run before it is scored."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from kiteray.errors import abbreviate
from kiteray.execution.engine import Engine
from kiteray.execution.executor import Executor
from kiteray.execution.stages import CountDone, Stage
from kiteray.execution.worker import Worker
from kiteray.inference.export.sizes import exported_bytes
from kiteray.keys import key_of
from kiteray.models.catalogue.licences import why_not_commercial
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.info import ModelFacts
from kiteray.progress import Observer
from kiteray.results.target import TargetSummary
from kiteray.settings import LicenceRule, RankSettings
from kiteray.tasks import TASKS
from kiteray.text import byte_size
from kiteray.versions import versions


class Excess(NamedTuple):
    """A limit that a model is outside."""

    factor: float
    """The model's figure over the limit; infinite for a licence."""
    reason: str


class StaticLimits(Protocol):
    """The limits that need no timing, as settings hold them."""

    @property
    def max_params(self) -> float | None: ...
    @property
    def max_size(self) -> float | None: ...
    @property
    def max_gflops(self) -> float | None: ...
    @property
    def licence(self) -> LicenceRule: ...


def excesses(facts: ModelFacts, limits: StaticLimits, head_parameters: int = 0) -> Iterator[Excess]:
    """Yield each limit that a model is outside, of those that need no timing."""
    if limits.licence == "commercial" and (reason := why_not_commercial(facts.licence)):
        yield Excess(float("inf"), reason)
    if (most := limits.max_params) and facts.parameters > most:
        yield Excess(facts.parameters / most, f"{facts.parameters:,} parameters, past the limit of {most:,.0f}")
    if (most := limits.max_size) and (size := exported_bytes(facts.parameters + head_parameters, "int8")) > most:
        yield Excess(size / most, f"about {byte_size(size)} even as int8, past the limit of {byte_size(most)}")
    if (most := limits.max_gflops) and facts.gflops > most:
        yield Excess(facts.gflops / most, f"{facts.gflops:.3g} GFLOPs, past the limit of {most:g}")


class ModelLimits:
    """Checks a run's models against its limits, and keeps the reasons and the measured latencies."""

    def __init__(self, engine: Engine, settings: RankSettings, observer: Observer, target: TargetSummary) -> None:
        self._engine, self._settings, self._observer = engine, settings, observer
        self._outside: dict[str, Excess] = {}
        self._timed_with: dict[str, None] = {}
        self._doubts: list[str] = []
        self.head_parameters = TASKS[target.task].head_parameters(len(target.classes))
        self.latencies: dict[str, float] = {}

    def stages(self) -> list[Stage[ModelSource, Any]]:
        """List the stages whose survivors are within the limits."""
        settings, stages = self._settings, list[Stage[ModelSource, Any]]()
        if settings.limits_cost or settings.licence != "any":
            stages.append(Stage(None, self._check_facts, survivors=self._within))
        if settings.max_latency:
            stages.append(Stage("Latency", self._check_latency, survivors=self._within))
        return stages

    @property
    def reasons(self) -> dict[str, str]:
        return {name: excess.reason for name, excess in self._outside.items()}

    @property
    def notes(self) -> Iterator[str]:
        if self._timed_with:
            yield (
                f"Latency was measured on this machine, with {' or '.join(self._timed_with)}. It is the median time "
                "for one image at the size that was scored, without decoding."
            )
        yield from self._doubts
        if self._settings.licence == "commercial":
            yield "Models whose declared licence is non-commercial or unknown are left out."

    def closest(self) -> str:
        """Say which model came closest, for a run in which none is within the limits."""
        name, excess = min(self._outside.items(), key=lambda item: item[1].factor)
        if excess.factor == float("inf"):
            return "No model has a licence that is known to allow commercial use."
        return f"No model is within the limits. {name} came closest, with {excess.reason}."

    @cached_property
    def _here(self) -> Executor:
        """Works in this process, one call at a time. Workers that were starting would disturb the timing."""
        from kiteray.execution.in_process import InProcessExecutor

        return InProcessExecutor(self._settings.model_copy(update={"device": "cpu"}))

    @cached_property
    def _device(self) -> str:
        """A GPU is timed only if one is asked for, and this machine may lack the kind that a cluster has."""
        from kiteray.models.devices import choose_device

        return choose_device("cpu" if self._settings.device in ("cpu", "auto") else "auto", self._observer)

    async def _check_facts(self, source: ModelSource, _: CountDone) -> Excess | None:
        settings = self._settings
        is_timed = settings.max_latency is not None and not source.is_from_catalogue
        facts = await (
            self._here.describe(source, Worker.facts, settings.resolution) if is_timed else self._engine.facts(source)
        )
        return max(excesses(facts, settings, self.head_parameters), default=None)

    async def _check_latency(self, source: ModelSource, _: CountDone) -> Excess | None:
        from kiteray.inference.latency import Latency, measure_latency

        settings, cache, limit = self._settings, self._engine.cache, self._settings.max_latency or 0
        sizes = settings.resolution, settings.first_size
        key = key_of("latency", source.name, sizes, self._device, self._engine.machine, versions())
        known = None if source.path or source.is_code else cache.get(key)
        latency = Latency(*(known or await self._here.compute(measure_latency, source, *sizes, limit, self._device)))
        taken, how, is_measured = latency
        if is_measured:
            self._timed_with[how] = None
            cache.put(key, latency)
        elif taken <= limit:
            self._doubts.append(f"The latency of {source.name} is the most that its GFLOPs allow, since {how}.")
        self.latencies[source.name] = round(taken, 2)
        reason = f"{taken:,.1f} ms an image{' by its GFLOPs' * (not is_measured)}, past the limit of {limit:g} ms"
        return Excess(taken / limit, reason) if taken > limit else None

    def _within(self, found: dict[ModelSource, Excess | None]) -> list[ModelSource]:
        outside = {source.name: excess for source, excess in found.items() if excess}
        self._outside |= outside
        if outside:
            listed = abbreviate((f"{name} ({excess.reason})" for name, excess in outside.items()), 3)
            self._observer.plan("Left out", listed)
        return [source for source in found if source.name not in outside]
