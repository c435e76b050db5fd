"""Other names under which the same network's tensors are saved, and their translation to the network's own."""

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress

from torch import Tensor, nn

Tensors = dict[str, Tensor]

RENAMINGS = (
    (re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12])"), r"\1\2"),  # torchvision's first DenseNets
    (re.compile(r"^blocks\.\d+\.(\d+)\."), r"blocks.\1."),  # DINOv2 trains its blocks in chunks
    (re.compile(r"\.gamma_([12])$"), r".ls\1.gamma"),  # DeiT III
)


def readings(net: nn.Module, tensors: Tensors) -> Iterator[tuple[Tensors, str | None]]:
    """Yield the tensors under each naming that may be the network's, with a description of any translation."""
    tensors = _renamed(tensors, net.state_dict())
    yield tensors, None
    if numbered := _by_position(net, tensors):
        yield numbered, "its numbered layers were matched to the network's in order"
    if converted := _from_original_release(net, tensors):
        yield converted, "its tensors were renamed from the original release's layout"


def _renamed(tensors: Tensors, wanted: Mapping[str, Tensor]) -> Tensors:
    for pattern, replacement in RENAMINGS:
        if any(map(pattern.search, tensors)) and not any(map(pattern.search, wanted)):
            renamed = {pattern.sub(replacement, key): tensor for key, tensor in tensors.items()}
            if len(renamed.keys() & wanted.keys()) > len(tensors.keys() & wanted.keys()):
                tensors = renamed
    return tensors


def _by_position(net: nn.Module, tensors: Tensors) -> Tensors:
    """Name the layers of `nn.Sequential(*net.children())`, which is also how fastai holds a network's body."""
    split = {key: key.partition(".") for key in tensors}
    numbers = sorted({first for first, _, _ in split.values() if first.isdecimal()}, key=int)
    names = dict(zip(numbers, (name for name, child in net.named_children() if child.state_dict()), strict=False))
    if not names:
        return {}
    return {names.get(first, first) + dot + rest: tensors[key] for key, (first, dot, rest) in split.items()}


def _from_original_release(net: nn.Module, tensors: Tensors) -> Tensors:
    """Translate with the function by which timm itself takes in the weights of this family's authors."""
    module = sys.modules[type(net).__module__]
    convert = getattr(module, "checkpoint_filter_fn", None) if module.__name__.startswith("timm.") else None
    if convert is None:
        return {}
    given = dict(tensors)
    if "register_tokens" in given and "storage_tokens" not in given:  # timm knows DINOv2 by its mask token
        given.setdefault("mask_token", given["register_tokens"])
    with suppress(Exception):  # a layout that it does not know may fail in any way
        converted = dict(convert(given, net))
        if not any(_is_resampled(key, tensor, tensors) for key, tensor in converted.items()):
            return converted
    return {}


def _is_resampled(key: str, tensor: Tensor, saved: Tensors) -> bool:
    """timm also resamples patches and windows to fit, which would let another architecture's weights load."""
    if "pos_embed" in key:
        return False
    if key in saved:
        return tensor.numel() != saved[key].numel()
    return tensor.ndim == 4 and all(tensor.numel() != each.numel() for each in saved.values())
