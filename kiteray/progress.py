"""How a verb tells its caller what it is doing."""


class Observer:
    """Hears nothing; subclass it to show or record a run's progress."""

    def plan(self, topic: str, text: str) -> None:
        """One line of what is about to be done."""

    def warn(self, text: str) -> None:
        """Something that the user should know before the result comes."""

    def progress(self, stage: str, done: float, total: float) -> None:
        """Within a stage, equal steps of `done` take about equal time. `total` may shrink."""


class Meter:
    """The running count of one stage."""

    def __init__(self, observer: Observer, stage: str, total: float) -> None:
        self._observer, self._stage, self._total, self._done = observer, stage, total, 0.0
        self.advance(0)

    def advance(self, work: float = 1) -> None:
        self._done += work
        self._observer.progress(self._stage, self._done, self._total)

    def count(self, work: float, done_now: bool) -> None:
        (self.advance if done_now else self.drop)(work)

    def finish(self) -> None:
        self.drop(self._total - self._done)

    def drop(self, work: float) -> None:
        """Work that need not be done after all."""
        self._total -= work
        self.advance(0)
