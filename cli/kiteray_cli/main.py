"""The application, and the one place where errors become messages and exit statuses."""

import os
import signal
import sys
import traceback
from typing import Annotated

import typer

import kiteray
from kiteray.errors import InputError, KiterayError
from kiteray_cli import (
    audit,
    cache,
    demo,
    embed,
    evaluate,
    export,
    inspect,
    layers,
    models,
    predict,
    rank,
    runs,
    scores,
    select,
    serve,
    submit,
    test,
    thresholds,
    verify,
)
from kiteray_cli.debug import Debug, is_debugging, plain_traceback, with_debug
from kiteray_cli.target import with_plain_target

app = typer.Typer(
    no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
for command in (select.select, rank.rank, verify.verify, demo.demo, inspect.inspect, audit.audit):
    app.command()(command)
for listing_command in (models.models, scores.scores):
    app.command()(listing_command)
for shipping_command in (predict.predict, test.test, export.export):
    app.command(rich_help_panel="Using the winner")(shipping_command)
for research_command in (layers.layers, embed.embed, thresholds.thresholds, evaluate.evaluate):
    app.command(rich_help_panel="Research")(research_command)
for team_command in (submit.submit, serve.serve):
    app.command(rich_help_panel="For a team")(team_command)
app.add_typer(runs.app, name="runs")
app.add_typer(cache.app, name="cache")
for registered in (*app.registered_commands, *runs.app.registered_commands, *cache.app.registered_commands):
    registered.callback = registered.callback and with_debug(with_plain_target(registered.callback))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"kiteray {kiteray.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
    debug: Debug = False,
) -> None:
    """Find out which pretrained vision model to fine-tune on your images."""


def _reserve_standard_output() -> None:
    """Leave `sys.stdout` as the only way to standard output. Native code and child processes get standard error."""
    sys.stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that Ray is shut down as on Ctrl-C
    _reserve_standard_output()
    try:
        app()
    except (KiterayError, OSError) as error:
        from kiteray.text import escape_controls

        if is_debugging():
            print(plain_traceback(traceback.format_exc()), file=sys.stderr)
        print(f"Error: {escape_controls(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
