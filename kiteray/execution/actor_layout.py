"""How many actors the nodes can hold, and what each gets."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kiteray.models.info import FEATURES, ModelInfo
from kiteray.text import count_of

MEMORY_PER_ACTOR = 3 << 30
ACTORS_PER_GPU = 2  # one loads while the other computes
GPU_MEMORY_PER_SMALL_MODEL = 8 << 30
SMALL_PARAMETERS, SMALL_GFLOPS = 100e6, 25  # ViT-B at 224 px is within both
MOST_CPU_ACTORS_PER_NODE = 8
MOST_ACTORS = 256
SHARDS_PER_ACTOR = 16
CORES_PER_TRIAL = 8  # a small batch cannot keep many more busy
APPLE_GPU = re.compile(r"accelerator_type:M\d(-\w+)?")

Node = Mapping[str, float]


@dataclass(frozen=True)
class ActorLayout:
    """The number and the size of a run's actors."""

    actors: int = field(compare=False)
    """How many actors fit now."""
    most: int
    """How many to ask for, as nodes come."""
    cores: float
    gpus: float
    """Like `cores`, the share of each actor."""
    gpu_kind: str = "cuda"
    lent: int = field(default=0, compare=False)
    """How many of a GPU actor's cores it lends, each to a CPU worker or to a further actor for small models."""
    nodes: int = field(default=1, compare=False)

    @property
    def trials(self) -> int:
        """How many trials train at once."""
        if self.gpus:
            return max(1, self.actors)
        nodes = max(1, min(self.nodes, self.actors))
        return nodes * trials_on(int(self.actors * self.cores) // nodes, self.actors // nodes)

    @property
    def threads(self) -> int:
        return max(1, int(self.cores))

    def shard_size(self, images: int = 0) -> int:
        """On CPUs, many images go in larger shards, for as long as each actor still gets many of those."""
        return 256 if self.gpus else min(256, max(64, images // (SHARDS_PER_ACTOR * max(2, self.actors))))

    def sharers(self, gpu_memory: int) -> int:
        """How many further actors for small models fit in one actor's share. Half of its cores stay CPU workers."""
        return max(0, min(int(gpu_memory * self.gpus) // GPU_MEMORY_PER_SMALL_MODEL, (self.lent + 1) // 2) - 1)

    def room_on(self, node: Node) -> int:
        by_cores = node.get("CPU", 0) / self.cores
        return int(min(by_cores, node.get("GPU", 0) / self.gpus) if self.gpus else by_cores)

    def __str__(self) -> str:
        if not self.actors:
            return f"the cluster is asked for a first node with a {'GPU' if self.gpus else 'CPU'}"
        cores = count_of(self.threads, "core")
        share = f"{self.gpus:.2g} GPU and {cores}" if self.gpus else cores
        actors = f"1 actor with {share}" if self.actors == 1 else f"{self.actors} actors with {share} each"
        return f"{self.gpu_kind.upper() if self.gpus else 'CPU'}, {actors}"


def plan_layout(
    nodes: Sequence[Node], device: str = "auto", actors: int | None = None, fixed: bool = True
) -> ActorLayout:
    """Plan equal actors of a size that the smallest node takes. A `fixed` set of nodes cannot grow."""
    on_gpus = any(node.get("GPU") and node.get("CPU") for node in nodes) if device == "auto" else device != "cpu"
    usable = [node for node in nodes if node.get("CPU", 0) >= 1 and (node.get("GPU") or not on_gpus)]
    if not usable:
        return ActorLayout(0, actors or MOST_ACTORS, 1, on_gpus / ACTORS_PER_GPU)
    counts = [_count_on(node, on_gpus) for node in usable]
    if actors:
        wanted = -(-actors // len(usable))
        counts = [wanted if fixed else min(wanted, int(node["CPU"])) for node in usable]
    cores = min(node["CPU"] // count or _share(node["CPU"], count) for node, count in zip(usable, counts, strict=True))
    per_gpu = min(-(-count // node["GPU"]) for node, count in zip(usable, counts, strict=True)) if on_gpus else 0
    shape = ActorLayout(0, 0, cores, _share(1, per_gpu) if on_gpus else 0)
    room = sum(counts) if fixed else sum(map(shape.room_on, usable))
    most = actors or (room if fixed else MOST_ACTORS)
    is_apple = any(APPLE_GPU.fullmatch(resource) for node in usable for resource in node)
    by_memory = min(_by_memory(node) // count for node, count in zip(usable, counts, strict=True))
    lent = max(1, min(shape.threads, by_memory) - 1) if on_gpus else 0
    return ActorLayout(min(room, most), most, shape.cores, shape.gpus, "mps" if is_apple else "cuda", lent, len(usable))


def trials_on(cores: int, actors: int) -> int:
    """Count the trials that share one node's CPUs."""
    return max(1, min(actors, cores // CORES_PER_TRIAL))


def is_small(info: ModelInfo) -> bool:
    """Whether many actors may run such a model on one GPU at once."""
    return info.extents[FEATURES].parameters <= SMALL_PARAMETERS and info.gflops <= SMALL_GFLOPS


def _by_memory(node: Node) -> int:
    return max(1, int(node.get("memory", 0)) // MEMORY_PER_ACTOR)


def _count_on(node: Node, on_gpus: bool) -> int:
    cores, by_memory = int(node["CPU"]), _by_memory(node)
    if on_gpus:
        return min(cores, by_memory, max(1, int(node["GPU"] * ACTORS_PER_GPU)))
    most = min(cores, by_memory, MOST_CPU_ACTORS_PER_NODE)
    # Of the counts that leave the fewest cores idle, the largest: actors scale better than threads.
    return max(range(most, most // 2, -1), key=lambda count: cores // count * count)


def _share(whole: float, among: float) -> float:
    return whole * 10_000 // among / 10_000  # Ray counts in ten-thousandths
