"""How a run tells its caller about its plan, warnings and progress."""

import logging
import time

LOG = logging.getLogger("kiteray")
SECONDS_BETWEEN_LINES = 10


class Observer:
    """Receives a run's plan, warnings and progress. This class ignores them; subclass it to show or record them.

    A function that is given no observer writes to the `kiteray` logger: warnings at WARNING, and the rest at INFO.

    Example:
        >>> class Topics(kiteray.Observer):
        ...     def plan(self, topic, text):
        ...         if topic == "Models":
        ...             print("The models are chosen.")
        >>> ranking = kiteray.rank("./data", scores="probe", resolution=64, observer=Topics())
        The models are chosen.
    """

    def plan(self, topic: str, text: str) -> None:
        """Receive a line about what is going to be done.

        Args:
            topic: A word such as `Target` or `Models`. It is empty where the line adds to the one before.
            text: The line. It may hold names from your data.
        """

    def warn(self, text: str) -> None:
        """Receive something that the user should know before the result comes.

        Args:
            text: The warning. It may hold names from your data.
        """

    def progress(self, stage: str, done: float, total: float) -> None:
        """Receive how far a stage has come. This may be called from another thread than the caller's.

        Args:
            stage: The stage's name, such as `Extracting`.
            done: The work done so far, in units that each take about the same time.
            total: The stage's whole work. It shrinks when some of it proves needless.
        """


class Pace:
    """Estimates the time left in a stage, for logs and for the service's replies."""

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

    def is_due(self) -> bool:
        """Say whether it is time for another line of progress, and if so start the wait for the next."""
        if due := time.monotonic() - self._reported >= SECONDS_BETWEEN_LINES:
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
    """Counts the work done in one stage, and reports it to an observer."""

    def __init__(self, observer: Observer, stage: str, total: float) -> None:
        self._observer, self._stage, self._total, self._done = observer, stage, total, 0.0
        self.advance(0)

    def advance(self, work: float = 1) -> None:
        self._done += work
        self._observer.progress(self._stage, self._done, self._total)

    def count(self, work: float, done_now: bool) -> None:
        """Count work that was done just now, or drop work that was found in the cache."""
        (self.advance if done_now else self.drop)(work)

    def finish(self) -> None:
        self.drop(self._total - self._done)

    def drop(self, work: float) -> None:
        """Take out of the total some work that need not be done after all."""
        self._total -= work
        self.advance(0)
