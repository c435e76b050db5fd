"""A network's inner outputs: its cuts, and the layers of the full-network embedding, which tracing finds."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from kiteray.models.backbone import forward_hooks
from kiteray.models.info import CUT, LAYER
from kiteray.models.pooling import ChannelTracer, pooled

NONLINEARITIES = frozenset(
    "relu relu6 leaky_relu prelu elu selu celu gelu silu mish hardswish hardtanh tanh".split()  # noqa: SIM905
)
CONTAINERS = (nn.Sequential, nn.ModuleList)


@contextmanager
def recording_activations(
    net: nn.Module, images: int, found: dict[str, Any], pool: Callable[[Any, int], Any] = pooled
) -> Iterator[None]:
    """Record in `found` each transformer block's output, and each other layer's after its nonlinearity."""
    blocks = dict(_transformer_blocks(net))
    inside = {id(module) for block in blocks.values() for module in block.modules()}
    layers = [
        (name, module)
        for name, module in net.named_modules()
        if isinstance(module, nn.Conv2d | nn.Linear) and id(module) not in inside
    ]

    def keep(name: str, activations: Any) -> None:
        found.setdefault(LAYER + name, pool(activations, images))

    tracer = _LayerTracer(keep)
    with (
        forward_hooks(blocks.items(), lambda name, _, output: keep(name, output)),
        forward_hooks(layers, lambda name, _, output: tracer.mark(output, name)),
        # A patch embedding has no nonlinearity, and must not claim one inside the block that follows it.
        forward_hooks(
            [(name, next(block.children())) for name, block in blocks.items()], lambda *_: tracer.waiting.clear()
        ),
        ChannelTracer(),  # first, so that it has marked a result by the time that the other sees it
        tracer,
    ):
        yield


@contextmanager
def recording_cuts(
    net: nn.Module, cuts: Iterable[str], images: int, found: dict[str, Any], pool: Callable[[Any, int], Any] = pooled
) -> Iterator[None]:
    """Record in `found` the pooled output of each of the modules that `cuts` names."""
    modules = [(CUT + name, net.get_submodule(name)) for name in cuts]
    with (
        forward_hooks(modules, lambda name, _, output: found.update({name: pool(output, images)})),
        ChannelTracer() if modules else nullcontext(),
    ):
        yield


def _transformer_blocks(net: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    for path, container in net.named_modules():
        for name, block in container.named_children() if isinstance(container, CONTAINERS) else ():
            has_attention = any("Attention" in type(child).__name__ for child in block.children())
            if has_attention and not isinstance(block, CONTAINERS):
                yield f"{path}.{name}".lstrip("."), block


class _LayerTracer(TorchFunctionMode):
    """Carries a layer's name along its output, through norms and sums, to the nonlinearity that it meets.

    Hooks cannot do this: networks reuse one ReLU module for several layers, or call a function instead.
    """

    def __init__(self, keep: Callable[[str, Tensor], None]) -> None:
        super().__init__()
        self._keep = keep
        self.waiting: set[str] = set()

    def mark(self, tensor: Any, name: str) -> None:
        tensor.kiteray_layer = name
        self.waiting.add(name)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor):
            inputs = (item for arg in args for item in (arg if isinstance(arg, list | tuple) else (arg,)))
            names = (getattr(item, "kiteray_layer", None) for item in inputs)
            if name := next((name for name in names if name in self.waiting), None):
                if getattr(func, "__name__", "").rstrip("_") in NONLINEARITIES:
                    self.waiting.remove(name)
                    self._keep(name, result)
                else:
                    self.mark(result, name)
        return result
