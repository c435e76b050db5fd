"""A trained model as every exporter takes it: a network, and one linear layer on its features."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kiteray.errors import ModelError
from kiteray.models.backbone import Backbone
from kiteray.models.winners import Winner
from kiteray.versions import __version__

EXPORT_FORMAT = 1


class NoPlainForm(ModelError):
    """A model's own library has no architecture that computes what it does. The message is a clause that says why."""


class Written(NamedTuple):
    """What an exporter wrote: the library that runs it, and the module of `standalone` that loads it."""

    library: str
    loader: str
    notes: tuple[str, ...] = ()


@dataclass
class TrainedModel:
    """A saved winner with its network built, and its head folded into `weight` and `bias`."""

    winner: Winner
    backbone: Backbone
    weight: Tensor
    bias: Tensor
    licence: str | None

    @property
    def classes(self) -> list[str]:
        return self.winner.about["classes"]

    @property
    def layer(self) -> str | None:
        return self.winner.blueprint["layer"]

    def metadata(self) -> dict[str, Any]:
        """Describe the model for whoever runs the export. It names no file of this machine."""
        preprocessing = asdict(self.backbone.preprocessing)
        return {
            "format": EXPORT_FORMAT,
            "kiteray": __version__,
            "task": self.winner.task.name,
            "classes": self.classes,
            "preprocessing": preprocessing.pop("geometry") | {"pixel_range": self.winner.about["pixel_range"]},
            "normalisation": preprocessing,
            "licence": self.licence,
        }

    def no_cut(self, library: str) -> NoPlainForm:
        return NoPlainForm(f"it is cut after {self.layer}, and {library} cannot end this architecture there")

    @torch.no_grad()
    def set_head(self, layer: nn.Module) -> None:
        """Put the head into a linear layer or a 1 × 1 convolution. Inputs beyond the features' width weigh nothing."""
        outputs, width = self.weight.shape
        if not isinstance(layer, nn.Linear | nn.Conv2d) or layer.bias is None or len(layer.bias) != outputs:
            raise NoPlainForm("its library's classifier is not one linear layer on the features that were trained")
        missing = layer.weight[0].numel() - width  # DINOv2's classifier also reads the mean of the patches
        layer.weight.copy_(nn.functional.pad(self.weight, (0, missing)).view_as(layer.weight))
        layer.bias.copy_(self.bias)


def copy_weights(state: Mapping[str, Tensor], net: nn.Module) -> None:
    """Load those tensors that `net` has a place for. The check of the export shows whether any that matter are left."""
    own = net.state_dict()
    fitting = {key: tensor for key, tensor in state.items() if key in own and own[key].shape == tensor.shape}
    net.load_state_dict(fitting, strict=False)


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(document, indent=2) + "\n")
