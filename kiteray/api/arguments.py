"""How a public function takes its settings: each is a keyword-only parameter, and None stands for its default.

The function is decorated with `@public`, collects its settings with `given(locals(), ItsSettings)`, and reports to
`observer or LogObserver()`, so that a caller who gives no observer still gets warnings through `logging`.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

from kiteray.errors import unknown
from kiteray.settings import Checked

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def public(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Make an unknown keyword an InputError that suggests the right one, where Python would raise TypeError."""
    known = inspect.signature(function).parameters

    @functools.wraps(function)
    def checked(*args: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        for name in keywords:
            if name not in known:
                raise unknown("setting", name, known)
        return function(*args, **keywords)

    return checked


def given(arguments: Mapping[str, Any], settings: type[Checked]) -> dict[str, Any]:
    """Pick from a function's `locals()` the fields of `settings` that are not None."""
    return {name: arguments[name] for name in settings.model_fields if arguments.get(name) is not None}
