"""What a recogniser reports: one way to read a target."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from kiteray.data.listing import Listing
from kiteray.errors import InputError


class Evidence(IntEnum):
    """How much speaks for a reading. Only those with the most compete, and the others are mentioned."""

    OFFER = 0
    """Never used unless it is asked for."""
    GUESS = 1
    DOUBTFUL = 2
    PLAIN = 3
    STANDARD = 4
    """The target follows a convention that says where its labels are."""


@dataclass
class Reading:
    """One way to read a target."""

    saw: str
    """What the recogniser saw, as a phrase: `labels in train.csv`."""
    evidence: Evidence
    list: Callable[[], Listing] | None = None
    """None for what can be named but not read."""
    options: tuple[str, ...] = ()
    """The command-line options that choose this reading."""
    dense_task: str | None = None
    """`segmentation` or `detection`, where the labels are masks or boxes."""
    pictures: int = 0
    """About how many pictures those masks or boxes label."""
    is_stated: bool = False
    """Whether a file states each image's label, which outweighs any masks or boxes beside it."""
    variants: Sequence[tuple[str, tuple[str, ...]]] = ()
    """Where `options` leave the column open: a phrase for each, and the further options that choose it."""


def command(source: str, *options: str) -> str:
    return shlex.join(["kiteray", "inspect", "--target", source, *options])


class NeedsChoice(InputError):
    """A target cannot be read until the user says how. Each of the `choices` is a phrase and a `command`."""

    problem: str
    choices: list[tuple[str, str]]


def refusal(problem: str, choices: Iterable[tuple[str, str]]) -> InputError:
    """An error that gives each choice with its command, on lines of their own so that they can be copied."""
    listed = [(" ".join(what.split()), how) for what, how in choices]
    error = NeedsChoice(problem + "".join(f"\n  {what}:\n    {how}" for what, how in listed))
    error.problem, error.choices = problem, listed
    return error
