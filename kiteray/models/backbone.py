"""`Backbone`, the form in which every loader returns its model, and helpers for running one."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kiteray.data.images.preprocessing import Preprocessing
from kiteray.errors import ModelError, one_line
from kiteray.models.pooling import ChannelTracer, pooled

RunNetwork = Callable[[nn.Module, Tensor], tuple[Tensor, Callable[[], Tensor] | None]]
"""A function that gives a network's features and, if it has a classifier, a way to get the logits.

It reads the batch size from `shape`, since `len` would fix that size in an ONNX graph.
"""


class WholeModel(NamedTuple):
    """How to use a network that is a whole detector or segmenter."""

    outputs: Callable[[nn.Module, Tensor], Tensor]
    """Gives n × classes × height × width logits, or n × (centre, sides, logits) × candidates × 1 for boxes."""
    loss: Callable[[nn.Module, Tensor, Any], Tensor]
    """Gives the network's own loss on images with their labels."""
    prefix: str
    """Of the names of its backbone's modules."""
    class_parameters: Collection[str]
    """The names of the parameters that have a row for each class."""
    fixed_parameters: Collection[str]
    """The names of those that the architecture does not train."""


@dataclass
class Backbone:
    """A frozen network, with its preprocessing and the function that gets its features."""

    net: nn.Module
    run: RunNetwork
    preprocessing: Preprocessing
    architecture: Any
    """JSON that is equal for checkpoints which differ only in their weights and classifier."""
    files: list[Path] = field(default_factory=list)
    source_images: int | None = None
    classifier_loaded: bool = True
    notes: list[str] = field(default_factory=list)
    """What the user should know of how the weights were read, as clauses."""
    blueprint: dict[str, Any] = field(default_factory=dict)
    """JSON that a saved winner needs, beyond the model's name, to build this network without its weights file."""
    resized: "Callable[[Backbone, int], Backbone] | None" = None
    """For a network that takes a single input size, the function that adapts it to another."""
    whole_task: str | None = None
    """The task of the checkpoint's own head, if it can also be loaded whole, by the option `classes`."""
    whole: WholeModel | None = None
    """Set if it was loaded so. The features are still those of its backbone."""

    def __post_init__(self) -> None:
        self.net.eval().requires_grad_(False)

    def features(self, pixels: Tensor) -> Tensor:
        return self.run(self.net, pixels)[0]

    def dummy_input(self) -> Tensor:
        return sample_image(self.preprocessing)

    def at(self, size: int | None) -> "Backbone":
        """Adapt the backbone to another input size. The one that this is called on must not be used afterwards."""
        if size is None or size == self.preprocessing.geometry.size:
            return self
        adapted = self.resized(self, size) if self.resized else self
        return replace(adapted, preprocessing=self.preprocessing.at(size))

    @torch.no_grad()
    def require_running(self) -> Tensor:
        """Return the features of the dummy input, and refuse a network that cannot take it."""
        return self.trial_run()[0]

    @torch.no_grad()
    def trial_run(self) -> tuple[Tensor, Callable[[], Tensor] | None]:
        """Do as `require_running` does, and give the way to any logits too."""
        try:
            return self.run(self.net, self.dummy_input())
        except ModelError:
            raise
        except Exception as error:  # each architecture reports a wrong size in its own way
            raise size_error(self.preprocessing.geometry.size, error) from error


def size_error(size: int, error: Exception) -> ModelError:
    return ModelError(f"it does not run at {size} px; try another --resolution, or none ({one_line(error)})")


def sample_image(preprocessing: Preprocessing) -> Tensor:
    """Make one fixed random image of the right size, for trying a network out."""
    size = preprocessing.geometry.size
    return torch.randn(1, 3, size, size, generator=torch.Generator().manual_seed(0))


@contextmanager
def forward_hooks(modules: Iterable[tuple[str, nn.Module]], hook: Callable[[str, Any, Any], Any]) -> Iterator[None]:
    """Call `hook(name, inputs, output)` after each of these modules runs in the block. A result replaces the output."""
    with ExitStack() as handles:
        for name, module in modules:
            handle = module.register_forward_hook(lambda _, inputs, output, name=name: hook(name, inputs, output))
            handles.callback(handle.remove)
        yield


def run_to_head(head: str, call: Callable[[nn.Module, Tensor], Any]) -> RunNetwork:
    """Make a `RunNetwork` whose features are the input of the module named `head`, and whose logits are its output."""

    def run(net: nn.Module, pixels: Tensor) -> tuple[Tensor, Callable[[], Tensor]]:
        seen: list[tuple[Tensor, Tensor]] = []
        with forward_hooks(
            [(head, net.get_submodule(head))], lambda _, inputs, output: seen.append((inputs[0], output))
        ):
            call(net, pixels)
        features, logits = seen[-1]
        return pooled(features, pixels.shape[0]), lambda: pooled(logits, pixels.shape[0])

    return run


class _Cut(Exception):
    """Ends the forward pass, so that nothing after the cut is run."""


def run_to_cut(layer: str, whole: RunNetwork, trace_channels: bool = True) -> RunNetwork:
    """Make a `RunNetwork` whose features are the pooled output of the module named `layer`."""

    def run(net: nn.Module, pixels: Tensor) -> tuple[Tensor, None]:
        features: list[Tensor] = []

        def stop(_: str, __: Any, output: Any) -> None:
            features.append(pooled(output, pixels.shape[0]))
            if not torch.compiler.is_exporting():  # its tracer cannot follow an exception, but drops what is unused
                raise _Cut(stop)

        try:
            with (
                forward_hooks([(layer, net.get_submodule(layer))], stop),
                ChannelTracer() if trace_channels else nullcontext(),
            ):
                whole(net, pixels)
        except _Cut as cut:
            if cut.args[0] is not stop:  # a network that is cut already may be cut again, earlier
                raise
        if not features:
            raise ModelError(f"its features do not pass through {layer}, so it cannot be cut there")
        return features[0], None

    return run


def last_linear(net: nn.Module) -> str | None:
    return next((name for name, module in reversed(list(net.named_modules())) if isinstance(module, nn.Linear)), None)


def normaliser(preprocessing: Preprocessing, device: str | torch.device) -> Callable[[Tensor], Tensor]:
    """Make the function that turns n × size × size × 3 bytes on `device` into the network's input."""
    mean, std = (
        255 * torch.tensor(values, device=device).view(3, 1, 1) for values in (preprocessing.mean, preprocessing.std)
    )
    return lambda images: (
        (images.flip(3) if preprocessing.bgr else images).permute(0, 3, 1, 2).float().sub_(mean).div_(std)
    )
