"""The errors that callers can act on, and the wording they share."""

from collections.abc import Iterable
from difflib import get_close_matches


class KiterayError(Exception):
    """The base of kiteray's errors. Its message is meant for the user, and `__cause__` holds any error behind it."""


class InputError(KiterayError, ValueError):
    """A target, a table or a setting cannot be used as given. It is also a `ValueError`.

    Attributes:
        setting: The name of the setting at fault, or None.
    """

    def __init__(self, message: str, setting: str | None = None) -> None:
        super().__init__(message)
        self.setting = setting


class ClusterError(KiterayError):
    """The cluster cannot be reached, or can never do the work."""


class ModelError(KiterayError):
    """A model cannot be loaded or run."""


class StaleModelInfo(ModelError):
    """A model's weights no longer match its cached `ModelInfo`."""


class DeviceError(ModelError):
    """A worker cannot use its device, or no longer can."""


class NotApplicable(KiterayError, ValueError):
    """A score has no value on this input, and the message says why. It is also a `ValueError`."""


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Suggest the known words closest to `word`, as a clause to append to a message. It is empty if none is close."""
    matches = get_close_matches(word, list(known), n=3, cutoff=cutoff)
    return f"; did you mean {' or '.join(matches)}?" if matches else ""


def unknown(kind: str, word: str, known: Iterable[str]) -> InputError:
    """Make the error for an unknown name, with a suggestion or else the choices."""
    choices = list(known)
    hint = did_you_mean(word, choices) or f"; choose from {', '.join(choices)}"
    return InputError(f"unknown {kind} {word!r}{hint}")


def one_line(error: BaseException) -> str:
    """Shorten an exception to a reason that fits in a table."""
    text = " ".join(str(error).split())
    return text if isinstance(error, KiterayError) else f"{type(error).__name__}: {text[:300]}"


def abbreviate(names: Iterable[object], most: int = 5) -> str:
    """Join the first few names of a list that may be very long, and count the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def require_format(what: object, found: int, newest: int) -> None:
    """Refuse a stored file whose format is newer than this version reads."""
    if found > newest:
        raise InputError(f"{what} has format {found}, which needs a newer kiteray")
