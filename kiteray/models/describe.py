"""Loading a model to make its `ModelInfo`, and opening the networks that a `ModelInfo` describes."""

import hashlib
import statistics
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from kiteray.errors import StaleModelInfo, one_line
from kiteray.keys import key_of
from kiteray.models.backbone import Backbone
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.devices import best_precision
from kiteray.models.forward.activations import recording_activations
from kiteray.models.forward.complexity import measure_network
from kiteray.models.forward.cuts import find_cuts
from kiteray.models.forward.extraction import Forward
from kiteray.models.forward.feature_maps import find_maps
from kiteray.models.heartbeat import allowance_for, beat
from kiteray.models.info import FEATURES, InputConfig, MapConfig, ModelFacts, ModelInfo, Network, WholeInfo, stamps
from kiteray.models.loaders import load, loader_for
from kiteray.models.skeletons import Skeletons, sharing_weights
from kiteray.models.twins import redraw, sizes_near

# The time that loading may take, in timeouts.
CODE_ALLOWANCE, FILE_ALLOWANCE, DOWNLOAD_ALLOWANCE = 2.5, 5, 30
TRIAL_PASSES = 8  # of one image, while a network is described or prepared


@torch.no_grad()
def describe(source: ModelSource, config: InputConfig, device: str) -> ModelInfo:
    """Load a model and run it once, to learn all that its `ModelInfo` holds."""
    backbone = _load(source, config.resolution)
    largest_size = backbone.preprocessing.geometry.size
    if config.near and not config.resolution:
        backbone = _near(source, backbone, config.near, config.may_grow) or backbone
    # A forward pass may change a network, as a small image shrinks a Swin's windows for good.
    unused = sharing_weights(backbone) if _can_be_copied(source) and not backbone.resized else None
    preprocessing = backbone.preprocessing.at(None, config.squash)
    layers: dict[str, Tensor] = {}
    with recording_activations(backbone.net, 1, layers):
        features, logits = backbone.trial_run()
    if features.isfinite().all():  # then NaN marks a layer that the checkpoint lacks, such as a ViT's pooler
        layers = {name: activations for name, activations in layers.items() if activations.isfinite().all()}
    cuts = find_cuts(backbone)
    gflops, extents = measure_network(backbone, cuts)
    maps = find_maps(backbone, config.map_depths) if isinstance(config, MapConfig) else []
    if maps:
        extents = {FEATURES: replace(extents[FEATURES], width=sum(layer.channels for layer in maps))}
    small = _at_twin_size(source, backbone, unused, config)
    whole = _whole_info(source, backbone) if maps and backbone.whole_task else None
    return ModelInfo(
        weights=_weights_digest(backbone),
        architecture=key_of(backbone.architecture),
        preprocessing=preprocessing,
        twin_preprocessing=preprocessing.at(small.preprocessing.geometry.size if small else None),
        precision=best_precision(device) if config.precision == "auto" else config.precision,
        gflops=gflops,
        extents=extents,
        layers={name: activations.shape[1] for name, activations in layers.items()},
        has_classifier=logits is not None and backbone.classifier_loaded and not maps,
        source_images=backbone.source_images,
        files=stamps([str(path) for path in backbone.files]),
        notes=backbone.notes,
        licence=loader_for(source).licence(source),
        has_batch_norm=any("BatchNorm" in type(module).__name__ for module in backbone.net.modules()),
        has_attention=any("Attention" in type(module).__name__ for module in backbone.net.modules()),
        weight_scale=_weight_scale(backbone),
        largest_size=largest_size,
        maps=maps,
        whole=whole,
    )


def facts_of(source: ModelSource, resolution: int | None) -> ModelFacts:
    """Measure a model's architecture without reading its weights."""
    backbone = _load(source, resolution, pretrained=False)
    backbone.require_running()
    gflops, extents = measure_network(backbone)
    size = backbone.preprocessing.geometry.size
    return ModelFacts(extents[FEATURES].parameters, gflops, size, loader_for(source).licence(source))


def open_backbone(source: ModelSource, network: Network, skeletons: Skeletons | None = None) -> Backbone:
    """Open the checkpoint or the twin that `network` names. A checkpoint must have the weights that were described.

    A twin is drawn into one of `skeletons` if it can be, and a model that has to be loaded is added to them.
    """
    backbone = skeletons.get(network) if skeletons and network.twin else None
    if backbone is None:
        backbone = _load(source, network.preprocessing.geometry.size)
        if not network.twin and _weights_digest(backbone) != network.info.weights:
            raise StaleModelInfo("its weights have changed, or differ between nodes; run again")
        if skeletons and _can_be_copied(source):
            skeletons.keep(network, backbone)
    if network.twin:
        beat(allowance_for(backbone.net, TRIAL_PASSES, network.preprocessing.geometry.size, "cpu"))
        redraw(backbone.net, network.twin)
    return replace(backbone, preprocessing=network.preprocessing)


def open_network(
    source: ModelSource,
    network: Network,
    device: str,
    batch_size: int | None = None,
    skeletons: Skeletons | None = None,
) -> Forward:
    """Open a network and prepare it for fast forward passes on `device`."""
    backbone = open_backbone(source, network, skeletons)
    return Forward(backbone, device, network.info.precision, batch_size, network.info.maps)


def open_whole(source: ModelSource, size: int, classes: Sequence[str]) -> Backbone:
    """Open a checkpoint with its own head, which is given these classes."""
    return _load(replace(source, options={"classes": classes}), size)


def _whole_info(source: ModelSource, backbone: Backbone) -> WholeInfo | None:
    """Measure the checkpoint with its own head. If that fails, its backbone's notes say why."""
    assert backbone.whole_task
    size = backbone.preprocessing.geometry.size
    try:
        opened = open_whole(source, size, ["an object", "another"])
        assert opened.whole
        outputs = opened.whole.outputs
        gflops, _ = measure_network(replace(opened, run=lambda net, pixels: (outputs(net, pixels), None)))
    except Exception as error:  # an architecture refuses a size in any way that it likes
        backbone.notes.append(f"only its backbone is trained at {size} px, since its own head fails: {one_line(error)}")
        return None
    parameters = sum(each.numel() for each in opened.net.parameters())
    return WholeInfo(backbone.whole_task, _weights_digest(opened), parameters, gflops)


def _can_be_copied(source: ModelSource) -> bool:
    return not source.is_code  # a closure in the user's code would go on using the original's layers


def _load(source: ModelSource, size: int | None, pretrained: bool = True) -> Backbone:
    beat(CODE_ALLOWANCE if source.is_code else FILE_ALLOWANCE if source.path else DOWNLOAD_ALLOWANCE)
    backbone = load(source, size, pretrained)
    beat(allowance_for(backbone.net, TRIAL_PASSES, backbone.preprocessing.geometry.size, "cpu"))
    return backbone


def _weights_digest(backbone: Backbone) -> str:
    hasher = hashlib.sha256()
    for name, tensor in backbone.net.state_dict().items():
        hasher.update(name.encode())
        hasher.update(tensor.contiguous().numpy().data)
    return hasher.hexdigest()[:32]


def _weight_scale(backbone: Backbone) -> float:
    scales = [
        each.float().norm().item() / each.numel() ** 0.5
        for each in backbone.net.parameters()
        if each.ndim > 1 and each.numel()
    ]
    return statistics.median(
        [scale for scale in scales if scale > 0] or [1]
    )  # a layer that the checkpoint lacks is NaN


def _near(source: ModelSource, backbone: Backbone, wanted: int, may_grow: bool) -> Backbone | None:
    """Open a model at the size nearest to `wanted` that it takes, if that is below its own or `may_grow`."""
    is_reusable = _can_be_copied(source) and not backbone.resized
    for size in sizes_near(backbone.net, wanted, sys.maxsize if may_grow else backbone.preprocessing.geometry.size):
        with suppress(Exception):  # an architecture refuses a size in any way that it likes
            trial = sharing_weights(backbone).at(size) if is_reusable else _load(source, size)
            trial.features(trial.dummy_input())
            return backbone.at(size) if is_reusable else _load(source, size)
    return None


def _at_twin_size(
    source: ModelSource, backbone: Backbone, unused: Backbone | None, config: InputConfig
) -> Backbone | None:
    """Find the size at which the twins run. `unused` is a copy of the backbone, if that one serves for any size."""
    if config.twin_resolution != "full":
        for size in sizes_near(backbone.net, config.twin_resolution, backbone.preprocessing.geometry.size):
            with suppress(Exception):  # an architecture refuses a size in any way that it likes
                small = sharing_weights(unused).at(size) if unused else _load(source, size)
                small.features(small.dummy_input())
                return small
    return None
