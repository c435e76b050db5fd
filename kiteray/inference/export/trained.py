"""A trained model as every exporter takes it: its network, with its head."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kiteray.errors import ModelError
from kiteray.models.backbone import Backbone
from kiteray.models.checkpoints.winner_file import Winner
from kiteray.training.dense_model import DenseModel
from kiteray.versions import __version__

EXPORT_FORMAT = 1


class NoPlainForm(ModelError):
    """A model's own library has no architecture that computes what it does. The message is a clause that says why."""


class Written(NamedTuple):
    """What an exporter wrote: the library that runs it, and the module of `standalone` that loads it."""

    library: str
    loader: str
    notes: tuple[str, ...] = ()


class Whole(NamedTuple):
    """A module that takes normalised images, with the names of its outputs and notes on how to read them."""

    module: nn.Module
    output_names: tuple[str, ...]
    notes: tuple[str, ...] = ()


@dataclass
class TrainedModel:
    """A saved winner with its network built, and its linear head folded into `weight` and `bias`."""

    winner: Winner
    backbone: Backbone
    licence: str | None

    @cached_property
    def _folded_head(self) -> tuple[Tensor, Tensor]:
        return self.winner.folded_head()

    @property
    def weight(self) -> Tensor:
        return self._folded_head[0]

    @property
    def bias(self) -> Tensor:
        return self._folded_head[1]

    def whole(self) -> Whole:
        """Give the network with its head."""
        return Whole(_WithLinearHead(self), ("logits",))

    def require_plain_form(self) -> None:
        """Refuse a head that no library's own architecture has."""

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
            "preprocessing": preprocessing.pop("geometry") | self.winner.rendering._asdict(),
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


@dataclass
class TrainedDenseModel(TrainedModel):
    """A saved winner whose head reads feature maps."""

    model: DenseModel

    def whole(self) -> Whole:
        return Whole(self.model, self.model.head.output_names, (self.model.head.output_note,))

    def require_plain_form(self) -> None:
        raise NoPlainForm(f"its library has no architecture with this head for {self.winner.task.name}")


class _WithLinearHead(nn.Module):
    def __init__(self, model: TrainedModel) -> None:
        super().__init__()
        self.net, self._run = model.backbone.net, model.backbone.run
        self.weight, self.bias = nn.Buffer(model.weight), nn.Buffer(model.bias)

    def forward(self, pixels: Tensor) -> Tensor:
        return nn.functional.linear(self._run(self.net, pixels)[0], self.weight, self.bias)


def trained_model(winner: Winner, backbone: Backbone, licence: str | None, loaded: nn.Module) -> TrainedModel:
    """Describe a winner for the exporters. `loaded` is the module that it loads as."""
    if isinstance(loaded, DenseModel):
        return TrainedDenseModel(winner, backbone, licence, loaded)
    return TrainedModel(winner, backbone, licence)


def copy_weights(state: Mapping[str, Tensor], net: nn.Module) -> None:
    """Load those tensors that `net` has a place for. The check of the export shows whether any that matter are left."""
    own = net.state_dict()
    fitting = {key: tensor for key, tensor in state.items() if key in own and own[key].shape == tensor.shape}
    net.load_state_dict(fitting, strict=False)


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(document, indent=2) + "\n")
