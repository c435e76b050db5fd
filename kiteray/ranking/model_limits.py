"""The limits that leave a model out of a run before it is scored."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from kiteray.errors import abbreviate
from kiteray.execution.engine import Engine
from kiteray.execution.executor import Executor
from kiteray.execution.stages import CountDone, Stage
from kiteray.execution.worker import Worker
from kiteray.models.catalogue.licences import why_not_commercial
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.info import ModelFacts
from kiteray.progress import Observer
from kiteray.settings import LicenceRule, RankSettings


class Excess(NamedTuple):
    """A limit that a model is outside."""

    factor: float
    """The model's figure over the limit; infinite for a licence."""
    reason: str


def excesses(
    facts: ModelFacts, max_params: float | None, max_gflops: float | None, licence: LicenceRule
) -> Iterator[Excess]:
    """Yield each limit that a model is outside, of those that need no timing."""
    if licence == "commercial" and (reason := why_not_commercial(facts.licence)):
        yield Excess(float("inf"), reason)
    if max_params and facts.parameters > max_params:
        reason = f"{facts.parameters:,} parameters, past the limit of {max_params:,.0f}"
        yield Excess(facts.parameters / max_params, reason)
    if max_gflops and facts.gflops > max_gflops:
        yield Excess(facts.gflops / max_gflops, f"{facts.gflops:.3g} GFLOPs, past the limit of {max_gflops:g}")


class ModelLimits:
    """Checks a run's models against its limits, and keeps the reasons and the measured latencies."""

    def __init__(self, engine: Engine, settings: RankSettings, observer: Observer) -> None:
        self._engine, self._settings, self._observer = engine, settings, observer
        self._outside: dict[str, Excess] = {}
        self._hardware: str | None = None
        self.latencies: dict[str, float] = {}

    def stages(self) -> list[Stage[ModelSource, Any]]:
        """List the stages whose survivors are within the limits."""
        settings, stages = self._settings, list[Stage[ModelSource, Any]]()
        if settings.max_params or settings.max_gflops or settings.licence != "any":
            stages.append(Stage(None, self._check_facts, survivors=self._within))
        if settings.max_latency:
            stages.append(Stage("Latency", self._check_latency, survivors=self._within))
        return stages

    @property
    def reasons(self) -> dict[str, str]:
        return {name: excess.reason for name, excess in self._outside.items()}

    @property
    def notes(self) -> Iterator[str]:
        if self._hardware:
            yield (
                f"Latency was measured on this machine, with {self._hardware}, before any model ran. It is the median "
                "time of a float32 PyTorch pass of one image at the size in use, without decoding."
            )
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
        """This machine's, which is timed. It may lack the kind of GPU that a cluster is asked for."""
        from kiteray.models.devices import choose_device

        return choose_device("cpu" if self._settings.device == "cpu" else "auto", self._observer)

    async def _check_facts(self, source: ModelSource, _: CountDone) -> Excess | None:
        settings = self._settings
        is_timed = settings.max_latency is not None
        facts = await (
            self._here.describe(source, Worker.facts, settings.resolution) if is_timed else self._engine.facts(source)
        )
        return max(excesses(facts, settings.max_params, settings.max_gflops, settings.licence), default=None)

    async def _check_latency(self, source: ModelSource, _: CountDone) -> Excess | None:
        from kiteray.models.latency import measure_latency

        settings, limit = self._settings, self._settings.max_latency or 0
        taken, self._hardware = await self._here.compute(measure_latency, source, settings.resolution, self._device)
        self.latencies[source.name] = round(taken, 2)
        reason = f"{taken:,.1f} ms an image, past the limit of {limit:g} ms"
        return Excess(taken / limit, reason) if taken > limit else None

    def _within(self, found: dict[ModelSource, Excess | None]) -> list[ModelSource]:
        outside = {source.name: excess for source, excess in found.items() if excess}
        self._outside |= outside
        if outside:
            listed = abbreviate((f"{name} ({excess.reason})" for name, excess in outside.items()), 3)
            self._observer.plan("Left out", listed)
        return [source for source in found if source.name not in outside]
