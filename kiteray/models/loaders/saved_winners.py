"""`kiteray:winner.safetensors`: a model that `verify` trained, with its cut and its preprocessing."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor, nn

from kiteray.errors import InputError, ModelError
from kiteray.keys import digest, key_of
from kiteray.models.backbone import Backbone
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.checkpoints.hub import Download
from kiteray.models.checkpoints.reader import require_file
from kiteray.models.checkpoints.winner_file import Winner, read_winner
from kiteray.models.loaders import loader_for


def pending_download(source: ModelSource) -> Download | None:
    require_file(source.path or "")
    return None


def licence(source: ModelSource) -> str | None:
    try:
        return licence_of(read_winner(source.path))
    except InputError:  # `load` reports it
        return None


def licence_of(winner: Winner) -> str | None:
    """Give the licence of the weights that a winner started from. For a file that does not record it, look it up."""
    if "licence" in winner.about:
        return winner.about["licence"]
    base = winner.base()
    # A name with an @ stands for the user's own weights, which the architecture's licence does not cover.
    return None if base is None or "@" in base.name else loader_for(base).licence(base)


def load(source: ModelSource, size: int | None, pretrained: bool) -> Backbone:
    file = require_file(source.path or "")
    try:
        winner = read_winner(file)
        base = winner.base()
    except InputError as error:  # it costs this model, and not the run
        raise ModelError(str(error)) from error
    if base is None:
        raise ModelError(
            f"it was trained from {winner.blueprint['model']}, and a file never chooses code to run; rank "
            "kiteray.load_classifier(file, model) as a module, or return that from a python: factory"
        )
    trained = winner.restore(loader_for(base).load(base, winner.preprocessing.geometry.size, False), base.name)
    head, has_classes, backbone = winner.head, winner.task.has_classes, trained.at(size)

    def run(net: nn.Module, pixels: Tensor) -> tuple[Tensor, Callable[[], Tensor] | None]:
        features = trained.run(net, pixels)[0]
        return features, (lambda: head.finish(head.to(features.device).read([features]))[0]) if has_classes else None

    layer = trained.blueprint["layer"]
    # The head lies outside the network, so the weights' digest does not cover it.
    head_key = key_of([digest(tensor.numpy().tobytes()) for tensor in head.state_dict().values()], head.scaling)
    return replace(
        backbone,
        run=run,
        architecture=["kiteray", backbone.architecture, layer, head_key],
        files=[file],
        source_images=None,
        notes=[f"it was fine-tuned from {base.name}" + (f" and is cut after {layer}" if layer else "")],
        blueprint=trained.blueprint,
    )
