"""Asking a cluster about submitted runs, and storing their results."""

import json
import logging
import re
from pathlib import PurePosixPath

from kiteray.errors import ClusterError, InputError
from kiteray.jobs.client import JobClient
from kiteray.jobs.file_transfer import ClusterFile, fetch_file
from kiteray.report.snippets import move_winner
from kiteray.results.diagnostics import diagnostics_records
from kiteray.results.ranking import RankingData
from kiteray.store.home import data_folder
from kiteray.store.job_records import JobRecord, JobRecords, all_run_ids
from kiteray.store.runs import Records, match_run

# A job's log is the one thing that a submitter can always read, so its outcome travels in it.
RESULT_MARK = "kiteray result: "
DIAGNOSTICS_MARK = "kiteray diagnostics: "
ERROR_MARK = "kiteray error: "
PICTURES_MARK = "kiteray pictures: "
WINNER_MARK = "kiteray winner: "
NOT_INSTALLED = "the cluster has no kiteray, or another version than this one; install the same version on its nodes"


def run_logs(run: str) -> str:
    """Fetch a submitted run's log, without the lines that carry its result."""
    client, job = _job_of(run)
    lines = client.logs(job.run_id).splitlines(True)
    marks = (RESULT_MARK, DIAGNOSTICS_MARK, PICTURES_MARK, WINNER_MARK)
    return "".join(line for line in lines if not line.startswith(marks))


def cancel_run(run: str) -> JobRecord:
    """Stop a submitted run. One that has ended is left as it is."""
    client, job = _job_of(run)
    if refreshed(job).is_open:
        client.stop(job.run_id)
        job.status = "cancelled"
        JobRecords().put(job)
    return job


def _store_selection(run: RankingData, winner: ClusterFile, client: JobClient) -> None:
    assert run.verification
    winners = data_folder() / "winners"
    own = winners / PurePosixPath(winner.file).name
    try:
        fetch_file(winner, own, run.run_id, client)
    except ClusterError as error:
        raise ClusterError(
            f"the run has ended, but its winner could not be fetched ({error}). Ask again with `kiteray runs show`, or "
            f"copy {winner.file} from the cluster's head into {winners}"
        ) from error
    move_winner(run, run.verification, str(own))
    Records().save(run.model_dump(mode="json"))


def _store_diagnostics(run_id: str, logged: str, with_pictures: str | None, client: JobClient) -> None:
    """Store the diagnostics with their pictures, or else as the log has them, since the result needs no pictures."""
    records = diagnostics_records()
    if with_pictures:
        try:
            return fetch_file(ClusterFile.model_validate_json(with_pictures), records.location(run_id), run_id, client)
        except ClusterError as error:
            logging.getLogger("kiteray").warning("The report's pictures could not be fetched (%s).", error)
    records.save(json.loads(logged), indent=None)


def _job_of(run: str) -> tuple[JobClient, JobRecord]:
    run_id, records = match_run(run, all_run_ids()), JobRecords()
    job = records.get(run_id) if run_id in records.ids() else None
    if not (job and job.dashboard):
        raise InputError(f"run {run_id} was not submitted to a cluster, so there is no job to ask")
    return JobClient(job.dashboard), job


def refreshed(job: JobRecord) -> JobRecord:
    """Update an open job's record from its cluster, and store the run's result and its winner if it has ended."""
    if not (job.dashboard and job.is_open):
        return job
    client = JobClient(job.dashboard)
    job.status, message = client.status(job.run_id)
    if job.status in ("done", "failed"):
        lines = client.logs(job.run_id).splitlines()
        result, diagnostics, pictures, error, winner = (
            next((line.removeprefix(mark) for line in lines if line.startswith(mark)), None)
            for mark in (RESULT_MARK, DIAGNOSTICS_MARK, PICTURES_MARK, ERROR_MARK, WINNER_MARK)
        )
        if diagnostics:
            _store_diagnostics(job.run_id, diagnostics, pictures, client)
        if result and winner:
            _store_selection(RankingData.model_validate_json(result), ClusterFile.model_validate_json(winner), client)
        elif result:
            Records().save(json.loads(result))
        elif job.status == "done":
            raise ClusterError(f"run {job.run_id} has ended, but its log on the cluster holds no result")
        else:
            lacks_entry = any(re.search(r"No module named '?kiteray\b", line) for line in lines)
            job.error = error or (NOT_INSTALLED if lacks_entry else message)
    JobRecords().put(job)
    return job
