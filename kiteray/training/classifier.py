"""A backbone with a new head."""

from typing import Any

import torch
from torch import Tensor, nn

from kiteray.models.backbone import Backbone, forward_hooks, normaliser, pooled


class _Cut(Exception):
    """Carries a layer's output out of the forward pass, so that nothing after the cut is run."""


class Classifier(nn.Module):
    """A network, cut after `layer` if one is given, and a linear head on its centred and scaled features."""

    def __init__(self, backbone: Backbone, layer: str | None, classes: int, width: int) -> None:
        super().__init__()
        self.net, self.head = backbone.net, nn.Linear(width, classes)
        self.centre, self.scale = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(()))
        self.preprocessing, self._run, self._layer = backbone.preprocessing, backbone.run, layer
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        """Compute the head's outputs from normalised images."""
        features = self.features(pixels)
        with torch.autocast(pixels.device.type, enabled=False):
            return self.head((features.float() - self.centre) / self.scale)

    def normalise(self, images: Tensor) -> Tensor:
        """Turn n × size × size × 3 bytes into the network's input."""
        device = self.centre.device
        return normaliser(self.preprocessing, device)(images.to(device)).contiguous()

    def features(self, pixels: Tensor) -> Tensor:
        def stop(_: str, __: Any, output: Any) -> None:
            raise _Cut(pooled(output, len(pixels)))

        try:
            with forward_hooks([(self._layer, self.net.get_submodule(self._layer))] if self._layer else [], stop):
                return self._run(self.net, pixels)[0]
        except _Cut as cut:
            return cut.args[0]
