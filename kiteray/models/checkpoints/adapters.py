"""PEFT's LoRA adapters, merged into the transformers model that they were trained on. PEFT itself is not needed."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kiteray.errors import InputError, ModelError, abbreviate
from kiteray.models.catalogue.names import ModelSource, parse_name
from kiteray.models.checkpoints import repositories
from kiteray.models.checkpoints.network_copies import ADAPTER_KEY, MERGE_IT, surplus_keys
from kiteray.models.checkpoints.reader import read_checkpoint
from kiteray.models.checkpoints.weights import poison

CONFIG = ["adapter_config.json"]
WEIGHTS = ["adapter_model.safetensors", "adapter_model.bin"]
FACTOR_KEY = re.compile(r"(.+)\.lora_([AB])(?:\.default)?\.weight")
DEFAULT_ALPHA = 8
# With any of these, the update is not the scaled product of two factors, or is meant for a base that was changed.
OTHER_METHODS = ("use_dora", "use_qalora", "lora_bias", "layer_replication", "target_parameters", "fan_in_fan_out")
PLAIN_INITS = (True, False, "gaussian", "eva", "orthogonal")


@dataclass
class Adapter:
    """A LoRA adapter's settings, with where it and its base are."""

    source: ModelSource
    base: ModelSource
    config: dict[str, Any]


def read_adapter(source: ModelSource, has_base: bool) -> Adapter:
    """Read an adapter's settings, and refuse any but plain LoRA. `has_base` says that it lies beside its base."""
    config = repositories.read_json(repositories.file(source, CONFIG))
    variants = [name for name in OTHER_METHODS if config.get(name)]
    if (init := config.get("init_lora_weights", True)) not in PLAIN_INITS:
        variants.append(str(init))
    if (kind := config.get("peft_type")) != "LORA" or variants:
        raise ModelError(f"it is a PEFT adapter ({', '.join([str(kind), *variants])}) but not plain LoRA; {MERGE_IT}")
    if has_base:
        return Adapter(source, source, config)
    if not (name := config.get("base_model_name_or_path")) or config.get("revision") not in (None, "main"):
        raise ModelError(f"it is a PEFT adapter that names no base model, or an earlier revision of one; {MERGE_IT}")
    try:
        base = parse_name(f"hf:{name}")
    except InputError as error:
        raise ModelError(f"it is a PEFT adapter of {name}, which is no model's name; {MERGE_IT}") from error
    if base.path and not (source.path and Path(base.path).is_dir()):
        raise ModelError(f"it is a PEFT adapter of the folder {name}, which is not here; {MERGE_IT}")
    return Adapter(source, base, config)


@torch.no_grad()
def merge(adapter: Adapter, net: Any) -> set[str]:
    """Add the adapter's updates to `net`, and return the keys of the tensors that it replaces by another shape."""
    saved = read_checkpoint(repositories.file(adapter.source, WEIGHTS)).tensors
    tensors = {key.removeprefix("base_model.model."): tensor.float() for key, tensor in saved.items()}
    # Modules that were trained in full, such as a new classifier, are saved whole.
    whole = {
        re.sub(r"\.(base_layer|modules_to_save(\.default)?)\.", ".", key): tensor
        for key, tensor in tensors.items()
        if not FACTOR_KEY.fullmatch(key)
    }
    updates = _updates(tensors, adapter.config)
    if not updates or any(map(ADAPTER_KEY.search, whole)):
        raise ModelError(f"it is a PEFT adapter with other tensors than LoRA's two factors; {MERGE_IT}")
    state = net.state_dict()
    replacements, unplaced, misshapen = _by_own_names(net, whole)
    unfit = surplus_keys(net.base_model, (key.removeprefix(f"{net.base_model_prefix}.") for key in unplaced))
    additions, unplaced, wrong = _by_own_names(net, updates)
    if unfit := [*unfit, *unplaced, *wrong]:
        raise ModelError(f"the adapter does not fit {adapter.base.name} at {abbreviate(sorted(unfit), 3)}; {MERGE_IT}")
    for key, tensor in replacements.items():
        state[key].copy_(tensor)
    for key, tensor in additions.items():
        state[key].add_(tensor)
    poison(net, misshapen)
    return misshapen


def _updates(tensors: dict[str, Tensor], config: dict[str, Any]) -> dict[str, Tensor]:
    factors = {match.groups(): tensor for key, tensor in tensors.items() if (match := FACTOR_KEY.fullmatch(key))}
    updates = {}
    for layer in dict.fromkeys(layer for layer, _ in factors):
        down, up = factors.get((layer, "A")), factors.get((layer, "B"))
        if down is None or up is None or up.flatten(1).shape[1] != len(down):
            raise ModelError(f"the adapter's factors of {layer} do not belong together")
        patterns = (config.get("alpha_pattern") or {}).items()
        own = (alpha for pattern, alpha in patterns if re.fullmatch(rf"(.*\.)?({pattern})", layer))
        alpha, rank = next(own, config.get("lora_alpha", DEFAULT_ALPHA)), len(down)
        product = (up.flatten(1) @ down.flatten(1)).reshape(len(up), *down.shape[1:])
        updates[f"{layer}.weight"] = product * alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
    return updates


def _by_own_names(net: Any, tensors: dict[str, Tensor]) -> tuple[dict[str, Tensor], set[str], set[str]]:
    """Give the tensors by the network's keys, and the keys of those that have no place or the wrong shape.

    transformers renames layers between releases, and only its loading knows how, so they are loaded into a copy.
    """
    if not tensors:
        return {}, set(), set()
    copy, report = type(net).from_pretrained(
        None,
        config=net.config,
        state_dict=tensors,
        use_kernels=False,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    misshapen = {key for key, *_ in report["mismatched_keys"]}
    absent = {*report["missing_keys"], *misshapen}
    # The report is silent on some tensors that are absent, so each one must also be found among those given.
    given = {(tensor.shape, tensor.double().sum().item()) for tensor in tensors.values()}
    state = ((key, tensor) for key, tensor in copy.state_dict().items() if key not in absent)
    named = {key: tensor for key, tensor in state if (tensor.shape, tensor.double().sum().item()) in given}
    return named, set(report["unexpected_keys"]), misshapen
