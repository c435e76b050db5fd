"""What a search has learnt so far: each candidate's validations, and its failure if it had one."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

from kiteray.search.candidates import Candidate
from kiteray.tasks.base import Metrics, Risk
from kiteray.tasks.flips import Flip

LEAST_GAIN = 0.02  # in risk, which makes it a share of the mistakes
RUINOUS = 0.25  # in risk, beyond the noise
RECOVERY_IMAGES = 500  # a trial that is far behind sooner may still catch up
NEW_HEAD_IMAGES = 1500  # a new head trails a fitted one for about so long


@dataclass(frozen=True)
class Snapshot:
    """A candidate as it was validated."""

    candidate: Candidate
    images: int
    """Those that a head was fitted to, or that a trial's steps have taken, repeats included."""
    metrics: Metrics
    risk: Risk
    checkpoint: str | None = None
    steps: int = 0
    seconds: float = 0
    """What the steps since the snapshot before took."""
    halvings: int = 0
    spread: float | None = None
    """For a linear head, its `FittedHead.spread`."""
    cut: float = 0
    """For tags and boxes, the logit from which it predicts best on the validation images."""
    flips: tuple[Flip, ...] = field(default=(), compare=False)
    """Those that validation has allowed for its next steps. It stays the same model when one is added."""


@dataclass
class History:
    """The snapshots of each candidate, the latest last."""

    snapshots: dict[Candidate, list[Snapshot]] = field(default_factory=dict)
    failures: dict[Candidate, str] = field(default_factory=dict)

    def add(self, snapshot: Snapshot) -> None:
        self.snapshots.setdefault(snapshot.candidate, []).append(snapshot)

    def latest(self, candidate: Candidate) -> Snapshot | None:
        return self.snapshots[candidate][-1] if candidate in self.snapshots else None

    def images(self, candidate: Candidate) -> int:
        return latest.images if (latest := self.latest(candidate)) else 0

    def sound(self) -> Iterator[Snapshot]:
        return (each for own in self.snapshots.values() for each in own if not self.is_ruined(each))

    def is_ruined(self, snapshot: Snapshot) -> bool:
        """Whether a trial has fallen so far behind its start that its rate must be too high."""
        recipe, start = snapshot.candidate.recipe, self._start(snapshot.candidate)
        if not recipe or not start or (recipe.new_head and snapshot.images < NEW_HEAD_IMAGES):
            return False
        return snapshot.risk.value > start[0].risk.value + RUINOUS + 2 * snapshot.risk.noise

    def is_in_doubt(self, candidate: Candidate) -> bool:
        """Whether a trial's latest validation is clearly worse than its start, or than one of its own."""
        if not (candidate.recipe and (latest := self.latest(candidate))):
            return False
        others = *self._start(candidate), *self.snapshots[candidate]
        return (
            self.is_ruined(latest)
            or latest.risk.value > min(each.risk.value for each in others) + 3 * latest.risk.noise
        )

    def can_go_on(self, candidate: Candidate) -> bool:
        """Whether a candidate is worth more work. A failure also rules out the same recipe in a costlier form."""
        if candidate in self.failures or (candidate.head in self.failures and candidate.head not in self.snapshots):
            return False
        if (latest := self.latest(candidate)) or not (recipe := candidate.recipe):
            return not (latest and latest.images >= RECOVERY_IMAGES and self.is_ruined(latest))
        ruined = [each for each, own in self.snapshots.items() if self.is_ruined(own[-1])]
        alike = [
            each.size <= candidate.size and each.recipe.trained_share <= recipe.trained_share
            for each in {*self.failures, *ruined}
            if each.model == candidate.model and each.recipe and each.recipe.kind == recipe.kind
        ]
        return len(alike) < 2 and not any(alike)

    def has_converged(self, candidate: Candidate, least_images: int) -> bool:
        """Whether a trial has taken `least_images`, and the last two thirds of its steps have gained nothing."""
        own = self.snapshots.get(candidate, [])
        if not candidate.recipe or not own or own[-1].images < least_images:
            return False
        earlier = [each.risk.value for each in own if 3 * each.images <= own[-1].images]
        later = [each.risk.value for each in own[len(earlier) :]]
        # The best of many later validations would be a lucky one.
        return own[-1].risk.is_least or (bool(earlier) and median(later) > min(earlier) - LEAST_GAIN)

    def _start(self, candidate: Candidate) -> list[Snapshot]:
        """Give the first validation of a trial's head, if any. A whole model does not start from that head."""
        return self.snapshots.get(candidate if candidate.is_whole else candidate.head, [])[:1]
