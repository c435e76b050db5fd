"""The heartbeat by which work on a worker shows that it goes on, and learns that it has been cancelled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import nn

# Far less than any core or card does in the default timeout.
CPU_GFLOPS_PER_TIMEOUT, GPU_GFLOPS_PER_TIMEOUT = 400, 40_000
PATCH = 16

Listener = Callable[[float], None]

_listener: ContextVar[Listener | None] = ContextVar("kiteray_heartbeat", default=None)


def beat(allowance: float = 1) -> None:
    """Say that the next beat comes within `allowance` times the timeout. Raise if the work has been cancelled."""
    if listener := _listener.get():
        listener(allowance)


def allowance_for(net: "nn.Module", images: int, size: int, device: str) -> float:
    """Give the allowance for passing images through a network, as if each weight were used for each patch."""
    gflops = 2e-9 * sum(tensor.numel() for tensor in net.parameters()) * images * (size / PATCH) ** 2
    return 1 + gflops / (CPU_GFLOPS_PER_TIMEOUT if device == "cpu" else GPU_GFLOPS_PER_TIMEOUT)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send this thread's beats to `listener`, which stops the work by raising `CancelledError`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
