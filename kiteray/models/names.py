"""What a model's name says: which loader reads it, and from where."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kiteray.errors import InputError, unknown

PREFIXES = ("timm", "hf", "torchvision", "python")
WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".pth.tar")


@dataclass(frozen=True)
class ModelSource:
    """Where a model comes from: its loader, and what that loader needs in order to find it."""

    name: str
    """The name as results show it, with its prefix."""
    loader: str
    reference: str
    path: str | None = None
    """The absolute path of a weights file, a local Hugging Face folder, or a factory's working folder."""
    module: Any = field(default=None, compare=False, repr=False)

    @property
    def is_code(self) -> bool:
        """Whether the model is a factory or a module, whose weights are known only by running it."""
        return self.loader in ("python", "module")


def parse_name(text: str) -> ModelSource:
    """Read a model's name. One without a prefix is `hf:` if it holds a slash, and otherwise `timm:`."""
    given = text.strip()
    loader, colon, rest = given.partition(":")
    if not colon or not re.fullmatch(r"[\w-]{2,}", loader):
        if "@" not in given and given.endswith(WEIGHT_SUFFIXES):
            raise InputError(f"{given} needs its architecture, as in timm:resnet50@{given}")
        loader, rest = "hf" if "/" in given.partition("@")[0] else "timm", given
    if loader not in PREFIXES:
        raise unknown("model prefix", loader, PREFIXES)
    if not rest:
        raise InputError(f"{text!r} names no model")
    name = f"{loader}:{rest}"
    if loader == "python":
        if not re.fullmatch(r"[\w.]+:[\w.]+", rest):
            raise InputError(f"{name}: a factory is named python:package.module:factory")
        return ModelSource(name, loader, rest, str(Path.cwd()))
    if loader == "hf":
        if "@" in rest and not Path(rest).is_dir():
            raise InputError(f"{name}: save your own transformers weights with save_pretrained, and name that folder")
        is_local = rest.startswith((".", "/", "~")) or Path(rest).is_dir()
        return ModelSource(name, loader, rest, _absolute(rest) if is_local else None)
    reference, at, weights = rest.partition("@")
    return ModelSource(name, loader, reference, _absolute(weights) if at else None)


def module_source(module: Any, name: str) -> ModelSource:
    if not hasattr(module, "state_dict"):
        raise InputError(f"a model is a name or an nn.Module, not {type(module).__name__}")
    return ModelSource(f"module:{name}", "module", name, module=module)


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())
