"""The limits that leave a model out of a run."""

from kiteray.models.info import ModelFacts


def why_too_large(facts: ModelFacts, max_params: float | None, max_gflops: float | None) -> str | None:
    """Give the reason that a model is past the limits, or None if it is within them."""
    if max_params and facts.parameters > max_params:
        return f"{facts.parameters:,} parameters, past the limit of {max_params:,.0f}"
    if max_gflops and facts.gflops > max_gflops:
        return f"{facts.gflops:.3g} GFLOPs, past the limit of {max_gflops:g}"
    return None
