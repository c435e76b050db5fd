"""The queue of runs, worked through one at a time by a thread that keeps the pool alive between them."""

import logging
import threading
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from kiteray.errors import KiterayError, NothingRanked, one_line
from kiteray.execution.session import Session
from kiteray.progress import LogObserver
from kiteray.selection.ranking import carry_out, prepare
from kiteray.service.config import ServiceConfig
from kiteray.service.intake import target_of
from kiteray.service.metrics import Metrics
from kiteray.service.schemas import Refusal
from kiteray.store.job_records import Status, Ticket, Tickets

RESIDENT_BYTES = 2 << 30
IDLE_SECONDS = 900
RETRY_AFTER_SECONDS = 30
MOST_ATTEMPTS = 3

log = logging.getLogger("ray.serve")


class Watcher(LogObserver):
    """Ends the run at its next sign of life once its ticket is cancelled."""

    def __init__(self, ticket: Ticket) -> None:
        super().__init__(log, ticket.run_id)
        self.ticket = ticket

    def progress(self, stage: str, done: float, total: float) -> None:
        if self.ticket.status == "cancelled":
            raise CancelledError
        super().progress(stage, done, total)


class Runner:
    def __init__(self, config: ServiceConfig) -> None:
        self._config, self._store, self._metrics = config, Tickets(), Metrics()
        self.tickets = {ticket.run_id: ticket for ticket in self._store.all() if not ticket.dashboard}
        self.current: Watcher | None = None
        self._queue = [ticket for ticket in self.tickets.values() if ticket.is_open]
        for ticket in self._queue:
            ticket.status = "queued"
        self._changed = threading.Condition()
        self._session = Session(RESIDENT_BYTES)
        self.thread = threading.Thread(target=self._work, name="runner", daemon=True)
        self.thread.start()

    def require_room(self) -> None:
        if len(self._queue) >= self._config.max_queue:
            message = f"{len(self._queue)} runs are waiting, which is the limit; try again later"
            raise Refusal(429, None, message, {"Retry-After": str(RETRY_AFTER_SECONDS)})

    def accept(self, ticket: Ticket) -> None:
        """Once this returns, the run survives a restart."""
        with self._changed:
            try:
                self.require_room()
            except Refusal:
                self._discard_upload(ticket)
                raise
            self._store.put(ticket)
            self.tickets[ticket.run_id] = ticket
            self._queue.append(ticket)
            self._metrics.queued.set(len(self._queue))
            self._changed.notify()
        log.info("run %s: queued", ticket.run_id)

    def cancel(self, ticket: Ticket) -> None:
        with self._changed:
            if ticket in self._queue:
                self._queue.remove(ticket)
            elif ticket.is_open:
                self._session.cancel()
            self._end(ticket, "cancelled")

    def _work(self) -> None:
        while True:
            with self._changed:
                ticket = self._queue.pop(0) if self._changed.wait_for(lambda: self._queue, IDLE_SECONDS) else None
                if ticket:
                    ticket.status, ticket.attempts = "running", ticket.attempts + 1
                    self.current = Watcher(ticket)
                    self._metrics.queued.set(len(self._queue))
            if ticket and self.current:
                self._run(ticket, self.current)
                self.current = None
            with self._changed:  # `cancel` wakes this thread before it has marked the ticket
                frees_actors = ticket is None or ticket.status == "cancelled"
            if frees_actors:
                with suppress(CancelledError):
                    self._session.release_actors()

    def _run(self, ticket: Ticket, watcher: Watcher) -> None:
        try:
            if ticket.attempts > MOST_ATTEMPTS:
                raise KiterayError(f"the service stopped {MOST_ATTEMPTS} times during this run")
            with self._changed:
                self._store.put(ticket)
            settings: dict[str, Any] = ticket.request | {"device": self._config.device, "actors": self._config.actors}
            models = settings.pop("models")
            if refused := set(models) - set(self._config.models):
                raise KiterayError(f"{refused.pop()} is no longer on this service's list of models")
            order = prepare(target_of(ticket, self._config), models, watcher, settings, ticket.run_id)
            with self._session.as_current():
                work = carry_out(order, watcher).work
        except CancelledError:
            return
        except Exception as error:
            if not isinstance(error, KiterayError):
                log.exception("run %s: unexpected error", ticket.run_id)
            self._end(ticket, "failed", str(error) if isinstance(error, NothingRanked) else one_line(error))
            return
        self._metrics.seconds.observe(work.seconds)
        if work.images_forwarded:
            self._metrics.images.inc(work.images_forwarded)
        self._end(ticket, "done")

    def _end(self, ticket: Ticket, status: Status, error: str | None = None) -> None:
        with self._changed:
            if not ticket.is_open:
                return
            ticket.status, ticket.error = status, error
            self._store.put(ticket)
            self._metrics.queued.set(len(self._queue))
        self._discard_upload(ticket)
        self._metrics.runs.inc(tags={"status": status})
        log.info("run %s: %s%s", ticket.run_id, status, f": {error!r}" if error else "")

    def _discard_upload(self, ticket: Ticket) -> None:
        if ticket.upload:
            with suppress(OSError):
                target_of(ticket, self._config).delete()
