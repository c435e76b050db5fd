import json
from itertools import islice
from typing import Annotated

import typer

import kiteray
from kiteray_cli import options
from kiteray_cli.options import option
from kiteray_cli.terminal import Terminal, check_output, show

app = typer.Typer(help="List and show stored runs.", no_args_is_help=True)


@app.command("list")
def list_runs(
    limit: Annotated[int | None, option("Show only this many.", metavar="N", min=1)] = None,
    as_json: options.Json = False,
) -> None:
    """List stored runs, newest first."""
    from kiteray.report.text import table
    from kiteray.verbs.runs import stored_runs

    listed = [
        {
            "run_id": run.run_id,
            "created": run.created,
            "target": run.target.source,
            "best": run.ranking[0].name if run.ranking else None,
            "models": len(run.ranking),
        }
        for run in islice(stored_runs(Terminal()), limit)
    ]
    rows = [(run["run_id"], run["target"], run["best"] or "none", run["models"]) for run in listed]
    text = table(["run", "target", "best", "of"], rows, text_columns=3) if rows else "No runs are stored yet."
    print(json.dumps(listed, indent=2) if as_json else text)


@app.command("show")
def show_run(
    run: Annotated[str, typer.Argument(help="A run's id, a part of it, or latest.")] = "latest",
    as_json: options.Json = False,
    output: options.Output = None,
) -> None:
    """Show a stored run, or write it to a file."""
    check_output(output)
    show(kiteray.load_run(run), as_json, output)
