"""Networks without their weights, from which twins are drawn so that a model need not be loaded for each."""

import copy
from collections import OrderedDict
from dataclasses import replace

import torch
from torch import nn

from kiteray.models.backbone import Backbone
from kiteray.models.info import Network

MOST_SKELETONS = 32


class Skeletons:
    """Keeps the latest models as they were just after loading, since some cache what they compute from weights."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[str, str, int | None], Backbone] = OrderedDict()

    def keep(self, network: Network, loaded: Backbone) -> None:
        size = network.preprocessing.geometry.size if loaded.resized else None
        self._kept[network.info.architecture, network.info.weights, size] = without_weights(loaded)
        if len(self._kept) > MOST_SKELETONS:
            self._kept.popitem(last=False)

    def get(self, network: Network) -> Backbone | None:
        """Give a new network of that architecture, whose weights are still to be drawn, or None if none is kept."""
        for size in (network.preprocessing.geometry.size, None):
            if kept := self._kept.get((network.info.architecture, network.info.weights, size)):
                return without_weights(kept)
        return None


def without_weights(backbone: Backbone) -> Backbone:
    """Copy a backbone with its buffers. Each parameter keeps its shape, but holds a single zero."""
    stand_ins = {
        id(tensor): nn.Parameter(torch.zeros(()).expand(tensor.shape), requires_grad=False)
        for tensor in backbone.net.parameters()
    }
    return replace(backbone, net=copy.deepcopy(backbone.net, stand_ins))


def sharing_weights(backbone: Backbone) -> Backbone:
    """Copy a backbone, but not its parameters, which both then use."""
    return replace(backbone, net=copy.deepcopy(backbone.net, {id(each): each for each in backbone.net.parameters()}))
