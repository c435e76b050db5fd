"""Asking a cluster about submitted runs, and storing their results."""

import json
import re

from kiteray.errors import ClusterError, InputError
from kiteray.jobs.client import JobClient
from kiteray.jobs.winner_transfer import SavedWinner, fetch_winner
from kiteray.report.snippets import move_winner
from kiteray.results.diagnostics import diagnostics_records
from kiteray.results.ranking import RankingData
from kiteray.store.job_records import JobRecord, JobRecords, all_run_ids
from kiteray.store.runs import Records, match_run

# A job's log is the one thing that a submitter can always read, so its outcome travels in it.
RESULT_MARK = "kiteray result: "
DIAGNOSTICS_MARK = "kiteray diagnostics: "
ERROR_MARK = "kiteray error: "
WINNER_MARK = "kiteray winner: "
NOT_INSTALLED = "the cluster has no kiteray, or another version than this one; install the same version on its nodes"


def run_logs(run: str) -> str:
    """Fetch a submitted run's log, without the lines that carry its result."""
    client, job = _job_of(run)
    lines = client.logs(job.run_id).splitlines(True)
    return "".join(line for line in lines if not line.startswith((RESULT_MARK, DIAGNOSTICS_MARK, WINNER_MARK)))


def cancel_run(run: str) -> JobRecord:
    """Stop a submitted run. One that has ended is left as it is."""
    client, job = _job_of(run)
    if refreshed(job).is_open:
        client.stop(job.run_id)
        job.status = "cancelled"
        JobRecords().put(job)
    return job


def _store_selection(run: RankingData, winner: SavedWinner, client: JobClient) -> None:
    assert run.verification
    move_winner(run, run.verification, str(fetch_winner(winner, run.run_id, client)))
    Records().save(run.model_dump(mode="json"))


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
        result, diagnostics, error, winner = (
            next((line.removeprefix(mark) for line in lines if line.startswith(mark)), None)
            for mark in (RESULT_MARK, DIAGNOSTICS_MARK, ERROR_MARK, WINNER_MARK)
        )
        if diagnostics:
            diagnostics_records().save(json.loads(diagnostics), indent=None)
        if result and winner:
            _store_selection(RankingData.model_validate_json(result), SavedWinner.model_validate_json(winner), client)
        elif result:
            Records().save(json.loads(result))
        elif job.status == "done":
            raise ClusterError(f"run {job.run_id} has ended, but its log on the cluster holds no result")
        else:
            lacks_entry = any(re.search(r"No module named '?kiteray\b", line) for line in lines)
            job.error = error or (NOT_INSTALLED if lacks_entry else message)
    JobRecords().put(job)
    return job
