"""The queue of runs, worked through one at a time by a thread that keeps the actors alive between them."""

import logging
import threading
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from kiteray.errors import KiterayError, one_line
from kiteray.execution.session import Session
from kiteray.progress import LogObserver
from kiteray.report.ranking import NothingRanked
from kiteray.selection.ranking import execute, prepare
from kiteray.service.config import ServiceConfig
from kiteray.service.intake import target_of
from kiteray.service.metrics import Metrics
from kiteray.service.schemas import Refusal
from kiteray.store.job_records import JobRecord, JobRecords, Status

RESIDENT_BYTES = 2 << 30
IDLE_SECONDS = 900
RETRY_AFTER_SECONDS = 30
MOST_ATTEMPTS = 3

log = logging.getLogger("ray.serve")


class JobObserver(LogObserver):
    """Logs a job's progress, and stops its run at the next report of progress once the job is cancelled."""

    def __init__(self, job: JobRecord) -> None:
        super().__init__(log, job.run_id)
        self.job = job

    def progress(self, stage: str, done: float, total: float) -> None:
        if self.job.status == "cancelled":
            raise CancelledError
        super().progress(stage, done, total)


class Runner:
    """Owns the service's jobs and the thread that runs them. It resumes those that a restart interrupted."""

    def __init__(self, config: ServiceConfig) -> None:
        self._config, self._store, self._metrics = config, JobRecords(), Metrics()
        self.jobs = {job.run_id: job for job in self._store.all() if not job.dashboard}
        self.current: JobObserver | None = None
        self._queue = [job for job in self.jobs.values() if job.is_open]
        for job in self._queue:
            job.status = "queued"
        self._changed = threading.Condition()
        self._session = Session(RESIDENT_BYTES)
        self.thread = threading.Thread(target=self._work, name="runner", daemon=True)
        self.thread.start()

    def require_room(self) -> None:
        """Refuse with 429 if the queue is full."""
        if len(self._queue) >= self._config.max_queue:
            message = f"{len(self._queue)} runs are waiting, which is the limit; try again later"
            raise Refusal(429, None, message, {"Retry-After": str(RETRY_AFTER_SECONDS)})

    def accept(self, job: JobRecord) -> None:
        """Store and queue a job. Once this returns, the job survives a restart."""
        with self._changed:
            try:
                self.require_room()
            except Refusal:
                self._discard_upload(job)
                raise
            self._store.put(job)
            self.jobs[job.run_id] = job
            self._queue.append(job)
            self._metrics.queued.set(len(self._queue))
            self._changed.notify()
        log.info("run %s: queued", job.run_id)

    def cancel(self, job: JobRecord) -> None:
        with self._changed:
            if job in self._queue:
                self._queue.remove(job)
            elif job.is_open:
                self._session.cancel()
            self._end(job, "cancelled")

    def _work(self) -> None:
        while True:
            with self._changed:
                job = self._queue.pop(0) if self._changed.wait_for(lambda: self._queue, IDLE_SECONDS) else None
                if job:
                    job.status, job.attempts = "running", job.attempts + 1
                    self.current = JobObserver(job)
                    self._metrics.queued.set(len(self._queue))
            if job and self.current:
                self._run(job, self.current)
                self.current = None
            with self._changed:  # `cancel` wakes this thread before it has marked the job
                frees_actors = job is None or job.status == "cancelled"
            if frees_actors:
                with suppress(CancelledError):
                    self._session.release_actors()

    def _run(self, job: JobRecord, observer: JobObserver) -> None:
        try:
            if job.attempts > MOST_ATTEMPTS:
                raise KiterayError(f"the service stopped {MOST_ATTEMPTS} times during this run")
            with self._changed:
                self._store.put(job)
            settings: dict[str, Any] = job.request | {"device": self._config.device, "actors": self._config.actors}
            models = settings.pop("models")
            if refused := set(models) - set(self._config.models):
                raise KiterayError(f"{refused.pop()} is no longer on this service's list of models")
            request = prepare(target_of(job, self._config), models, observer, settings, job.run_id)
            with self._session.as_current():
                work = execute(request, observer).work
        except CancelledError:
            return
        except Exception as error:
            if not isinstance(error, KiterayError):
                log.exception("run %s: unexpected error", job.run_id)
            self._end(job, "failed", str(error) if isinstance(error, NothingRanked) else one_line(error))
            return
        self._metrics.seconds.observe(work.seconds)
        if work.images_forwarded:
            self._metrics.images.inc(work.images_forwarded)
        self._end(job, "done")

    def _end(self, job: JobRecord, status: Status, error: str | None = None) -> None:
        with self._changed:
            if not job.is_open:
                return
            job.status, job.error = status, error
            self._store.put(job)
            self._metrics.queued.set(len(self._queue))
        self._discard_upload(job)
        self._metrics.runs.inc(tags={"status": status})
        log.info("run %s: %s%s", job.run_id, status, f": {error!r}" if error else "")

    def _discard_upload(self, job: JobRecord) -> None:
        if job.upload:
            with suppress(OSError):
                target_of(job, self._config).delete()
