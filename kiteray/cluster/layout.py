"""How many extractors the resources can hold, and what each gets."""

from collections.abc import Mapping
from dataclasses import dataclass

MEMORY_PER_ACTOR = 3 << 30
ACTORS_PER_GPU = 2  # one decodes or loads while the other computes
MOST_CPU_ACTORS = 8


@dataclass(frozen=True)
class Layout:
    actors: int
    cores: float
    gpus: float
    """Of each actor."""

    @property
    def threads(self) -> int:
        return max(1, int(self.cores))

    @property
    def shard_size(self) -> int:
        return 256 if self.gpus else 64

    def __str__(self) -> str:
        device = f"{self.actors * self.gpus:.3g} GPU" if self.gpus else "CPU"
        cores = f"{self.threads} core{'s' * (self.threads > 1)}"
        return (
            f"{device}, {self.actors} actors with {cores} each"
            if self.actors > 1
            else f"{device}, 1 actor with {cores}"
        )


def plan_layout(resources: Mapping[str, float], actors: int | None = None) -> Layout:
    cores, gpus = int(resources.get("CPU", 1)) or 1, int(resources.get("GPU", 0))
    if actors is None:
        room = max(1, int(resources.get("memory", 0)) // MEMORY_PER_ACTOR)
        most = min(cores, room, gpus * ACTORS_PER_GPU or MOST_CPU_ACTORS)
        # Of the counts that leave the fewest cores idle, the largest: actors scale better than threads.
        actors = most if gpus else max(range(most, most // 2, -1), key=lambda count: cores // count * count)
    per_gpu = -(-actors // gpus) if gpus else 0
    return Layout(actors, cores // actors or _share(cores, actors), _share(1, per_gpu) if gpus else 0)


def _share(whole: int, among: int) -> float:
    return whole * 10_000 // among / 10_000  # Ray counts in ten-thousandths
