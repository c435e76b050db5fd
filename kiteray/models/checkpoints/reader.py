"""A checkpoint file's tensors, and the options that its trainer saved beside them."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from kiteray.data.images.preprocessing import Preprocessing
from kiteray.errors import ModelError, abbreviate, one_line
from kiteray.models.catalogue.names import is_winner
from kiteray.models.checkpoints.pickles import read_inert
from kiteray.models.torch_internals import WRAPPERS

DEEPEST = 40
INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos")


@dataclass
class Checkpoint:
    """The contents of a weights file."""

    tensors: dict[str, Tensor]
    """Every tensor, with nested keys joined by dots."""
    args: dict[str, Any] = field(default_factory=dict)
    """The options of the training script, as timm's, torchvision's and DeiT's save them."""


def require_file(path: str) -> Path:
    if not Path(path).is_file():
        raise ModelError(f"there is no weights file {path}")
    return Path(path)


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a safetensors or torch file. No code from the file is run."""
    try:
        saved, objects = (load_file(path), []) if path.suffix == ".safetensors" else _unpickled(path)
    except Exception as error:  # each format has its own errors
        raise ModelError(f"{path.name} is damaged, or not a checkpoint ({one_line(error)})") from error
    tensors = dict(_flattened(saved))
    if objects and not tensors:
        raise ModelError(
            f"{path.name} holds no tensors, and loading what it holds ({abbreviate(dict.fromkeys(objects), 2)}) "
            "could run code; save model.state_dict() with torch.save or as safetensors"
        )
    args = saved.get("args") if isinstance(saved, Mapping) else None
    return Checkpoint(tensors, dict(args) if isinstance(args, Mapping) else {})


def as_trained(preprocessing: Preprocessing, args: Mapping[str, Any]) -> tuple[Preprocessing, list[str]]:
    """Apply the preprocessing that a training script's options name, and list what that changed."""
    sizes = (args.get(name) for name in ("input_size", "img_size", "val_crop_size"))
    size = next(filter(None, map(side_of, sizes)), None)
    geometry = preprocessing.geometry.at(size or preprocessing.geometry.size)
    if isinstance(share := args.get("crop_pct"), int | float) and share > 0:
        geometry = replace(geometry, resize=int(geometry.size / share))
    if resize := side_of(args.get("val_resize_size")):
        geometry = replace(geometry, resize=resize)
    if args.get("interpolation") in INTERPOLATIONS:
        geometry = replace(geometry, interpolation=args["interpolation"])
    mean, std = (_triple(args.get(name)) or getattr(preprocessing, name) for name in ("mean", "std"))
    trained = replace(preprocessing, geometry=geometry, mean=mean, std=std)
    return trained, [new for old, new in zip(_in_words(preprocessing), _in_words(trained), strict=True) if new != old]


def describe_args(changes: Sequence[str], file: Path) -> list[str]:
    """Say what was taken from a file's options, or what was not from a saved winner's."""
    if is_winner(file):
        return ["the file is a saved winner, whose cut and preprocessing are used only if it is named by itself"]
    return [f"the checkpoint's args set {', '.join(changes)}"] if changes else []


def _in_words(preprocessing: Preprocessing) -> list[str]:
    geometry = preprocessing.geometry
    return [
        f"{geometry.size} px",
        f"a resize to {geometry.resize} px",
        f"{geometry.interpolation} interpolation",
        f"mean {preprocessing.mean}",
        f"deviation {preprocessing.std}",
    ]


def side_of(size: Any) -> int | None:
    """Read an input size that is given as a number or as a shape."""
    if isinstance(size, list | tuple) and size:
        if len(set(size[-2:])) > 1:
            raise ModelError(f"it was trained at {size[-2]} × {size[-1]} px, and only square input is supported")
        size = size[-1]
    return size if isinstance(size, int) and size > 1 else None


def _triple(values: Any) -> Any:
    if isinstance(values, list | tuple) and len(values) in (1, 3) and all(isinstance(v, int | float) for v in values):
        scale = 255 if max(values) > 1 else 1  # some scripts give them in grey levels
        return tuple(value / scale for value in values) * (3 // len(values))
    return None


def _unpickled(path: Path) -> tuple[Any, list[str]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # it holds objects too, or it is damaged, which the second reading then shows
        return read_inert(path)
    args = saved.get("args") if isinstance(saved, dict) else None
    if hasattr(args, "__dict__") and not isinstance(args, Mapping):  # timm lets torch load a Namespace
        saved["args"] = vars(args)
    return saved, []


def _flattened(saved: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Tensor]]:
    if isinstance(saved, Tensor):
        yield ".".join(step for step in path if step not in WRAPPERS), saved.detach()
    elif isinstance(saved, Mapping | list | tuple) and len(path) < DEEPEST:
        for key, value in saved.items() if isinstance(saved, Mapping) else enumerate(saved):
            yield from _flattened(value, (*path, *str(key).split(".")))
