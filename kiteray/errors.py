"""The errors that callers can act on, and the wording they share."""

from collections.abc import Iterable
from difflib import get_close_matches


class KiterayError(Exception):
    """A failure whose message is meant for the user."""


class InputError(KiterayError, ValueError):
    """A target, table or setting that cannot be used as given."""

    def __init__(self, message: str, setting: str | None = None) -> None:
        super().__init__(message)
        self.setting = setting


class ClusterError(KiterayError):
    """The cluster cannot be reached, or can never do the work."""


class ModelError(KiterayError):
    """One model cannot be loaded or run."""


class StaleModelInfo(ModelError):
    """A model's weights are no longer those that were remembered of it."""


class NotApplicable(KiterayError, ValueError):
    """A score has no value on this input; the message says why."""


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A clause to append to a message, or nothing if no known word is close."""
    matches = get_close_matches(word, list(known), n=3, cutoff=cutoff)
    return f"; did you mean {' or '.join(matches)}?" if matches else ""


def unknown(kind: str, word: str, known: Iterable[str]) -> InputError:
    choices = list(known)
    hint = did_you_mean(word, choices) or f"; choose from {', '.join(choices)}"
    return InputError(f"unknown {kind} {word!r}{hint}")


def one_line(error: BaseException) -> str:
    """A library's exception as a reason short enough for a table."""
    text = " ".join(str(error).split())
    return text if isinstance(error, KiterayError) else f"{type(error).__name__}: {text[:300]}"


def abbreviate(names: Iterable[object], most: int = 5) -> str:
    """The first few of a list that may be very long."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def require_format(what: object, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(f"{what} has format {found}, which needs a newer kiteray")
