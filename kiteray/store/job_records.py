"""Job records: runs that were handed to a cluster or accepted by the service, and how far they have come."""

from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel

from kiteray.errors import InputError
from kiteray.store.runs import Records

FORMAT = 1

Status = Literal["queued", "running", "done", "failed", "cancelled"]


class JobRecord(BaseModel):
    """The status of a run that was submitted to a cluster or to the service."""

    format: int = FORMAT
    run_id: str
    created: str
    target: str
    status: Status = "queued"
    error: str | None = None
    dashboard: str | None = None
    """The dashboard of the cluster that has the job. None for the service's runs."""
    request: dict[str, Any] = {}
    """What the service needs in order to go on after a restart."""
    upload: str | None = None
    attempts: int = 0

    @property
    def is_open(self) -> bool:
        return self.status in ("queued", "running")


class JobRecords(Records):
    """The stored job records, in the home folder's `tickets`."""

    def __init__(self) -> None:
        super().__init__("tickets", FORMAT)

    def put(self, job: JobRecord) -> None:
        self.save(job.model_dump())

    def get(self, run_id: str) -> JobRecord:
        return self.read(self.location(run_id), JobRecord)

    def all(self) -> list[JobRecord]:
        """Every job record that can be opened, oldest first."""
        jobs = []
        for run_id in self.ids():
            with suppress(InputError):
                jobs.append(self.get(run_id))
        return sorted(jobs, key=lambda job: job.created)


def all_run_ids() -> list[str]:
    """The ids of all runs, finished or not, newest first."""
    return sorted({*Records().ids(), *JobRecords().ids()}, reverse=True)
