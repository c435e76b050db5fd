"""Batch norms during fine-tuning: finding them, letting them follow the data, and recomputing their statistics."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def unfreeze_batch_norms(net: nn.Module) -> list[nn.Module]:
    """Replace norms that a detector's checkpoint ships as constants by real ones, and list all of the network's."""
    modules: list[tuple[str, Any]] = list(net.named_modules())
    for name, frozen in modules:
        if type(frozen).__name__.endswith(("FrozenBatchNorm2d", "FrozenBatchNormAct2d")):
            norm = BatchNormAct2d(len(frozen.weight), getattr(frozen, "eps", 1e-5), apply_act=False)
            norm.act = getattr(frozen, "act", norm.act)
            norm.load_state_dict(frozen.state_dict(), strict=False)
            net.set_submodule(name, norm.eval())
    return [module for module in net.modules() if isinstance(module, BATCH_NORMS) and module.track_running_stats]


@contextmanager
def live_statistics(norms: Sequence[nn.Module]) -> Iterator[None]:
    """Make these norms use each batch's own statistics. Dropout and the rest stay in eval mode."""
    for norm in norms:
        norm.training = True
    try:
        yield
    finally:
        for norm in norms:
            norm.training = False


@torch.no_grad()
def recompute_statistics(norms: Sequence[Any], forward: Callable[[Tensor], object], batches: Iterable[Tensor]) -> None:
    """Set the norms' statistics to their plain mean over `batches`. In a short run the moving average lags behind."""
    with live_statistics(norms):
        for count, batch in enumerate(batches, 1):
            for norm in norms:
                norm.momentum = 1 / count
            forward(batch)
