"""The file in which a winner is saved: reading it, and building its network again."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import safetensors.torch
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from kiteray.data.images.preprocessing import Preprocessing
from kiteray.errors import InputError, ModelError, require_format
from kiteray.models.backbone import Backbone, run_to_cut
from kiteray.models.catalogue.names import ModelSource, parse_name
from kiteray.models.forward.feature_maps import MapLayer, feature_maps
from kiteray.results.verification import DENSE_FORMAT
from kiteray.settings import PLAIN, Rendering
from kiteray.store.location import Location
from kiteray.tasks import CLASSIFICATION, TASKS
from kiteray.tasks.base import Task

BLUEPRINT = "blueprint"
HEAD = ("centre", "scale", "head.weight", "head.bias")
REQUIRED = ("model", "folder", "layer", "classes", "pixel_range", "preprocessing", "sample_logits")


def blueprint_tensor(blueprint: dict[str, Any]) -> Tensor:
    """Encode a `Backbone.blueprint` as a tensor, so that it goes wherever the trained weights go."""
    return torch.tensor(list(json.dumps(blueprint).encode()), dtype=torch.uint8)


def map_means(maps: Sequence[Tensor]) -> Tensor:
    """Join the means of feature maps into one row for each image."""
    return torch.cat([each.mean(dim=(2, 3)) for each in maps], dim=1)


@dataclass
class Winner:
    """The contents of a saved winner."""

    path: str
    about: dict[str, Any]
    tensors: dict[str, Tensor]

    @cached_property
    def blueprint(self) -> dict[str, Any]:
        """What it is built from. A winner that was trained from another winner keeps the first one's."""
        saved = json.loads(self.tensors[BLUEPRINT].numpy().tobytes()) if BLUEPRINT in self.tensors else {}
        blueprint = {"model": self.about["model"], "folder": self.about["folder"], "options": {}} | saved
        return blueprint | {"layer": self.about["layer"] or saved.get("layer")}

    @property
    def task(self) -> Task:
        return TASKS[self.about.get("task", CLASSIFICATION.name)]  # format 1 held only classes

    @property
    def preprocessing(self) -> Preprocessing:
        return TypeAdapter(Preprocessing).validate_python(self.about["preprocessing"])

    @property
    def rendering(self) -> Rendering:
        stored = self.about["pixel_range"], self.about.get("background", PLAIN.background)
        return TypeAdapter(Rendering).validate_python(stored)

    @property
    def units(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the deviation that take the head's outputs to a regression's own units."""
        return np.array(self.about.get("mean", 0), float), np.array(self.about.get("deviation", 1), float)

    @property
    def head(self) -> dict[str, Tensor]:
        return {name: self.tensors[name] for name in HEAD}

    def load_head(self, model: nn.Module) -> None:
        """Put the trained head into a model of its kind."""
        wanted = {name: each.shape for name, each in model.state_dict().items() if not name.startswith("net.")}
        if wanted != {name: each.shape for name, each in self.head.items()}:
            raise damaged(self.path)
        model.load_state_dict(self.head, strict=False)

    def base(self) -> ModelSource | None:
        """Give the source of its architecture, or None if that is code, which a file must not choose."""
        name = self.blueprint["model"]
        if name.startswith(("python:", "module:")):
            return None
        source = replace(parse_name(name), path=self.blueprint["folder"], part=None, options=self.blueprint["options"])
        if source.is_code or source.loader == "kiteray":
            raise damaged(self.path)
        return source

    def outputs(self, features: Tensor) -> Tensor:
        """Apply the trained head."""
        centre, scale, weight, bias = (self.tensors[name].to(features.device) for name in HEAD)
        return torch.nn.functional.linear((features.float() - centre) / scale, weight, bias)

    def folded_head(self) -> tuple[Tensor, Tensor]:
        """Give the weight and the bias of one linear layer that goes from raw features to the labels' own units."""
        centre, scale, weight, bias = (self.tensors[name].double() for name in HEAD)
        mean, deviation = map(torch.from_numpy, self.units)
        weight = weight / scale * deviation.reshape(-1, 1)
        return weight.float(), (bias * deviation + mean - weight @ centre).float()

    def restore(self, base: Backbone, base_name: str) -> Backbone:
        """Put the trained weights into a network of the winner's architecture, and cut it as the winner was."""
        # The checkpoint's old classifier, which nothing uses, may have had other classes than the architecture's.
        saved = {key: self.tensors.get(f"net.{key}") for key in base.net.state_dict()}
        shapes = {key: tensor.shape for key, tensor in base.net.state_dict().items()}
        fitting = {key: each for key, each in saved.items() if each is not None and each.shape == shapes[key]}
        base.net.load_state_dict(fitting, strict=False)
        layer = self.blueprint["layer"]
        # Release 0.1.0 trained without tracing the channels, which for a few cuts gives other features.
        runs = [run_to_cut(layer, base.run, traces) for traces in (True, False)] if layer else [base.run]
        for run in runs:
            restored = replace(base, run=run, preprocessing=self.preprocessing, blueprint=self.blueprint)
            if self._gives_the_saved_outputs(restored):
                return restored
        raise ModelError(f"{base_name} is not the network that {self.path} was trained from")

    @torch.no_grad()
    def _gives_the_saved_outputs(self, backbone: Backbone) -> bool:
        expected = torch.tensor(self.about["sample_logits"])
        try:
            outputs = self._signature(backbone)[0]
            return bool((outputs - expected).norm() <= 0.01 * expected.norm())
        except (RuntimeError, AttributeError):  # other widths, or no such layer
            return False

    def _signature(self, backbone: Backbone) -> Tensor:
        return self.outputs(backbone.features(backbone.dummy_input()))


class DenseWinner(Winner):
    """A winner whose head reads the feature maps of its `layers`."""

    @property
    def layers(self) -> list[MapLayer]:
        return [MapLayer(**each) for each in self.about["maps"]]

    @property
    def head(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in sorted(self.tensors.items()) if name.startswith("head.")}

    def _signature(self, backbone: Backbone) -> Tensor:
        return map_means(feature_maps(backbone, self.layers, backbone.dummy_input()))


def read_winner(path: Any) -> Winner:
    """Read a saved winner from a path or a URI."""
    try:
        data = Location.of(path).read()
        header = data[8 : 8 + int.from_bytes(data[:8], "little")]  # safetensors reads metadata from local files only
        about = json.loads(json.loads(header)["__metadata__"]["kiteray"])
        found, tensors = about["format"], safetensors.torch.load(data)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist") from None
    except (OSError, ValueError, LookupError, TypeError, safetensors.SafetensorError) as error:
        raise damaged(path) from error
    require_format(path, found, DENSE_FORMAT)
    winner = (DenseWinner if found == DENSE_FORMAT else Winner)(str(path), about, tensors)
    try:
        has_its_head = winner.head and (winner.layers if isinstance(winner, DenseWinner) else True)
        is_whole = has_its_head and winner.rendering and winner.task.reads_maps == isinstance(winner, DenseWinner)
    except (LookupError, TypeError, ValueError) as error:
        raise damaged(path) from error
    if set(REQUIRED) - about.keys() or not is_whole:
        raise damaged(path)
    return winner


def damaged(path: Any) -> InputError:
    return InputError(f"{path} is damaged, or was not saved by `kiteray select` or `verify`")
