"""Opening stored runs."""

import os
from collections.abc import Iterator
from pathlib import Path

from kiteray.errors import InputError, KiterayError
from kiteray.jobs.tracking import refreshed
from kiteray.progress import Observer
from kiteray.report.ranking import Ranking
from kiteray.store.job_records import JobRecord, JobRecords, all_run_ids
from kiteray.store.location import Location
from kiteray.store.runs import Records, match_run


def load_run(run: str | os.PathLike[str]) -> Ranking:
    """A finished run by its id, a part of that, or `latest`; or a run that was saved as a JSON file."""
    found = look_up(run)
    if isinstance(found, JobRecord):
        raise KiterayError(describe_job(found))
    return found


def look_up(run: str | os.PathLike[str]) -> Ranking | JobRecord:
    """The run's result or, if it has none, its ticket. A submitted run's cluster is asked first."""
    records = Records()
    if Path(run).suffix == ".json" and Path(run).is_file():
        return records.read(Location.of(run), Ranking)
    run_id = match_run(str(run), all_run_ids())
    if run_id not in records.ids():
        job = refreshed(JobRecords().get(run_id))
        if run_id not in records.ids():
            return job
    return records.read(records.location(run_id), Ranking)


def stored_runs(observer: Observer) -> Iterator[Ranking | JobRecord]:
    """Newest first, as last seen. One that cannot be opened is reported, and left as it is."""
    records, jobs = Records(), JobRecords()
    finished = set(records.ids())
    for run_id in all_run_ids():
        try:
            yield records.read(records.location(run_id), Ranking) if run_id in finished else jobs.get(run_id)
        except InputError as error:
            observer.warn(str(error))


def describe_job(job: JobRecord) -> str:
    state = {"failed": "failed", "cancelled": "was cancelled"}.get(job.status, f"is {job.status}")
    return f"Run {job.run_id} {state}" + (f": {job.error}" if job.error else ".")
