"""Which of the ranked models `select` trains."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

CHEAP_SHARE = 0.25  # of the leader's GFLOPs


class Traits(Protocol):
    @property
    def gflops(self) -> float: ...
    @property
    def has_batch_norm(self) -> bool: ...


class Shortlist(NamedTuple):
    """Places in a ranking, counted from 0."""

    places: list[int]
    cheap_cnn: int | None
    """The one of them that is there for what training may add to it, and not for its score."""


def choose_shortlist(best_first: Sequence[Traits], top: int) -> Shortlist:
    """Take the best models and one cheap CNN, since far from ImageNet a CNN that scores poorly can finish first."""
    cnns = [place for place, model in enumerate(best_first) if model.has_batch_norm]
    cheap = (place for place in cnns if best_first[place].gflops <= CHEAP_SHARE * best_first[0].gflops)
    cheap_cnn = next(cheap, min(cnns, key=lambda place: best_first[place].gflops, default=None))
    wanted = dict.fromkeys(place for place in (0, cheap_cnn, *range(len(best_first))) if place is not None)
    places = sorted(list(wanted)[:top])
    return Shortlist(places, cheap_cnn if cheap_cnn in places else None)
