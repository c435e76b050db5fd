"""The target of a command, as its first argument or after `--target`."""

import functools
from collections.abc import Callable
from inspect import Parameter, signature
from typing import Annotated, Any

import typer

from kiteray.errors import InputError
from kiteray_cli.options import TARGET_HELP, TargetOption, declare, option

TargetArgument = Annotated[str | None, typer.Argument(help=TARGET_HELP, metavar="[TARGET]", show_default=False)]
NamedTargetOption = Annotated[str | None, option("The same as TARGET.", "--target", "-t", metavar="PATH")]


def with_plain_target(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command that needs a target take it as an argument too. Any other command is returned as it is."""
    own = signature(command).parameters.get("target")
    if own is None or own.annotation is not TargetOption:
        return command

    @functools.wraps(command)
    def run(context: typer.Context, plain_target: str | None, target: str | None, **arguments: Any) -> None:
        if (plain_target is None) == (target is None):
            raise InputError(f"give the labelled images once, as in `{context.command_path} ./data`")
        del context.params["plain_target"]
        context.params["target"] = target if plain_target is None else plain_target
        command(context=context, target=context.params["target"], **arguments)

    declare(
        run,
        signature(command),
        Parameter("plain_target", Parameter.KEYWORD_ONLY, annotation=TargetArgument, default=None),
        Parameter("target", Parameter.KEYWORD_ONLY, annotation=NamedTargetOption, default=None),
        first=("context", "plain_target"),
    )
    return run
