"""A trial's AdamW: its parameter groups, its schedule, and its state between rounds."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from kiteray.training.recipes import Schedule

WARM_UP_SHARE = 0.2
WEIGHT_DECAY = 0.01
DEPTHS = 12  # groups of layers that share a rate
STATE_PREFIX = "optimiser."


class Optimiser:
    """AdamW in one cycle: a linear warm-up, and then a cosine down to zero."""

    def __init__(self, schedule: Schedule, body: Sequence[nn.Parameter], head: nn.Module, head_rate: float) -> None:
        """`body` holds the network's parameters in use, from its input to its output."""
        recipe, self._steps = schedule.recipe, schedule.steps
        layers = np.cumsum([parameter.ndim > 1 for parameter in body])
        depths = np.ceil(DEPTHS * layers / layers.max(initial=1)) / DEPTHS
        by_rate: dict[float, list[nn.Parameter]] = {}
        for parameter, depth in zip(body, depths.tolist(), strict=True):
            by_rate.setdefault(recipe.learning_rate * recipe.first_layer_share ** (1 - depth), []).append(parameter)
        groups = [{"params": own, "peak": rate} for rate, own in (*by_rate.items(), (head_rate, head.parameters()))]
        self._adamw = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
        self._parameters = [parameter for group in self._adamw.param_groups for parameter in group["params"]]

    def step(self, number: int) -> bool:
        """Apply the gradients as step `number` of the schedule. Return False if they are not finite."""
        if not nn.utils.clip_grad_norm_(self._parameters, 1).isfinite():
            return False
        warm_up = WARM_UP_SHARE * self._steps
        annealing = (1 + math.cos(math.pi * (number - warm_up) / (self._steps - warm_up))) / 2
        for group in self._adamw.param_groups:
            group["lr"] = group["peak"] * ((number + 1) / (warm_up + 1) if number < warm_up else annealing)
        self._adamw.step()
        return True

    def tensors(self) -> dict[str, Tensor]:
        """Give the state for a checkpoint. The moments are rounded to bfloat16, which saves a third of its size."""
        return {
            f"{STATE_PREFIX}{index}.{name}": tensor if name == "step" else tensor.bfloat16()
            for index, state in self._adamw.state_dict()["state"].items()
            for name, tensor in state.items()
        }

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        """Take up the state that a checkpoint holds."""
        for key, tensor in tensors.items():
            if key.startswith(STATE_PREFIX):
                index, name = key.removeprefix(STATE_PREFIX).split(".")
                parameter = self._parameters[int(index)]
                # The fused step pairs values by their place in memory, so a moment needs its parameter's layout.
                like = parameter.new_empty(()) if name == "step" else torch.empty_like(parameter)
                self._adamw.state[parameter][name] = like.copy_(tensor)
