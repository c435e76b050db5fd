"""`kiteray runs`: stored and submitted runs."""

import json
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kiteray_cli import options
from kiteray_cli.options import option
from kiteray_cli.terminal import Terminal, check_ranking_output, show

if TYPE_CHECKING:
    from kiteray.pipeline.run import Ranking
    from kiteray.store.job_records import JobRecord

RunArgument = Annotated[str, typer.Argument(help="A run's id, a part of it, or latest.")]

app = typer.Typer(help="List and show runs, and follow submitted ones.", no_args_is_help=True)


@app.command("list")
def list_runs(
    limit: Annotated[int | None, option("Show only this many.", metavar="N", min=1)] = None,
    as_json: options.JsonOption = False,
) -> None:
    """List stored runs, newest first."""
    from kiteray.api.runs import stored_runs
    from kiteray.text import table

    listed = list(map(_entry, islice(stored_runs(Terminal()), limit)))
    rows = [(run["run_id"], run["target"], run["best"] or run["status"]) for run in listed]
    text = table(["run", "target", "result"], rows, text_columns=3) if rows else "No runs are stored yet."
    print(json.dumps(listed, indent=2) if as_json else text)


@app.command("show")
def show_run(
    run: RunArgument = "latest",
    as_json: options.JsonOption = False,
    output: options.RankingOutputOption = None,
    no_thumbnails: options.NoThumbnailsOption = False,
) -> None:
    """Show a run or write it to a file; for a submitted one, fetch its result or its status."""
    from kiteray.api.runs import describe_job, look_up
    from kiteray.store.job_records import JobRecord
    from kiteray.text import escape_controls

    check_ranking_output(output)
    found = look_up(run)
    if not isinstance(found, JobRecord):
        show(found, as_json)
        _warn_of_replaced_winner(found)
        if output:
            found.save(output, thumbnails=not no_thumbnails)
        return
    print(
        json.dumps(_entry(found) | {"error": found.error}, indent=2)
        if as_json
        else escape_controls(describe_job(found))
    )
    if output or not found.is_open:
        raise typer.Exit(1)


@app.command()
def logs(run: RunArgument = "latest") -> None:
    """Print a submitted run's log."""
    from kiteray.jobs.tracking import run_logs
    from kiteray.text import escape_controls

    print(escape_controls(run_logs(run)), end="")


@app.command()
def cancel(run: RunArgument) -> None:
    """Stop a submitted run."""
    from kiteray.api.runs import describe_job
    from kiteray.jobs.tracking import cancel_run
    from kiteray.text import escape_controls

    print(escape_controls(describe_job(cancel_run(run))))


def _warn_of_replaced_winner(run: "Ranking") -> None:
    from kiteray.models.catalogue.names import run_of_winner

    if run.verification and (saver := run_of_winner(Path(run.verification.saved))) not in (None, run.run_id):
        Terminal().warn(f"{run.verification.saved} now holds the winner of run {saver}, and not this run's.")


def _entry(run: "Ranking | JobRecord") -> dict[str, Any]:
    from kiteray.store.job_records import JobRecord

    if isinstance(run, JobRecord):
        target, status, best = run.target, str(run.status), None
    elif run.is_unfinished:
        target, status, best = run.target.source, "unfinished", None
    else:
        target, best = run.target.source, run.choice.name if run.ranking else None
        status = "done" if best else "failed"
    return {"run_id": run.run_id, "created": run.created, "target": target, "status": status, "best": best}
