"""Slots for tasks that mostly wait, on a node's files or on its network. They take no actor's cores."""

from typing import Any

from kiteray.execution.ray.patches import ray
from kiteray.execution.ray.ray_tasks import TaskRunner
from kiteray.execution.ray.scheduler import Scheduler, Slot

AT_ONCE = 4


class Transfers:
    """A few slots for each purpose on each node. A slot's process starts with its first task."""

    def __init__(self) -> None:
        self._schedulers: dict[tuple[str, str], Scheduler] = {}
        self._runners: dict[Slot, Any] = {}

    def scheduler(self, purpose: str, node: str) -> Scheduler:
        if (purpose, node) not in self._schedulers:
            self._schedulers[purpose, node] = Scheduler()
            for _ in range(AT_ONCE):
                self._runners[slot := Slot(None, node)] = None
                self._schedulers[purpose, node].add(slot)
        return self._schedulers[purpose, node]

    def __contains__(self, slot: Slot) -> bool:
        return slot in self._runners

    def runner(self, slot: Slot) -> Any:
        if self._runners[slot] is None:
            pinned = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(slot.node, soft=False)
            self._runners[slot] = TaskRunner.options(scheduling_strategy=pinned).remote()  # type: ignore[attr-defined]
        return self._runners[slot]

    def kill(self, slot: Slot) -> None:
        """End a slot's process. Its next task starts another."""
        runner, self._runners[slot] = self._runners[slot], None
        if runner is not None and ray.is_initialized():
            ray.kill(runner)

    def close(self) -> None:
        for slot in self._runners:
            self.kill(slot)
