"""Following runs that were submitted to a cluster."""

import json

from kiteray.errors import ClusterError, InputError
from kiteray.jobs.client import Jobs
from kiteray.results.diagnostics import portrait_records
from kiteray.store.job_records import Ticket, Tickets, all_run_ids
from kiteray.store.runs import Records, match_run

# A job's log is the one thing that a submitter can always read, so its outcome travels in it.
RESULT_MARK = "kiteray result: "
PORTRAITS_MARK = "kiteray portraits: "
ERROR_MARK = "kiteray error: "


def run_logs(run: str) -> str:
    jobs, ticket = _job_of(run)
    lines = jobs.logs(ticket.run_id).splitlines(True)
    return "".join(line for line in lines if not line.startswith((RESULT_MARK, PORTRAITS_MARK)))


def cancel_run(run: str) -> Ticket:
    """A run that has ended already is left as it is."""
    jobs, ticket = _job_of(run)
    if refreshed(ticket).is_open:
        jobs.stop(ticket.run_id)
        ticket.status = "cancelled"
        Tickets().put(ticket)
    return ticket


def _job_of(run: str) -> tuple[Jobs, Ticket]:
    run_id, tickets = match_run(run, all_run_ids()), Tickets()
    ticket = tickets.get(run_id) if run_id in tickets.ids() else None
    if not (ticket and ticket.dashboard):
        raise InputError(f"run {run_id} was not submitted to a cluster, so there is no job to ask")
    return Jobs(ticket.dashboard), ticket


def refreshed(ticket: Ticket) -> Ticket:
    if not (ticket.dashboard and ticket.is_open):
        return ticket
    jobs = Jobs(ticket.dashboard)
    ticket.status, message = jobs.status(ticket.run_id)
    if ticket.status in ("done", "failed"):
        lines = jobs.logs(ticket.run_id).splitlines()
        result, portraits, error = (
            next((line.removeprefix(mark) for line in lines if line.startswith(mark)), None)
            for mark in (RESULT_MARK, PORTRAITS_MARK, ERROR_MARK)
        )
        if portraits:
            portrait_records().save(json.loads(portraits), indent=None)
        if result:
            Records().save(json.loads(result))
        elif ticket.status == "done":
            raise ClusterError(f"run {ticket.run_id} has ended, but its log on the cluster holds no result")
        else:
            ticket.error = error or message
    Tickets().put(ticket)
    return ticket
