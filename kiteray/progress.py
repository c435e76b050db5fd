"""How a run tells its caller about its plan, warnings and progress."""

import logging
import time

LOG = logging.getLogger("kiteray")
SECONDS_BETWEEN_LINES = 10


class Observer:
    """Hears nothing; subclass it to show or record a run's progress."""

    def plan(self, topic: str, text: str) -> None:
        """One line of what is about to be done."""

    def warn(self, text: str) -> None:
        """Something that the user should know before the result comes."""

    def progress(self, stage: str, done: float, total: float) -> None:
        """Within a stage, equal steps of `done` take about equal time. `total` may shrink."""


class Pace:
    """How far the current stage has come, and how long the rest should take."""

    def __init__(self) -> None:
        self.stage, self.share = "", 0.0
        self.seconds_left: float | None = None
        self._started = self._reported = self._first_share = 0.0

    def update(self, stage: str, done: float, total: float) -> None:
        now = time.monotonic()
        if stage != self.stage or not done:
            self._reported, self._first_share = now, 0
        self.stage, self.share = stage, min(1, done / total) if total > 0 else 0
        if not self._first_share:  # the first piece of work pays for starting up, so the clock starts after it
            self._started, self._first_share = now, self.share
        since = self.share - self._first_share
        is_telling = since > 0 and since >= min(2 * self._first_share, 0.2)
        self.seconds_left = (now - self._started) * (1 - self.share) / since if is_telling else None

    def is_due(self, seconds: float = SECONDS_BETWEEN_LINES) -> bool:
        """True once in so many seconds."""
        if due := time.monotonic() - self._reported >= seconds:
            self._reported = time.monotonic()
        return due

    def __str__(self) -> str:
        minutes, seconds = divmod(round(self.seconds_left or 0), 60)
        return f"{self.share:.0%}" + (f", about {minutes}:{seconds:02} left" if minutes or seconds else "")


class LogObserver(Observer):
    """Logs warnings at WARNING, and the plan and progress at INFO. It serves callers who give no observer."""

    def __init__(self, log: logging.Logger = LOG, run_id: str | None = None) -> None:
        self._log, self._prefix = log, f"run {run_id}: " if run_id else ""
        self.pace = Pace()

    def plan(self, topic: str, text: str) -> None:
        self._write(logging.INFO, topic, text)

    def warn(self, text: str) -> None:
        self._write(logging.WARNING, "Warning", text)

    def progress(self, stage: str, done: float, total: float) -> None:
        self.pace.update(stage, done, total)
        if self.pace.is_due():
            self.plan(stage, str(self.pace))

    def _write(self, level: int, topic: str, text: str) -> None:
        from kiteray.text import escape_controls

        self._log.log(level, "%s%s %s", self._prefix, topic, escape_controls(" ".join(text.splitlines())))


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
