"""The architecture of the twin that all of a run's models share: ResNet-18, whose weights are drawn and never read."""

from kiteray.models.backbone import Backbone
from kiteray.models.catalogue.names import ModelSource, parse_name
from kiteray.models.checkpoints.hub import Download
from kiteray.models.loaders import timm_models


def pending_download(source: ModelSource) -> Download | None:
    return None


def licence(source: ModelSource) -> str | None:
    return None


def load(source: ModelSource, size: int | None, pretrained: bool) -> Backbone:
    return timm_models.load(parse_name(source.reference), size, pretrained=False)
