"""Print docs/commands.md, from the help of each command."""

from collections.abc import Iterator
from typing import Any

from typer.main import get_command

from kiteray_cli.main import app

INTRODUCTION = """\
# Commands

This page is made from the commands' help by `make docs`. Every command also takes `--help`, and `--debug`, which shows
whole tracebacks and keeps Ray's logs. An option is described once, under the first command that has it."""


def commands(group: Any, path: str) -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def row(parameter: Any) -> tuple[str, str]:
    """Give a parameter's spellings and its help."""
    names = [*parameter.opts, *parameter.secondary_opts]
    if not names[0].startswith("-"):
        return (parameter.metavar or parameter.name.upper()).strip("[]"), parameter.help
    value = "" if parameter.is_flag else f" {parameter.metavar or 'VALUE'}"
    return ", ".join(names) + value, parameter.help + " Required." * parameter.required


def page() -> str:
    everything, first_under = list(commands(get_command(app), "kiteray")), {}
    summaries = (f"| [`{name}`](#{name.replace(' ', '-')}) | {command.help} |" for name, command in everything)
    blocks = [INTRODUCTION, "\n".join(["| command | does |", "|---|---|", *summaries])]
    for name, command in everything:
        rows = [row(each) for each in command.params if each.name != "debug"]
        own, shared = [], {}
        for each in rows:
            if first_under.setdefault(each, name) == name or not each[0].startswith("-"):
                own.append("| `{}` | {} |".format(*(cell.replace("|", "\\|") for cell in each)))
            else:
                shared.setdefault(first_under[each], []).append(f"`{each[0].split()[0].rstrip(',')}`")
        blocks += [f"## {name}", command.help]
        if own:
            blocks.append("\n".join(["| argument or option | meaning |", "|---|---|", *own]))
        blocks += [
            f"As in [`{other}`](#{other.replace(' ', '-')}), it takes {', '.join(flags)}."
            for other, flags in shared.items()
        ]
    return "\n\n".join(blocks)


if __name__ == "__main__":
    print(page())
