"""`kiteray submit`: a ranking or a selection as a job on a cluster."""

import json
import shutil
import time
from inspect import Parameter, signature
from typing import TYPE_CHECKING, Annotated, Any

import typer

import kiteray
from kiteray.errors import InputError
from kiteray_cli import select as select_command
from kiteray_cli.options import declare, option
from kiteray_cli.rank import ranking_arguments, show_ranking
from kiteray_cli.terminal import Terminal

if TYPE_CHECKING:
    from kiteray.pipeline.run import Ranking

SECONDS_BETWEEN_POLLS = 2

DashboardOption = Annotated[
    str, option("The cluster's dashboard, such as http://head:8265.", metavar="URL", envvar="RAY_API_SERVER_ADDRESS")
]
WaitOption = Annotated[bool, option("Wait for the result. Ctrl-C leaves the job running.", "--wait")]
SelectOption = Annotated[bool, option("Go on to a trained winner, as `kiteray select` does.", "--select")]
JobBudgetOption = Annotated[
    str | None, option("The job's time, such as 90s or 2h. Default with --select: 30m.", metavar="TIME")
]
JobSizeOption = Annotated[
    int | None, option("Input size. Default: each model's own, or with --select searched.", metavar="PX")
]
JobRaceOption = Annotated[
    bool | None,
    option("Drop models that clearly lose on the first images (default with --select).", "--race/--no-race"),
]


def submit(context: typer.Context, select: bool, save: Any, wait: bool, as_json: bool, output: Any, **_: Any) -> None:
    """Run a ranking or a selection on a Ray cluster as a job, and print the run's id."""
    from kiteray.api.runs import look_up
    from kiteray.store.job_records import JobRecord
    from kiteray.store.outputs import check_output

    if output and not wait:
        raise InputError("--output needs --wait; or write the file later with `kiteray runs show`")
    if save and not (select and wait):
        raise InputError("--save needs --select and --wait; or fetch the winner later with `kiteray runs show`")
    arguments = ranking_arguments(context, "wait", "save")
    if save:
        check_output(save, [".safetensors"], [name.rpartition("@")[2] for name in arguments.get("models", ())])
    with Terminal() as terminal:
        run_id = kiteray.submit(observer=terminal, **arguments)
        terminal.plan("Run", f"{run_id}; follow it with `kiteray runs show`, `logs` or `cancel`")
    if not wait:
        print(json.dumps({"run_id": run_id}) if as_json else run_id)
        return
    while isinstance(found := look_up(run_id), JobRecord) and found.is_open:
        time.sleep(SECONDS_BETWEEN_POLLS)
    run = kiteray.load_run(run_id)
    if save:
        _copy_winner(run, save)
    show_ranking(run, as_json, output)


def _copy_winner(run: "Ranking", file: Any) -> None:
    """Copy a run's winner out of the store, and make the run that is shown name the copy."""
    from kiteray.report.snippets import move_winner
    from kiteray.store.location import Location

    if run.verification:
        with Location.of(run.verification.saved).open() as stored, Location.of(file).writing() as copy:
            shutil.copyfileobj(stored, copy, 1 << 20)
        move_winner(run, run.verification, str(Location.of(file)))


declare(
    submit,
    signature(select_command.select),
    Parameter("address", Parameter.KEYWORD_ONLY, annotation=DashboardOption),
    Parameter("select", Parameter.KEYWORD_ONLY, annotation=SelectOption, default=False),
    Parameter("wait", Parameter.KEYWORD_ONLY, annotation=WaitOption, default=False),
    Parameter("budget", Parameter.KEYWORD_ONLY, annotation=JobBudgetOption, default=None),
    Parameter("resolution", Parameter.KEYWORD_ONLY, annotation=JobSizeOption, default=None),
    Parameter("race", Parameter.KEYWORD_ONLY, annotation=JobRaceOption, default=None),
    first=("context", "target", "address", "select", "wait"),
    without=("teacher", "unlabelled", "track"),
)
