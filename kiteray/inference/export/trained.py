"""A trained model as every exporter takes it: its network, with its head."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kiteray.errors import ModelError
from kiteray.inference.export import standalone
from kiteray.inference.predictor import Predictor
from kiteray.models.backbone import Backbone
from kiteray.models.checkpoints.winner_file import Winner
from kiteray.versions import __version__

EXPORT_FORMAT = 1


class NoPlainForm(ModelError):
    """A model's own library has no architecture that computes what it does. The message is a clause that says why."""


class Written(NamedTuple):
    """What an exporter wrote: the library that runs it, and the module of `standalone` that loads it."""

    library: str
    loader: str
    notes: tuple[str, ...] = ()

    @property
    def script(self) -> bytes:
        """The loader's source code."""
        return (files(standalone) / f"{self.loader}.py").read_bytes()


@dataclass
class TrainedModel:
    """A saved winner with its network built, and the `predictor` that it loads as."""

    winner: Winner
    backbone: Backbone
    licence: str | None
    predictor: Predictor

    def head_as_layer(self) -> tuple[Tensor, Tensor]:
        """Give the head as the weight and the bias of one linear layer, as a library's own classifier holds it."""
        if not (layer := self.predictor.head.as_one_layer()):
            raise NoPlainForm(f"its library has no architecture with this head for {self.winner.task.name}")
        return layer

    @property
    def weight(self) -> Tensor:
        return self.head_as_layer()[0]

    @property
    def bias(self) -> Tensor:
        return self.head_as_layer()[1]

    @property
    def classes(self) -> list[str]:
        return self.winner.about["classes"]

    @property
    def layer(self) -> str | None:
        return self.winner.blueprint["layer"]

    def metadata(self) -> dict[str, Any]:
        """Describe the model for whoever runs the export. It names no file of this machine."""
        preprocessing = asdict(self.predictor.preprocessing)
        return {
            "format": EXPORT_FORMAT,
            "kiteray": __version__,
            "task": self.winner.task.name,
            "classes": self.classes,
            "preprocessing": preprocessing.pop("geometry") | self.winner.rendering._asdict(),
            "normalisation": preprocessing,
            "licence": self.licence,
            "threshold": self.winner.threshold if self.winner.task.has_threshold else None,
            "acceptance": self.winner.about.get("acceptance", []),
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
