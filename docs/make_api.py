"""Print docs/api.md, from the signatures and Google-style docstrings of the names that kiteray exports."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import kiteray

INTRODUCTION = """\
# Python API

This page is made from the docstrings by `make docs`. Every name is an attribute of `kiteray`.

Settings are keyword-only, and None stands for a setting's default unless its entry says otherwise. The examples assume
`import kiteray`, a folder `./data` with three classes of 12 images, and an earlier run on it.

A function that takes an `observer` and is given none writes to the logger `kiteray`. Warnings then reach standard
error, and `logging.basicConfig(level="INFO")` adds the plan and the progress."""

HEADING = re.compile(r"^(Args|Attributes|Returns|Yields|Raises|Example):\n", re.MULTILINE)
LISTS = {"Args": "argument", "Attributes": "attribute", "Raises": "raises"}


def sections(thing: Any) -> dict[str, str]:
    """Split a docstring at its headings. The text before the first is under the empty name."""
    summary, *rest = HEADING.split(inspect.getdoc(thing) or "")
    return {"": summary.strip()} | {
        heading: textwrap.dedent(text).strip() for heading, text in zip(rest[::2], rest[1::2], strict=True)
    }


def entries(section: str) -> Iterator[tuple[list[str], str]]:
    """Yield the names and the text of each `name, name: text`, whose later lines are indented."""
    for entry in re.split(r"\n(?=\S)", section) if section else ():
        names, _, text = " ".join(entry.split()).partition(": ")
        yield names.split(", "), text


def members(kind: type) -> dict[str, Any]:
    """Find the public methods and properties that kiteray gives a class."""
    own = [base for base in reversed(kind.__mro__) if base.__module__.startswith("kiteray")]
    found = {
        name: member for base in own for name, member in vars(base).items() if not name.startswith(("_", "model_"))
    }
    return {
        name: member for name, member in found.items() if inspect.isfunction(member) or isinstance(member, property)
    }


def _signature(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    call = f"{name}{inspect.Signature(parameters)}"
    return textwrap.fill(call, 110, subsequent_indent="    ", break_on_hyphens=False)


def _type_of(function: Any, name: str) -> str:
    """Spell a parameter's type as the source does."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(function)))
    [kind] = [node.annotation for node in ast.walk(definition) if isinstance(node, ast.arg) and node.arg == name]
    return ast.unparse(kind).removesuffix(" | None")


def _table(heading: str, section: str, thing: Any) -> str:
    rows = [f"| {LISTS[heading]} | {'when' if heading == 'Raises' else 'meaning'} |", "|---|---|"]
    for names, text in entries(section):
        cell = ", ".join(f"`{name}`" for name in names)
        if heading == "Args" and len(names) == 1:
            cell = f"`{names[0]}: {_type_of(thing, names[0])}`"
        rows.append("| " + " | ".join(part.replace("|", r"\|") for part in (cell, text)) + " |")
    return "\n".join(rows)


def _blocks(name: str, thing: Any, level: str = "##") -> Iterator[str]:
    yield f"{level} {name}"
    if inspect.isfunction(thing):
        yield f"```text\n{_signature(name, thing)}\n```"
    for heading, text in sections(thing).items():
        if heading in LISTS:
            yield _table(heading, text, thing)
        elif heading == "Example":
            yield f"```pycon\n{text.replace('  # doctest: +SKIP', '')}\n```"
        else:
            yield f"**{heading}:** {text}" if heading else text
    for member_name, member in members(thing).items() if inspect.isclass(thing) else ():
        yield from _blocks(f"{name}.{member_name}", member, "###")


def page() -> str:
    things = {name: getattr(kiteray, name) for name in kiteray.__all__}
    errors = [name for name, thing in things.items() if inspect.isclass(thing) and issubclass(thing, Exception)]
    groups = {
        "Functions": [name for name, thing in things.items() if not inspect.isclass(thing)],
        "Classes": [name for name, thing in things.items() if inspect.isclass(thing) and name not in errors],
        "Errors": errors,
    }
    index = [
        textwrap.fill(
            f"- {group}: " + ", ".join(f"[{name}](#{name.lower()})" for name in names), 120, subsequent_indent="  "
        )
        for group, names in groups.items()
    ]
    blocks = (block for names in groups.values() for name in names for block in _blocks(name, things[name]))
    return "\n\n".join([INTRODUCTION, "\n".join(index), *blocks])


if __name__ == "__main__":
    print(page())
