"""Tickets: runs that were handed to a cluster or accepted by the service, and how far they have come."""

from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel

from kiteray.errors import InputError
from kiteray.store.runs import Records

FORMAT = 1

Status = Literal["queued", "running", "done", "failed", "cancelled"]


class JobRecord(BaseModel):
    format: int = FORMAT
    run_id: str
    created: str
    target: str
    status: Status = "queued"
    error: str | None = None
    dashboard: str | None = None
    """Of the cluster that has the job. None for the service's runs."""
    request: dict[str, Any] = {}
    """What the service needs in order to go on after a restart."""
    upload: str | None = None
    attempts: int = 0

    @property
    def is_open(self) -> bool:
        return self.status in ("queued", "running")


class JobRecords(Records):
    def __init__(self) -> None:
        super().__init__("tickets", FORMAT)

    def put(self, job: JobRecord) -> None:
        self.save(job.model_dump())

    def get(self, run_id: str) -> JobRecord:
        return self.read(self.location(run_id), JobRecord)

    def all(self) -> list[JobRecord]:
        """Oldest first, without any that cannot be opened."""
        jobs = []
        for run_id in self.ids():
            with suppress(InputError):
                jobs.append(self.get(run_id))
        return sorted(jobs, key=lambda job: job.created)


def all_run_ids() -> list[str]:
    """Finished or not, the newest first."""
    return sorted({*Records().ids(), *JobRecords().ids()}, reverse=True)
