"""`load_run`, and the look-ups behind `kiteray runs`."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from kiteray.errors import InputError, KiterayError
from kiteray.jobs.tracking import refreshed
from kiteray.pipeline.run import Ranking
from kiteray.progress import Observer
from kiteray.store.job_records import JobRecord, JobRecords, all_run_ids
from kiteray.store.location import Location
from kiteray.store.runs import Records, match_run


def load_run(run: str | os.PathLike[str]) -> Ranking:
    """Open a finished run. For a submitted run that has no result yet, its cluster is asked for one.

    Args:
        run: The run's id, a part of it that no other id has, `latest`, or the path of a run that was saved as JSON.
            `latest` passes over runs in which no model was ranked.

    Returns:
        The run's `Ranking`.

    Raises:
        InputError: There is no such run, or its file is damaged or needs a newer kiteray.
        ClusterError: The cluster that has the run cannot be reached.
        KiterayError: The run is still under way, failed or was cancelled.

    Example:
        >>> ranking = kiteray.load_run("latest")
        >>> kiteray.load_run(ranking.run_id).best == ranking.best
        True
    """
    found = look_up(run)
    if isinstance(found, JobRecord):
        raise KiterayError(describe_job(found))
    return found


def look_up(run: str | os.PathLike[str]) -> Ranking | JobRecord:
    """Open a run's result or, if it has none, its job record. A submitted run's cluster is asked first."""
    records = Records()
    if Path(run).suffix == ".json" and Path(run).is_file():
        return records.read(Location.of(run), Ranking)
    if str(run) != "latest" or not all_run_ids():
        return _open(match_run(str(run), all_run_ids()))
    for found in map(_open, all_run_ids()):
        if isinstance(found, JobRecord) or found.ranking:
            return found
    raise InputError("there is no latest run, since no stored run ranked a model; see `kiteray runs list`")


def _open(run_id: str) -> Ranking | JobRecord:
    found = _stored(run_id, Records().ids(), JobRecords().ids())
    if isinstance(found, JobRecord) and found.is_open:
        refreshed(found)
        return _stored(run_id, Records().ids(), [run_id])
    return found


def _stored(run_id: str, runs: Collection[str], jobs: Collection[str]) -> Ranking | JobRecord:
    """Open a run or its job. A selection stores its ranking before it trains, and that is not yet the job's result."""
    records = Records()
    if run_id not in runs:
        return JobRecords().get(run_id)
    run = records.read(records.location(run_id), Ranking)
    return JobRecords().get(run_id) if run.is_unfinished and run_id in jobs else run


def stored_runs(observer: Observer) -> Iterator[Ranking | JobRecord]:
    """Yield the stored runs, newest first, and ask no cluster. One that cannot be opened gives a warning."""
    runs, jobs = set(Records().ids()), set(JobRecords().ids())
    for run_id in all_run_ids():
        try:
            yield _stored(run_id, runs, jobs)
        except InputError as error:
            observer.warn(str(error))


def describe_job(job: JobRecord) -> str:
    """Say in a sentence how far a job has come."""
    state = {"failed": "failed", "cancelled": "was cancelled"}.get(job.status, f"is {job.status}")
    return f"Run {job.run_id} {state}" + (f": {job.error}" if job.error else ".")
