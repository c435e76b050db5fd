"""The limit on one request's work, which is counted in passes of a 224 px image through a network."""

import math

from kiteray.data.sampling import DEFAULT_SIZE, default_size
from kiteray.data.target import Target
from kiteray.errors import InputError
from kiteray.settings import RankSettings

USUAL_SIDE = 224
LEAST_SIDE = 64  # a smaller image saves little, and its features take as much room
PASSES_TO_BUILD_A_NETWORK = 100


def passes(settings: RankSettings, models: int, target: Target | None = None) -> float:
    """Count a request's passes. Without the `target`, it is taken to have few classes and as many images as asked."""
    usable = target.usable() if target else []
    images = len(usable) if target else math.inf
    default = default_size(len(target.strata(usable))) if target else DEFAULT_SIZE
    sample = images if settings.probe_size == "all" else min(images, settings.probe_size or default)
    side = settings.resolution or USUAL_SIDE
    twin_side = side if settings.twin_resolution == "full" else settings.twin_resolution
    twins = settings.twins if settings.runs_twins else 0

    def of_a_network(count: float, side: int) -> float:
        return PASSES_TO_BUILD_A_NETWORK + count * (max(side, LEAST_SIDE) / USUAL_SIDE) ** 2

    each = of_a_network(settings.seeds * sample, side)
    of_twins = settings.seeds * twins * of_a_network(sample, twin_side) if twins else 0
    models += bool(settings.reference_model)
    return models * each + (models if settings.runs_own_twins else 1) * of_twins  # a budget bounds any training


def require_within(most: int, settings: RankSettings, models: int, target: Target) -> None:
    """Refuse a request that takes more than `most` passes."""
    if (needed := passes(settings, models, target)) > most:
        raise InputError(
            f"this request needs about {needed:,.0f} passes of a {USUAL_SIDE} px image through a network, and this "
            f"service's limit is {most:,}; ask for fewer models, seeds, twins or images, or a lower resolution"
        )
