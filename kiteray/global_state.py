"""Using libraries without changing the caller's warning filters or random numbers."""

import random
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# `catch_warnings` swaps a global list, so two threads that overlap in it would leave a filter behind.
_LOCK = threading.RLock()


@contextmanager
def ignoring_warnings(package: str | None = None) -> Iterator[None]:
    """Silence one package's harmless warnings, or every package's."""
    with _LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=rf"{package}\." if package else "")
        yield


@contextmanager
def ignoring_warnings_beside_others(package: str) -> Iterator[None]:
    """Silence a package while other threads go on using `ignoring_warnings`. Only one thread may do this at a time."""
    with ExitStack() as restoring:
        with _LOCK:
            restoring.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", module=rf"{package}\.")
        try:
            yield
        finally:
            with _LOCK:
                restoring.close()


@contextmanager
def keeping_random_state() -> Iterator[None]:
    """Put back whatever is drawn from `random`'s global generator."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)
