"""Timing for ratios within one run."""

import time
from collections.abc import Callable


def fastest(*contenders: Callable[[], object], rounds: int = 3) -> list[float]:
    """Each contender's best time in seconds. They take turns, so a busy moment does not favour one."""
    best = [float("inf")] * len(contenders)
    for _ in range(rounds):
        for index, contender in enumerate(contenders):
            started = time.perf_counter()
            contender()
            best[index] = min(best[index], time.perf_counter() - started)
    return best
