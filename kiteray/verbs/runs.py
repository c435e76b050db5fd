"""Opening stored runs, and following those that were submitted."""

import os
from collections.abc import Iterator
from pathlib import Path

from kiteray.cluster.jobs import Jobs
from kiteray.errors import ClusterError, InputError, KiterayError
from kiteray.location import Location
from kiteray.portraits import Portraits
from kiteray.progress import Observer
from kiteray.ranking import Ranking
from kiteray.store.runs import Records, match_run
from kiteray.store.tickets import Ticket, Tickets

# A job's log is the one thing that a submitter can always read, so its outcome travels in it.
RESULT_MARK = "kiteray result: "
PORTRAITS_MARK = "kiteray portraits: "
ERROR_MARK = "kiteray error: "


def load_run(run: str | os.PathLike[str]) -> Ranking:
    """A finished run by its id, a part of that, or `latest`; or a run that was saved as a JSON file."""
    found = look_up(run)
    if isinstance(found, Ticket):
        raise KiterayError(describe_ticket(found))
    return found


def look_up(run: str | os.PathLike[str]) -> Ranking | Ticket:
    """The run's result or, if it has none, its ticket. A submitted run's cluster is asked first."""
    records = Records()
    if Path(run).suffix == ".json" and Path(run).is_file():
        return records.read(Location.of(run), Ranking)
    run_id = match_run(str(run), _all_ids())
    if run_id not in records.ids():
        ticket = _refreshed(Tickets().get(run_id))
        if run_id not in records.ids():
            return ticket
    return records.read(records.location(run_id), Ranking)


def stored_runs(observer: Observer) -> Iterator[Ranking | Ticket]:
    """Newest first, as last seen. One that cannot be opened is reported, and left as it is."""
    records, tickets = Records(), Tickets()
    finished = set(records.ids())
    for run_id in _all_ids():
        try:
            yield records.read(records.location(run_id), Ranking) if run_id in finished else tickets.get(run_id)
        except InputError as error:
            observer.warn(str(error))


def run_logs(run: str) -> str:
    jobs, ticket = _job_of(run)
    lines = jobs.logs(ticket.run_id).splitlines(True)
    return "".join(line for line in lines if not line.startswith((RESULT_MARK, PORTRAITS_MARK)))


def cancel_run(run: str) -> Ticket:
    """A run that has ended already is left as it is."""
    jobs, ticket = _job_of(run)
    if _refreshed(ticket).is_open:
        jobs.stop(ticket.run_id)
        ticket.status = "cancelled"
        Tickets().put(ticket)
    return ticket


def describe_ticket(ticket: Ticket) -> str:
    state = {"failed": "failed", "cancelled": "was cancelled"}.get(ticket.status, f"is {ticket.status}")
    return f"Run {ticket.run_id} {state}" + (f": {ticket.error}" if ticket.error else ".")


def _all_ids() -> list[str]:
    return sorted({*Records().ids(), *Tickets().ids()}, reverse=True)


def _job_of(run: str) -> tuple[Jobs, Ticket]:
    run_id, tickets = match_run(run, _all_ids()), Tickets()
    ticket = tickets.get(run_id) if run_id in tickets.ids() else None
    if not (ticket and ticket.dashboard):
        raise InputError(f"run {run_id} was not submitted to a cluster, so there is no job to ask")
    return Jobs(ticket.dashboard), ticket


def _refreshed(ticket: Ticket) -> Ticket:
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
            Portraits.model_validate_json(portraits).save()
        if result:
            Records().save(Ranking.model_validate_json(result).model_dump(mode="json"))
        elif ticket.status == "done":
            raise ClusterError(f"run {ticket.run_id} has ended, but its log on the cluster holds no result")
        else:
            ticket.error = error or message
    Tickets().put(ticket)
    return ticket
