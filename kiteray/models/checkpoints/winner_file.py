"""The file in which a winner is saved: reading it, and building its network again."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import safetensors.torch
import torch
from pydantic import TypeAdapter
from torch import Tensor

from kiteray.data.images.preprocessing import Preprocessing
from kiteray.errors import ModelError
from kiteray.models.backbone import Backbone, run_to_cut
from kiteray.models.catalogue.names import ModelSource, is_code_name, parse_name
from kiteray.models.forward.feature_maps import MapLayer, head_inputs
from kiteray.settings import PLAIN, Rendering
from kiteray.store.winners import damaged, read_checked
from kiteray.tasks import CLASSIFICATION, TASKS
from kiteray.tasks.base import Task
from kiteray.tasks.calibration import THRESHOLD, Scaling
from kiteray.tasks.head import TaskHead, untrained_head
from kiteray.tasks.tiles import Tile

BLUEPRINT = "blueprint"
RENAMED = {"centre": "head.centre", "scale": "head.scale"}  # since format 4
REQUIRED = ("model", "folder", "layer", "classes", "pixel_range", "preprocessing", "sample_logits")


def blueprint_tensor(blueprint: dict[str, Any]) -> Tensor:
    """Encode a `Backbone.blueprint` as a tensor, so that it goes wherever the trained weights go."""
    return torch.tensor(list(json.dumps(blueprint).encode()), dtype=torch.uint8)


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
    def maps(self) -> list[MapLayer]:
        return [MapLayer(**each) for each in self.about.get("maps", ())]

    @property
    def threshold(self) -> float:
        return self.about.get("threshold") or THRESHOLD

    @cached_property
    def head(self) -> TaskHead:
        """The trained head, with its calibration or its regression's units."""
        state = {name.removeprefix("head."): each for name, each in self.tensors.items() if name.startswith("head.")}
        widths = [layer.channels for layer in self.maps] or [state["weight"].shape[1]]
        tile = Tile(*self.about.get("tile", ()))
        size, is_whole = self.preprocessing.geometry.size, self.about.get("is_whole", False)
        head = untrained_head(self.task, widths, len(self.about["classes"]), size, tile, is_whole)
        head.load_state_dict(state)
        units = self.about.get("deviation", 1.0), self.about.get("mean", 0.0)  # before format 4
        head.scaling = Scaling(*self.about.get("scaling", units))
        return head.requires_grad_(False)

    def base(self) -> ModelSource | None:
        """Give the source of its architecture, or None if that is code, which a file must not choose."""
        name = self.blueprint["model"]
        if is_code_name(name):
            return None
        source = replace(parse_name(name), path=self.blueprint["folder"], part=None, options=self.blueprint["options"])
        if source.is_code or source.loader == "kiteray":
            raise damaged(self.path)
        # A file without this option holds all of a detector such as Conditional DETR, and not its backbone alone.
        return replace(source, options={"backbone": False} | source.options) if source.loader == "hf" else source

    def restore(self, base: Backbone, base_name: str) -> Backbone:
        """Put the trained weights into a network of the winner's architecture, and cut it as the winner was."""
        # What nothing uses, such as the checkpoint's old classifier, is not saved, or may have had another shape.
        own = base.net.state_dict()
        saved = {key: self.tensors.get(f"net.{key}") for key in own}
        fitting = {key: each for key, each in saved.items() if each is not None and each.shape == own[key].shape}
        unused = {key: torch.zeros_like(each) for key, each in base.net.named_parameters() if key not in fitting}
        base.net.load_state_dict(unused | fitting, strict=False)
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
            whole = backbone.whole if self.head.is_whole else None
            inputs = head_inputs(backbone.net, backbone.run, self.maps, backbone.dummy_input(), whole)
            outputs = self.head.signature(inputs)[0]
            return bool((outputs - expected).norm() <= 0.01 * expected.norm())
        except (RuntimeError, AttributeError):  # other widths, or no such layer
            return False


def read_winner(path: Any) -> Winner:
    """Read a saved winner from a path or a URI."""
    about, data = read_checked(path)
    try:
        tensors = {RENAMED.get(name, name): each for name, each in safetensors.torch.load(data).items()}
        winner = Winner(str(path), about, tensors)
        is_whole = winner.rendering and winner.head and about.keys() >= set(REQUIRED)
    except (LookupError, TypeError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        raise damaged(path) from error
    if not is_whole:
        raise damaged(path)
    return winner
