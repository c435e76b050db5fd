"""About how long scoring takes, in the GFLOPs of a forward pass that takes as long, and how to cut it into pieces."""

from collections.abc import Collection

from kiteray.scores.halves import why_no_halves
from kiteray.scores.held_out import penalties_at_once
from kiteray.scores.labels import Labels
from kiteray.scores.measure import PARTS
from kiteray.scores.regions import COMPONENTS
from kiteray.scores.table import SCORES

PIECE_GFLOPS = 50  # about a second on one core, so that starting a task is a small share of it
WHOLE_IN_HALVES = 4  # it has twice the rows, and is always in float64
EIGH = 10  # a decomposition of width d takes as long as this many d³ multiply-adds
PER_CELL = 300  # the multiply-adds that take as long as the passes over one feature or output of one image


def plan_pieces(labels: Labels, width: int, names: Collection[str]) -> list[tuple[list[int], float]]:
    """Cut `PARTS` into runs of at least `PIECE_GFLOPS` where they cost that much, each with its cost."""
    if labels.regions is not None:  # every piece would have to reduce the rows again
        return [(list(PARTS), _cost_of_regions(labels, width, names))]
    half = _cost_of_half(labels, width, names)
    pieces: list[tuple[list[int], float]] = []
    for part in PARTS[:1] if why_no_halves(labels) else PARTS:
        parts, cost = pieces.pop() if pieces and pieces[-1][1] < PIECE_GFLOPS else ([], 0.0)
        pieces.append(([*parts, part], cost + (half if part else WHOLE_IN_HALVES * half)))
    return pieces


def _cost_of_regions(labels: Labels, width: int, names: Collection[str]) -> float:
    rows = labels.values[..., 0].size
    half = rows / 2 * (COMPONENTS**2 + width * PER_CELL / 2) + EIGH * COMPONENTS**3
    return (6 * rows * width * COMPONENTS + len(names) * len(PARTS) * half) / 1e9 if names else 0


def _cost_of_half(labels: Labels, width: int, names: Collection[str]) -> float:
    """The probe's two scores share one fit. Each of the others is taken to cost half of a decomposition."""
    rows, columns = (len(labels) + 1) // 2, len(labels.counts) if labels.has_classes else labels.values.shape[1]
    rank, outputs = min(rows, width), columns * penalties_at_once(rows * columns)
    decomposition = rows * width * (1.5 * rank + PER_CELL) + EIGH * rank**3
    others = sum(not SCORES[name].follows_metric for name in names)
    probe = decomposition + rows * outputs * (rank + PER_CELL) if others < len(names) else 0
    return (probe + others * decomposition / 2) / 1e9
