"""What a model's name says: which loader reads it, and from where."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kiteray.errors import InputError, unknown
from kiteray.models.catalogue.entries import catalogue

PREFIXES = ("timm", "hf", "torchvision", "open_clip", "kiteray", "python")
FOLDER_LOADERS = ("hf", "open_clip")
LONGEST_HEADER = 100_000_000  # as safetensors has it
PART = "::"  # not #, which marks a cut in results and a comment in a zoo file
WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".pth.tar", ".pkl")


@dataclass(frozen=True)
class ModelSource:
    """Where a model comes from: its loader, and what that loader needs in order to find it."""

    name: str
    """The name as results show it, with its prefix."""
    loader: str
    reference: str
    path: str | None = None
    """The absolute path of a weights file, a model's local folder, or a factory's working folder."""
    module: Any = field(default=None, compare=False, repr=False)
    part: str | None = None
    """Which of the networks in a weights file to take."""
    options: dict[str, Any] = field(default_factory=dict, compare=False)
    """How the loader had built the network that a saved winner was trained from."""
    is_from_catalogue: bool = field(default=False, compare=False)
    """Whether a wildcard or the whole catalogue has brought it, so that the user has not named it."""

    @property
    def is_code(self) -> bool:
        """Whether the model is a factory or a module, whose weights are known only by running it."""
        return self.loader in ("python", "module")


SHARED_TWIN = ModelSource("the shared twin", "twin", "timm:resnet18.a1_in1k")


def is_code_name(name: str) -> bool:
    """Whether a name that a result holds is that of a factory or a module."""
    return name.startswith(("python:", "module:"))


def parse_name(text: str) -> ModelSource:
    """Read a model's name. One without a prefix is a saved winner, `hf:` if it holds a slash, and otherwise `timm:`."""
    given = text.strip()
    loader, colon, rest = given.partition(":")
    if not colon or not re.fullmatch(r"[\w-]{2,}", loader) or rest.startswith(":"):
        loader, rest = _loader_of(given), given
    if loader == "hf-hub":
        raise InputError(f"{given}: write hf:{rest} for a timm model, or open_clip:{rest} for an open_clip one")
    if loader not in PREFIXES:
        raise unknown("model prefix", loader, PREFIXES)
    if not rest:
        raise InputError(f"{text!r} names no model")
    name = f"{loader}:{rest}"
    if loader == "python":
        if not re.fullmatch(r"[\w.]+:[\w.]+", rest):
            raise InputError(f"{name}: a factory is named python:package.module:factory")
        return ModelSource(name, loader, rest, str(Path.cwd()))
    if loader == "kiteray":
        if "://" in rest:
            raise InputError(f"{name}: copy the winner to this machine, and name that file")
        return ModelSource(name, loader, rest, _absolute(rest))
    if loader == "open_clip":  # its own spellings
        rest = re.sub("^local-dir:(?![./~])", "./", rest).removeprefix("local-dir:").removeprefix("hf-hub:")
    reference, at, weights = rest.partition("@")
    is_folder = Path(rest).is_dir()
    if loader == "hf" and at and not is_folder:
        raise InputError(f"{name}: save your own transformers weights with save_pretrained, and name that folder")
    if at and not (is_folder and loader in FOLDER_LOADERS):
        if loader == "open_clip" and _is_path(reference):
            raise InputError(f"{name}: put the weights into the folder, or give a built-in name or a repository")
        file, _, part = (weights, "", "") if Path(weights).is_file() else weights.partition(PART)
        if not file:
            raise InputError(f"{name} names no weights file after the @")
        return ModelSource(name, loader, reference, _absolute(file), part=part.strip(".") or None)
    if PART in rest and not is_folder:
        raise InputError(f"{name}: {PART} chooses a part of your own file, as in timm:resnet50@best.pt{PART}teacher")
    is_local = loader in FOLDER_LOADERS and (is_folder or _is_path(rest))
    return ModelSource(name, loader, rest, _absolute(rest) if is_local else None)


def _loader_of(name: str) -> str:
    file = name.partition(PART)[0]
    if Path(_absolute(file)).is_file() and is_winner(Path(_absolute(file))):
        return "kiteray"
    is_tag = bool(re.fullmatch(r"\w+\.pt", file)) and f"timm:{file}" in catalogue()  # timm has a tag named pt
    if "@" not in name and file.endswith(WEIGHT_SUFFIXES) and not is_tag:
        if file.endswith(".safetensors") and not Path(_absolute(file)).exists():
            raise InputError(f"there is no file {file}; one that is no saved winner also needs its architecture")
        raise InputError(f"{name} needs its architecture, as in timm:resnet50@{name}")
    return "hf" if "/" in name.partition("@")[0] else "timm"


def is_winner(path: Path) -> bool:
    return _about_winner(path) is not None


def run_of_winner(path: Path) -> str | None:
    """Give the id of the run that saved this file, if it is a winner."""
    try:
        return json.loads(_about_winner(path) or "")["run_id"]
    except (ValueError, LookupError, TypeError):
        return None


def _about_winner(path: Path) -> str | None:
    """Read kiteray's entry in a safetensors header."""
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            return json.loads(file.read(length))["__metadata__"]["kiteray"] if length < LONGEST_HEADER else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _is_path(text: str) -> bool:
    return text.startswith((".", "/", "~"))


def module_source(module: Any, name: str) -> ModelSource:
    if not hasattr(module, "state_dict"):
        raise InputError(f"a model is a name or an nn.Module, not {type(module).__name__}")
    return ModelSource(f"module:{name}", "module", name, module=module)


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())
