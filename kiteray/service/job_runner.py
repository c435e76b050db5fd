"""The queue of runs, worked through one at a time by a thread that keeps the actors alive between them."""

import logging
import threading
from collections import deque
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace

from kiteray.errors import KiterayError, one_line
from kiteray.execution.session import Session
from kiteray.models.heartbeat import listening
from kiteray.pipeline.flow import execute
from kiteray.pipeline.image_readers import worker_reader
from kiteray.pipeline.request import draw_request, open_inputs
from kiteray.pipeline.run import Ranking
from kiteray.progress import LogObserver
from kiteray.service import workload
from kiteray.service.config import ServiceConfig
from kiteray.service.intake import settings_of, target_of
from kiteray.service.monitoring import ServiceMetrics
from kiteray.service.results import public_message
from kiteray.service.schemas import Refusal
from kiteray.service.uploads import KEPT_PREFIX, KeptUploads
from kiteray.store.job_records import JobRecord, JobRecords, Status

RESIDENT_BYTES = 2 << 30
IDLE_SECONDS = 900
RETRY_AFTER_SECONDS = 30
MOST_ATTEMPTS = 3
MOST_PLAN_LINES = 50

log = logging.getLogger("ray.serve")


class Cancelled(Exception):
    """Ends a cancelled job's run. A `CancelledError` would leave the event loop as one that ends the thread too."""


class JobObserver(LogObserver):
    """Logs a job's progress and keeps its plan. It stops the run at its next report once the job is cancelled."""

    def __init__(self, job: JobRecord) -> None:
        super().__init__(log, job.run_id)
        self.job, self.lines = job, deque[str](maxlen=MOST_PLAN_LINES)
        self.leader: str | None = None

    def plan(self, topic: str, text: str) -> None:
        self.stop_if_cancelled()
        self.lines.append(f"{topic}: {text}" if topic else text)
        if topic == "Leader":
            self.leader = text
        super().plan(topic, text)

    def warn(self, text: str) -> None:
        self.lines.append(f"Warning: {text}")
        super().warn(text)

    def progress(self, stage: str, done: float, total: float) -> None:
        self.stop_if_cancelled()
        self.pace.update(stage, done, total)
        if self.pace.is_due():
            super().plan(stage, str(self.pace))

    def stop_if_cancelled(self) -> None:
        if self.job.status == "cancelled":
            raise Cancelled


class JobRunner:
    """Owns the service's jobs and the thread that runs them. It resumes those that a restart interrupted."""

    def __init__(self, config: ServiceConfig) -> None:
        self._config, self._store, self._metrics = config, JobRecords(), ServiceMetrics()
        self.jobs = {job.run_id: job for job in self._store.all() if not job.dashboard}
        self.current: JobObserver | None = None
        self._queue = [job for job in self.jobs.values() if job.is_open]
        for job in self._queue:
            job.status = "queued"
        self.uploads = KeptUploads(config.max_queue, self._uploads_in_use)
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
            is_running = job.status == "running"
            if job in self._queue:
                self._queue.remove(job)
            self._end(job, "cancelled")  # first, so that the run's end is not taken for a failure
            if is_running:
                self._session.cancel()

    def _work(self) -> None:
        while True:
            self.uploads.sweep()
            with self._changed:
                job = self._queue.pop(0) if self._changed.wait_for(lambda: self._queue, IDLE_SECONDS) else None
                if job:
                    job.status, job.attempts = "running", job.attempts + 1
                    self.current = JobObserver(job)
                    self._metrics.queued.set(len(self._queue))
            if job and self.current:
                self._run(job, self.current)
                self.current = None
            with self._changed:  # so that `cancel` has finished, and cannot reach the next work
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
            with self._session.as_current():
                work = self._execute(job, observer).work
        except BaseException as error:  # no run may end this thread, and asyncio's CancelledError is no Exception
            if job.is_open and isinstance(error, KiterayError):
                log.info("run %s: %r", job.run_id, one_line(error))
            elif job.is_open:
                log.exception("run %s: unexpected error", job.run_id)
            self._end(job, "failed", public_message(error, self._config))
            return
        self._metrics.seconds.observe(work.seconds)
        if work.images_forwarded:
            self._metrics.images.inc(work.images_forwarded)
        self._end(job, "done")

    def _execute(self, job: JobRecord, observer: JobObserver) -> Ranking:
        settings, models = settings_of(job.request, self._config), job.request["models"]
        if refused := set(models) - set(self._config.models):
            raise KiterayError(f"{refused.pop()} is no longer on this service's list of models")
        inputs = open_inputs(target := target_of(job, self._config), models, settings)
        workload.require_within(self._config.max_work, settings, len(models), inputs.target)
        # The stored run says where its target is, so that a colleague can verify it by its id. Replies leave that out.
        inputs = replace(inputs, paths={} if job.upload else {job.target: target.prefix + target.path})
        # Reading a target reports no progress, but it has a heartbeat.
        with worker_reader(settings, observer) as reader, listening(lambda _: observer.stop_if_cancelled()):
            return execute(draw_request(inputs, observer, reader, job.run_id), observer)

    def _uploads_in_use(self) -> set[str | None]:
        return {job.upload for job in list(self.jobs.values()) if job.is_open}

    def _end(self, job: JobRecord, status: Status, error: str | None = None) -> None:
        with self._changed:
            if not job.is_open:
                return
            job.status, job.error = status, error
            try:
                self._store.put(job)
            except OSError:  # after a restart the run is taken up again
                log.exception("run %s: its status cannot be stored", job.run_id)
            self._metrics.queued.set(len(self._queue))
        self._discard_upload(job)
        self._metrics.runs.inc(tags={"status": status})
        log.info("run %s: %s", job.run_id, status)

    def _discard_upload(self, job: JobRecord) -> None:
        if job.upload and not job.upload.startswith(KEPT_PREFIX):
            with suppress(OSError):
                target_of(job, self._config).delete()
