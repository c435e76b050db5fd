"""Putting a checkpoint's tensors into a network, and refusing those that do not cover the feature path."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from kiteray.errors import ModelError, abbreviate
from kiteray.models.backbone import Backbone
from kiteray.models.checkpoints.network_copies import (
    ADAPTER_KEY,
    EMBEDDING_NAME,
    MERGE_IT,
    UNUSED_KEY,
    choose_part,
    describe_choice,
    keys_beside,
)

RANDOM_FILLS = {"uniform_", "normal_", "trunc_normal_", "kaiming_uniform_", "kaiming_normal_", "erfinv_"}


class Filled(NamedTuple):
    """The outcome of filling a network."""

    missing: list[str]
    """The keys that the checkpoint lacks. Their tensors now hold NaN."""
    notes: list[str]


class SkipRandomInit(TorchFunctionMode):
    """Fills tensors with zeros in place of random draws, which take most of a load's time and are then replaced."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if getattr(func, "__name__", None) not in RANDOM_FILLS:
            return func(*args, **kwargs or {})
        tensor = args[0] if args else (kwargs or {})["tensor"]
        tensor.data.zero_()
        return tensor


def fill(net: nn.Module, tensors: Mapping[str, Tensor], heads: Collection[str], asked: str | None = None) -> Filled:
    """Load the part of a checkpoint that fits, or the one that is `asked` for. `heads` names the classifiers."""
    part, others = choose_part(net, tensors, heads, asked)
    own = part.tensors
    if any(map(ADAPTER_KEY.search, own)):
        raise ModelError(f"the weights hold an adapter beside the network; {MERGE_IT}")
    beside = [key for key in keys_beside(part, others, tensors) if not UNUSED_KEY.search(key)]
    refuse_surplus([*part.surplus, *filter(EMBEDDING_NAME.fullmatch, beside)])
    for name, head in list(net.named_modules()):
        weight = own.get(f"{name}.weight")
        if name in heads and isinstance(head, nn.Linear) and weight is not None and len(weight) != head.out_features:
            resized = nn.Linear(head.in_features, len(weight), head.bias is not None)  # fine-tuned for other classes
            net.set_submodule(name, resized.requires_grad_(False))
    wanted = net.state_dict()
    fitting = {key: own[key] for key, tensor in wanted.items() if key in own and own[key].shape == tensor.shape}
    net.load_state_dict(fitting, strict=False)
    missing = [key for key, tensor in wanted.items() if key not in fitting and tensor.is_floating_point()]
    poison(net, missing)
    unused = (key for key in own if key not in wanted and not UNUSED_KEY.search(key) and not hasattr(net, _top(key)))
    passed_over = dict.fromkeys(_top(key) for key in (*unused, *beside) if _top(key) not in map(_top, others))
    return Filled(missing, describe_choice(part, others, list(passed_over)))


def refuse_surplus(keys: Collection[str]) -> None:
    """Refuse weights with tensors on the feature path that the network lacks, since it would load cut short."""
    if keys:
        raise ModelError(f"the weights belong to another architecture, which also has {abbreviate(keys, 3)}")


def poison(net: nn.Module, missing: Collection[str]) -> None:
    """Fill missing tensors with NaN, which then shows in exactly the outputs that depend on them."""
    state = net.state_dict()
    for key in missing:
        if state[key].is_floating_point():
            state[key].fill_(torch.nan)


def require_coverage(backbone: Backbone, missing: Collection[str]) -> Backbone:
    """Refuse a backbone whose features depend on `missing`, the tensors that `poison` has filled with NaN."""
    if missing:
        features, logits = backbone.run(backbone.net, backbone.dummy_input())
        if not features.isfinite().all():
            raise ModelError(f"the weights do not cover the network; missing or misshapen: {abbreviate(missing, 3)}")
        backbone.classifier_loaded = logits is not None and bool(logits().isfinite().all())
    return backbone


def _top(key: str) -> str:
    return key.partition(".")[0]
