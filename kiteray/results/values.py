"""The parts that a ranking and a verification share."""

from pydantic import BaseModel

UNMEASURED = "the race or the time ended before it was measured"  # stored runs hold these words


class ScoreValue(BaseModel):
    """A score, with the ends of its 90% interval."""

    value: float | None
    low: float | None = None
    high: float | None = None
    reason: str | None = None
    """Why there is no value, or no interval."""

    def columns(self, name: str) -> dict[str, float | None]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


class LeftOut(BaseModel):
    """A model that has no result, and the reason."""

    model: str
    reason: str


class TradeOff(BaseModel):
    """Of the rows that cannot be told from the best, the best included, the names of the smallest and the fastest."""

    smallest: str
    fastest: str


def cut_name(model: str, layer: str | None) -> str:
    """Name a model that is cut after a layer, as `model#layer`."""
    return f"{model}#{layer}" if layer else model
