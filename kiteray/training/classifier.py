"""A backbone with a new head."""

import torch
from torch import Tensor, nn

from kiteray.models.backbone import Backbone, normaliser, run_to_cut
from kiteray.models.winners import BLUEPRINT, blueprint_tensor


class Classifier(nn.Module):
    """A network, cut after `layer` if one is given, and a linear head on its centred and scaled features."""

    def __init__(self, backbone: Backbone, layer: str | None, classes: int, width: int) -> None:
        super().__init__()
        self.net = backbone.net
        self.head = nn.utils.skip_init(nn.Linear, width, classes)  # random weights would use the caller's generator
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        self.centre, self.scale = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(()))
        self.preprocessing = backbone.preprocessing
        self._run = run_to_cut(layer, backbone.run) if layer else backbone.run
        if backbone.blueprint:
            self.register_buffer(BLUEPRINT, blueprint_tensor(backbone.blueprint))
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
        return self._run(self.net, pixels)[0]

    def as_backbone(self) -> Backbone:
        """Give the network with its cut and its preprocessing, so that it can be ranked like any other."""
        run = self._run
        return Backbone(self.net, lambda net, pixels: (run(net, pixels)[0], None), self.preprocessing, None)
