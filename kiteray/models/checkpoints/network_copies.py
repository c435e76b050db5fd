"""Finding the copies of a network in a checkpoint, such as a teacher and a student, and choosing one of them."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from kiteray.errors import ModelError, abbreviate
from kiteray.models.catalogue.names import PART
from kiteray.models.checkpoints.tensor_names import Tensors, readings

# Words of a part's name that mark a copy which only helps to train another.
HELPERS = {"ema", "swa", "avg", "average", "averaged", "shadow", "student", "k", "key", "momentum", "target", "current"}
CONTAINERS = {"state_dict", "module"}
ADAPTER_KEY = re.compile(r"lora_|\.ia3_l|\.hada_w|\.lokr_w|\.base_layer\.")
# Older code stored these, though they are computed or serve only training.
UNUSED_KEY = re.compile(r"mask|index|position_ids|coords|total_ops|total_params|num_batches_tracked|(?i:^aux)")
EMBEDDING_NAME = re.compile(r"(?!decoder)\w*(tokens?|registers?|pos_embed|rel_pos_bias|prompt\w*)|rope\w*")
TRAINER_STATE = re.compile(r"optim|sched|scaler|rng|state|callbacks|loops|n_averaged|step|epoch|message_hub|meta")
MERGE_IT = "merge it into its base with merge_and_unload(), and save the result"


@dataclass
class NetworkCopy:
    """The tensors under one prefix of a checkpoint, by the network's own names."""

    prefix: str
    tensors: Tensors
    translation: str | None
    fitting: int
    """How many of the network's tensors it has, apart from the classifier's."""
    surplus: list[str]
    """Its tensors on the feature path that the network has no place for."""

    @property
    def name(self) -> str:
        return self.prefix.removesuffix(".")

    @property
    def quality(self) -> tuple[int, bool]:
        return self.fitting, not self.surplus


def choose_part(
    net: nn.Module, tensors: Mapping[str, Tensor], heads: Collection[str], asked: str | None
) -> tuple[NetworkCopy, list[str]]:
    """Choose the part that `asked` names, or else the one that its trainer evaluates. Also name the other parts."""
    parts = list(_parts(net, tensors, heads))
    most = max((part.fitting for part in parts), default=0)
    if not most:
        raise ModelError(_why_nothing_fits(tensors))
    parts = [part for part in parts if part.fitting > most / 2]
    # A translation may find again, under a shorter prefix, what a longer one holds.
    parts = [part for part in parts if not any(_repeats(part, other) for other in parts)]
    if asked:
        named = [part for part in parts if _names(asked, part)]
        if not named:
            choices = abbreviate(part.name for part in parts if part.name)
            raise ModelError(
                f"the file has no part {asked!r} that fits this architecture; "
                + (f"choose from {choices}" if choices else f"it holds one network, so leave out {PART}{asked}")
            )
        ranks = [(part.name == asked, -len(_steps(part.name) - CONTAINERS), part.quality) for part in named]
        best = [part for part, rank in zip(named, ranks, strict=True) if rank == max(ranks)]
    else:
        defaults = [(part.quality, _preference(part, tensors)) for part in parts]
        best = [part for part, rank in zip(parts, defaults, strict=True) if rank == max(defaults)]
    chosen, *rivals = best
    if not all(_are_equal(chosen.tensors, rival.tensors, net) for rival in rivals):
        raise ModelError(
            f"the file holds several networks that fit ({abbreviate(part.name for part in best)}); "
            f"choose one by ending the model's name with {PART}{best[-1].name}, for example"
        )
    return chosen, [part.name for part in parts if part is not chosen and part.name]


def surplus_keys(net: nn.Module, keys: Iterable[str], heads: Collection[str] = ()) -> list[str]:
    """Pick out the keys that the network has no place for, although they belong to its feature path.

    Those are the keys inside any of its modules but the classifier, even one that it leaves empty, and extra tokens.
    """
    known = net.state_dict().keys() | dict(net.named_buffers()).keys()
    head_names = {head.partition(".")[0] for head in heads}

    def is_on_path(first: str) -> bool:
        is_slot = isinstance(getattr(net, first, False), nn.Module | Tensor | None)
        return first not in head_names and (is_slot or bool(EMBEDDING_NAME.fullmatch(first)))

    return [key for key in keys if key not in known and not UNUSED_KEY.search(key) and is_on_path(key.split(".")[0])]


def keys_beside(part: NetworkCopy, others: Collection[str], tensors: Mapping[str, Tensor]) -> list[str]:
    """List the weights of the module that wraps a part, such as its pooling or its prompts, by their names in it."""
    wrapper, in_parts = _prefixes(part.name)[-1], (part.prefix, *(f"{other}." for other in others))
    own = {key: each for key, each in tensors.items() if each.is_floating_point() and not key.startswith(in_parts)}
    return [key for key in under(own, wrapper) if not TRAINER_STATE.search(key.partition(".")[0])]


def under(tensors: Mapping[str, Tensor], prefix: str) -> Tensors:
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}


def _parts(net: nn.Module, tensors: Mapping[str, Tensor], heads: Collection[str]) -> Iterator[NetworkCopy]:
    in_head = tuple(f"{head}." for head in heads)
    state = net.state_dict().items()
    shapes = {key: each.shape for key, each in state if each.is_floating_point() and not key.startswith(in_head)}

    def read(prefix: str, own: Tensors, translation: str | None) -> NetworkCopy:
        fitting = sum(key in own and own[key].shape == shape for key, shape in shapes.items())
        weights = (key for key, tensor in own.items() if tensor.is_floating_point())
        return NetworkCopy(prefix, own, translation, fitting, surplus_keys(net, weights, heads))

    sizes = Counter(prefix for key in tensors for prefix in _prefixes(key))
    for prefix in (prefix for prefix, size in sizes.items() if size > len(shapes) / 4):
        found: list[NetworkCopy] = []
        for own, translation in readings(net, under(tensors, prefix)):
            found.append(read(prefix, own, translation))
            if found[-1].quality == (len(shapes), True):
                break
        yield max(found, key=lambda part: part.quality)


def _prefixes(key: str) -> list[str]:
    return ["", *(key[: index + 1] for index, letter in enumerate(key) if letter == ".")]


def _repeats(part: NetworkCopy, other: NetworkCopy) -> bool:
    is_outer = part is not other and other.prefix.startswith(part.prefix)
    return is_outer and part.translation is not None and other.quality >= part.quality


def _steps(name: str) -> set[str]:
    return set(name.split("."))


def _names(asked: str, part: NetworkCopy) -> bool:
    steps = iter(part.name.split("."))
    return all(step in steps for step in asked.split("."))


def _preference(part: NetworkCopy, tensors: Mapping[str, Tensor]) -> tuple[bool, bool, bool]:
    """timm and torch's AveragedModel evaluate their average, and self-distillation publishes its teacher."""
    words = set(re.split(r"[._]", part.name.lower()))
    counts = (tensors.get(f"{outer}n_averaged") for outer in _prefixes(part.prefix) if outer or "module" in words)
    is_evaluated_average = "state_dict_ema" in _steps(part.name) or any(n is not None and n.sum() > 0 for n in counts)
    return is_evaluated_average, "teacher" in words, not words & HELPERS


def _are_equal(first: Tensors, second: Tensors, net: nn.Module) -> bool:
    return all(torch.equal(first[key], second[key]) for key in net.state_dict().keys() & first.keys() & second.keys())


def _why_nothing_fits(keys: Collection[str]) -> str:
    if any(map(ADAPTER_KEY.search, keys)):
        return f"the file holds an adapter, and not a whole network; {MERGE_IT}"
    held = abbreviate(keys, 3) or "none"
    if keys and all(key.split(".")[0].isdecimal() for key in keys):
        return f"the file's layers are numbered, as nn.Sequential leaves them, and do not fit this architecture: {held}"
    return f"none of the file's tensors fits this architecture; it holds {held}"


def describe_choice(part: NetworkCopy, others: Sequence[str], passed_over: Sequence[str]) -> list[str]:
    """Say which part was taken and what was done to it, unless the file held just the network."""
    name = f"part {part.name}" if part.name.isdecimal() else part.name
    notes = [f"its weights are the checkpoint's {name}"] if name else []
    if others:
        notes.append(f"the file also holds {abbreviate(others)} (to choose one, end the name with {PART}{others[0]})")
    if part.translation:
        notes.append(part.translation)
    if passed_over:
        notes.append(f"the file's {abbreviate(passed_over, 4)} stayed out, being no part of this architecture")
    return notes
