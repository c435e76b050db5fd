"""Untrained twins. Libraries' own initialisations silence most blocks, so every tensor is drawn here."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn

from kiteray.keys import seed_of
from kiteray.models.info import Twin

INITS: dict[str, Callable[..., Tensor]] = {
    "he-normal": nn.init.kaiming_normal_,
    "he-uniform": nn.init.kaiming_uniform_,
    "xavier-normal": nn.init.xavier_normal_,
}
WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d)
TOKEN_NAMES = re.compile("token|embed|latent|probe|query|pos")
TOKEN_DEVIATION = 0.02
NORM_BUFFERS = {"running_mean": 0, "running_var": 1, "weight": 1, "bias": 0}  # a frozen norm's are all buffers
FALLBACK_SIZES = (80, 96, 128, 160)


@torch.no_grad()
def redraw(net: nn.Module, twin: Twin) -> None:
    """Replace every weight of a network with the twin's, and reset its norms' statistics."""
    # Modules may share a tensor, and then the last of them decides it.
    owners = {
        tensor: (path, module, name)
        for path, module in net.named_modules()
        for name, tensor in module.named_parameters(recurse=False)
    }

    def draw(tensor: Tensor) -> None:
        path, module, name = owners[tensor]
        # Seeded by name, so a tensor is the same whatever head the checkpoint has.
        generator = torch.Generator().manual_seed(seed_of(twin.seed, path, name))
        tensor.data = _drawn(module, name, torch.empty(tensor.shape), twin.init, generator)

    with ThreadPoolExecutor(torch.get_num_threads()) as threads:  # torch draws a tensor on one core
        list(threads.map(draw, owners))
    for module in net.modules():
        if hasattr(module, "running_var"):
            for name, buffer in module.named_buffers(recurse=False):
                buffer.fill_(NORM_BUFFERS.get(name, 0))


def sizes_near(net: nn.Module, wanted: int, full: int) -> Iterator[int]:
    """Yield input sizes below `full` to try, the nearest to `wanted` first. Each is a whole number of any patches."""
    stem: Any = next((module for module in net.modules() if isinstance(module, nn.Conv2d)), None)
    patch = stem.stride[0] if stem is not None and stem.stride == stem.kernel_size else 1
    for size in (wanted, *(size for size in FALLBACK_SIZES if size > wanted)):
        if (nearest := max(1, round(size / patch)) * patch) < full:
            yield nearest


def _drawn(module: nn.Module, name: str, tensor: Tensor, init: str, generator: torch.Generator) -> Tensor:
    if (isinstance(module, WEIGHTED) and name == "weight") or name.endswith("proj_weight"):
        return INITS[init](tensor, generator=generator)
    is_vector = tensor.squeeze().ndim <= 1 and not isinstance(module, nn.Embedding)
    if is_vector and name.endswith(("bias", "beta")):
        return tensor.zero_()
    if is_vector and not TOKEN_NAMES.search(name):
        return tensor.fill_(1)
    return tensor.normal_(0, TOKEN_DEVIATION, generator=generator)
