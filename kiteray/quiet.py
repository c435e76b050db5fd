"""Silencing one library's harmless warnings without losing the caller's warning filters."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

# `catch_warnings` swaps a global list, so two threads that overlap in it would leave a filter behind.
_LOCK = threading.RLock()


@contextmanager
def ignoring_warnings(package: str) -> Iterator[None]:
    with _LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=rf"{package}\.")
        yield
