"""Putting a checkpoint's tensors into a network, and refusing those that do not cover the feature path."""

import argparse
import pickle
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from kiteray.errors import ModelError, abbreviate, one_line
from kiteray.models.backbone import Backbone

RANDOM_FILLS = {"uniform_", "normal_", "trunc_normal_", "kaiming_uniform_", "kaiming_normal_", "erfinv_"}

# What trainers save beside the tensors: options, paths and metrics.
_SCALAR, _ARRAY = np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]
HARMLESS_TYPES: list[Any] = [
    argparse.Namespace,
    np.ndarray,
    np.dtype,
    *(type(np.dtype(kind)) for kind in ("f2", "f4", "f8", "i4", "i8", "u1", "u4", "?")),
    *((PurePath, f"{module}.{kind}Path") for module in ("pathlib", "pathlib._local") for kind in ("Posix", "Windows")),
    *((_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    *((_ARRAY, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
]
DERIVED_TENSORS = re.compile("mask|index|coords|total_ops|total_params")  # older code stored these


class SkipRandomInit(TorchFunctionMode):
    """Fills tensors with zeros in place of random draws, which take most of a load's time and are then replaced."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if getattr(func, "__name__", None) not in RANDOM_FILLS:
            return func(*args, **kwargs or {})
        tensor = args[0] if args else (kwargs or {})["tensor"]
        tensor.data.zero_()
        return tensor


def require_file(path: str) -> Path:
    if not Path(path).is_file():
        raise ModelError(f"there is no weights file {path}")
    return Path(path)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read every tensor in a checkpoint, with nested keys joined by dots. No code from the file is run."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        allowed = torch.serialization.get_safe_globals()  # the block's end would take these from the caller too
        with torch.serialization.safe_globals([kind for kind in HARMLESS_TYPES if kind not in allowed]):
            return dict(_flattened(torch.load(path, map_location="cpu", weights_only=True)))
    except pickle.UnpicklingError as error:
        kind = re.search(r"GLOBAL (\S+)", str(error))
        raise ModelError(
            f"{path.name} holds {kind[1] if kind else 'more than tensors, or is damaged'}, "
            "and loading it could run code; "
            "save model.state_dict() with torch.save or as safetensors"
        ) from error
    except Exception as error:  # each format has its own errors
        raise ModelError(f"{path.name} is damaged, or not a checkpoint ({one_line(error)})") from error


def fill(net: nn.Module, tensors: Mapping[str, Tensor], heads: Collection[str]) -> list[str]:
    """Load the tensors that fit, whatever wrapped the network when it was saved, and return the keys left unfilled."""
    own = _unwrapped(tensors, net.state_dict().keys())
    for name, head in list(net.named_modules()):
        weight = own.get(f"{name}.weight")
        if name in heads and isinstance(head, nn.Linear) and weight is not None and len(weight) != head.out_features:
            resized = nn.Linear(head.in_features, len(weight), head.bias is not None)  # fine-tuned for other classes
            net.set_submodule(name, resized.requires_grad_(False))
    wanted = net.state_dict()
    body = {key.partition(".")[0] for key in wanted} - {head.partition(".")[0] for head in heads}
    # A deeper network of the same family would otherwise load, silently cut short.
    unwanted = (key for key, tensor in own.items() if key not in wanted and tensor.is_floating_point())
    ours = (key for key in unwanted if key.partition(".")[0] in body or key.endswith("_token"))
    if extra := [key for key in ours if not DERIVED_TENSORS.search(key)]:
        raise ModelError(f"the weights belong to another architecture, which also has {abbreviate(extra, 3)}")
    fitting = {key: own[key] for key, tensor in wanted.items() if key in own and own[key].shape == tensor.shape}
    net.load_state_dict(fitting, strict=False)
    return [key for key, tensor in wanted.items() if key not in fitting and tensor.is_floating_point()]


def poison(net: nn.Module, missing: Collection[str]) -> None:
    """Fill missing tensors with NaN, which then shows in exactly the outputs that depend on them."""
    state = net.state_dict()
    for key in missing:
        if state[key].is_floating_point():
            state[key].fill_(torch.nan)


def require_coverage(backbone: Backbone, missing: Collection[str]) -> Backbone:
    """Refuse a backbone whose features depend on `missing`, the tensors that `poison` has filled with NaN."""
    if missing:
        features, logits = backbone.run(backbone.net, backbone.dummy_input())
        if not features.isfinite().all():
            raise ModelError(f"the weights do not cover the network; missing or misshapen: {abbreviate(missing, 3)}")
        backbone.classifier_loaded = logits is not None and bool(logits().isfinite().all())
    return backbone


def _flattened(saved: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for key, value in saved.items() if isinstance(saved, Mapping) else ():
        if isinstance(value, Tensor):
            yield f"{prefix}{key}", value
        else:
            yield from _flattened(value, f"{prefix}{key}.")


def _unwrapped(tensors: Mapping[str, Tensor], wanted: Collection[str]) -> dict[str, Tensor]:
    """Strip the prefix under which most keys match, such as `module.` or `state_dict.model.`."""
    matches: dict[str, int] = {}
    for key in tensors:
        for start in (0, *(index + 1 for index, letter in enumerate(key) if letter == ".")):
            if key[start:] in wanted:
                matches[key[:start]] = matches.get(key[:start], 0) + 1
    if not matches:
        raise ModelError(
            f"none of the file's tensors fits this architecture; it holds {abbreviate(tensors, 3) or 'none'}"
        )
    most = max(matches.values())
    best = [prefix for prefix, count in matches.items() if count == most]
    [prefix, *others] = [prefix for prefix in best if "ema" not in prefix] or best
    if others and most > len(wanted) / 2:
        raise ModelError(
            f"the file holds several networks that fit ({abbreviate(best)}); save the one to rank by itself"
        )
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
