"""`kiteray submit`: a ranking as a job on a cluster."""

import json
import time
from inspect import Parameter, signature
from typing import Annotated, Any

import typer

import kiteray
from kiteray.errors import InputError
from kiteray_cli.options import declare, option
from kiteray_cli.rank import rank, ranking_arguments, show_ranking
from kiteray_cli.terminal import Terminal

SECONDS_BETWEEN_POLLS = 2

Dashboard = Annotated[
    str, option("The cluster's dashboard, such as http://head:8265.", metavar="URL", envvar="RAY_API_SERVER_ADDRESS")
]
Wait = Annotated[bool, option("Wait for the result. Ctrl-C leaves the job running.", "--wait")]


def submit(context: typer.Context, wait: bool, as_json: bool, output: Any, **_: Any) -> None:
    """Run a ranking on a Ray cluster as a job, and print the run's id."""
    from kiteray.api.runs import look_up
    from kiteray.store.job_records import JobRecord

    if output and not wait:
        raise InputError("--output needs --wait; or write the file later with `kiteray runs show`")
    arguments = ranking_arguments(context, "wait")
    with Terminal() as terminal:
        run_id = kiteray.submit(observer=terminal, **arguments)
        terminal.plan("Run", f"{run_id}; follow it with `kiteray runs show`, `logs` or `cancel`")
    if not wait:
        print(json.dumps({"run_id": run_id}) if as_json else run_id)
        return
    while isinstance(found := look_up(run_id), JobRecord) and found.is_open:
        time.sleep(SECONDS_BETWEEN_POLLS)
    show_ranking(kiteray.load_run(run_id), as_json, output)


declare(
    submit,
    signature(rank),
    Parameter("address", Parameter.KEYWORD_ONLY, annotation=Dashboard),
    Parameter("wait", Parameter.KEYWORD_ONLY, annotation=Wait, default=False),
)
