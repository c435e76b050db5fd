"""The words for a search's trials, and for how it ended."""

from kiteray.results.verification import Ending
from kiteray.tasks.metrics import Metric

SHARES = {1: "all layers", 0.5: "last half", 0.25: "last quarter"}
ENDINGS: dict[Ending, str] = {
    "budget": "The search ended because its budget was spent. A larger --budget goes on from these trials.",
    "converged": "The search ended before its budget, because more training had stopped helping.",
    "limit": "The search ended before its budget, because the leader had reached the limit of --epochs.",
    "failed": "The search ended because its best trial could not go on. The winner is that trial as it stood before.",
}


def layers_in_words(trained_share: float) -> str:
    return SHARES.get(trained_share, f"last {trained_share:.0%}")


def candidate_in_words(model: str, size: int, recipe: str | None = None, trained_share: float = 1) -> str:
    return f"{model} at {size} px " + (f"({recipe}, {layers_in_words(trained_share)})" if recipe else "(head alone)")


def standing_in_words(candidate: str, images: int, epochs: float | None, metric: Metric, value: float) -> str:
    """Say how a candidate did in validation. A head has no `epochs`."""
    progress = f"from {images:,} images" if epochs is None else f"after {epochs:.1f} epochs"
    return f"{candidate}: {metric.format(value)} in validation {metric.label} {progress}"
