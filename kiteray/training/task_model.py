"""A network with a task's head, as it is trained, saved and loaded."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from kiteray.models.backbone import Backbone, normaliser, run_to_cut, sample_image
from kiteray.models.checkpoints.winner_file import BLUEPRINT, blueprint_tensor
from kiteray.models.forward.complexity import leaves_of
from kiteray.models.forward.feature_maps import head_inputs
from kiteray.models.info import MapLayer
from kiteray.tasks.flips import Flip, flipped_grid
from kiteray.tasks.head import TaskHead


class TaskModel(nn.Module):
    """A network, cut after `layer` if one is given, and a head on its pooled features or else on its `maps`."""

    def __init__(
        self, backbone: Backbone, head: TaskHead, layer: str | None = None, maps: Sequence[MapLayer] = ()
    ) -> None:
        super().__init__()
        self.net, self.head, self.preprocessing, self.maps = backbone.net, head, backbone.preprocessing, maps
        self._own_preprocessing = backbone.preprocessing  # a predictor's takes pictures that it then cuts into tiles
        self._run = run_to_cut(layer, backbone.run) if layer else backbone.run
        self.whole = backbone.whole if head.is_whole else None
        self._normalisers: dict[object, Callable[[Tensor], Tensor]] = {}
        if backbone.blueprint:
            self.register_buffer(BLUEPRINT, blueprint_tensor(backbone.blueprint))
        self.eval()

    def forward(self, pixels: Tensor) -> Any:
        """Compute the head's outputs from normalised images."""
        return self.read(self.inputs(pixels))

    def features(self, pixels: Tensor) -> Tensor:
        return self._run(self.net, pixels)[0]

    def inputs(self, pixels: Tensor, flip: Flip | None = None) -> list[Tensor]:
        """Compute what the head reads. A `flip` is applied to each tile by itself, as in training."""
        run = partial(head_inputs, self.net, self._run, self.maps, whole=self.whole)
        return self.head.gather((lambda tiles: run(flipped_grid(tiles, flip).contiguous())) if flip else run, pixels)

    def read(self, inputs: Sequence[Tensor]) -> Tensor:
        with torch.autocast(inputs[0].device.type, enabled=False):
            return self.head.read(inputs)

    def loss(self, pixels: Tensor, answers: Tensor) -> Tensor:
        """Give a batch's mean loss, which is the head's unless a whole network has its own."""
        if self.whole and (labels := self.head.network_labels(answers)) is not None:
            return self.whole.loss(self.net, pixels, labels)
        outputs = self(pixels)
        with torch.autocast(pixels.device.type, enabled=False):
            return self.head.loss(outputs, answers)

    def trained_parameters(self) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
        """List the pretrained parameters that can train, and the new ones, after a backward pass of `signature`."""
        if not self.whole:  # an old classifier and the layers past a cut get none
            return [each for each in self.net.parameters() if each.grad is not None], list(self.head.parameters())
        named = {name: each for name, each in self.net.named_parameters() if name not in self.whole.fixed_parameters}
        new = [named.pop(name) for name in list(named) if name in self.whole.class_parameters]
        return list(named.values()), new

    def signature(self, pixels: Tensor) -> Tensor:
        return self.head.signature(self.inputs(pixels))

    def normalise(self, images: Tensor) -> Tensor:
        """Turn n × size × size × 3 bytes into the network's input."""
        device = next(self.parameters()).device
        if device not in self._normalisers:  # making one waits for the device
            self._normalisers[device] = normaliser(self.preprocessing, device)
        return self._normalisers[device](images.to(device)).contiguous()

    def as_backbone(self) -> Backbone:
        """Give the network with its cut and its preprocessing, so that it can be ranked like any other."""
        run = self._run
        return Backbone(self.net, lambda net, pixels: (run(net, pixels)[0], None), self._own_preprocessing, None)

    def state_in_use(self) -> dict[str, Tensor]:
        """Give the state without the last layers that no feature depends on, such as the old classifier."""
        if self.whole:
            return self.state_dict()
        image, parameters = sample_image(self.preprocessing), dict(self.net.named_parameters("net"))
        with torch.enable_grad():
            self.net.requires_grad_(True)
            reached = set(leaves_of(features := self.features(image)))
        used = [place for place, each in enumerate(parameters.values()) if each in reached]
        unused = dict(list(parameters.items())[max(used, default=len(parameters)) + 1 :])
        # A layer can matter and still pass no gradient, so the features must be the same without these.
        kept = {name: each.data for name, each in unused.items()}
        for each in unused.values():
            each.data = torch.zeros_like(each)
        with torch.no_grad():
            is_same = torch.allclose(self.features(image), features, 1e-3, 1e-4)
        for name, each in unused.items():
            each.data = kept[name]
        return {name: each for name, each in self.state_dict().items() if not (is_same and name in unused)}
