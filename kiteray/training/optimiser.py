"""A trial's AdamW: which parameters train and at what rates, their running mean, and its state between calls."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_swa_multi_avg_fn

from kiteray.training.recipes import Recipe

WEIGHT_DECAY = 0.01
DEPTHS = 12  # groups of layers that share a rate
STATE_PREFIX = "optimiser."
WEIGHTS = "weights"  # beside a parameter's moments, its own values where the model holds their mean
LARGE_KERNEL = 7


def rates_of(body: Sequence[nn.Parameter], recipe: Recipe, device: str) -> dict[nn.Parameter, float]:
    """Give the rate of each parameter that trains. `body` holds the network's, from its input to its output."""
    layers = np.cumsum([parameter.ndim > 1 for parameter in body])
    depths = np.ceil(DEPTHS * layers / layers.max(initial=1)) / DEPTHS
    return {
        parameter: recipe.learning_rate * recipe.first_layer_share ** (1 - depth)
        for parameter, depth in zip(body, depths.tolist(), strict=True)
        if recipe.trained_share == 1 or depth > 1 - recipe.trained_share
        if not (device == "cpu" and _is_large_depthwise(parameter))
    }


def _is_large_depthwise(parameter: nn.Parameter) -> bool:
    """Such kernels are a hundredth of ConvNeXt's weights, and their gradients a fifth of its step on a CPU."""
    return parameter.ndim == 4 and parameter.shape[1] == 1 and min(parameter.shape[2:]) >= LARGE_KERNEL


class Optimiser:
    """AdamW with clipped gradients. No step waits for the device."""

    def __init__(self, rates: Mapping[nn.Parameter, float], saved: Mapping[str, Tensor] | None = None) -> None:
        """Take up the state that a checkpoint holds. All memory is claimed here, so that batches adapt to the rest."""
        by_rate: dict[float, list[nn.Parameter]] = {}
        for parameter, rate in rates.items():
            by_rate.setdefault(rate, []).append(parameter)
        groups = [{"params": own, "peak": rate} for rate, own in by_rate.items()]
        self._adamw = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
        self._parameters = list(rates)
        self._norms = self._parameters[0].new_zeros(())
        self._means: list[Tensor] = []
        self._averaged = 0
        for index, parameter in enumerate(self._parameters):
            # The fused step pairs values by their place in memory, so a moment needs its parameter's layout.
            state = {"step": parameter.new_zeros(())}
            state |= {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
            for name, tensor in (*state.items(), (WEIGHTS, parameter.detach())):
                if saved and (key := f"{STATE_PREFIX}{index}.{name}") in saved:
                    tensor.copy_(saved[key])
            self._adamw.state[parameter] = state

    def step(self, share: float) -> None:
        """Apply the gradients at a share of each parameter's rate."""
        self._norms += nn.utils.clip_grad_norm_(self._parameters, 1)
        for group in self._adamw.param_groups:
            group["lr"] = group["peak"] * share
        self._adamw.step()

    def has_diverged(self) -> bool:
        """Say whether any gradient so far was not finite. This waits for the device."""
        return not self._norms.isfinite()

    def add_to_mean(self) -> None:
        weights = [parameter.detach() for parameter in self._parameters]
        if self._means:
            get_swa_multi_avg_fn()(self._means, weights, self._averaged)
        else:
            self._means = [each.clone() for each in weights]
        self._averaged += 1

    def tensors(self) -> dict[str, Tensor]:
        """Give the state for a checkpoint. The moments are rounded to bfloat16, which halves their size."""
        found = {}
        for index, parameter in enumerate(self._parameters):
            for name, tensor in self._adamw.state[parameter].items():
                found[f"{STATE_PREFIX}{index}.{name}"] = tensor.cpu() if name == "step" else tensor.bfloat16().cpu()
            if self._means:
                found[f"{STATE_PREFIX}{index}.{WEIGHTS}"] = parameter.detach().to("cpu", copy=True)
        return found

    def take_mean(self) -> None:
        """Set the parameters to their running mean, if there is one."""
        for parameter, mean in zip(self._parameters, self._means, strict=False):
            parameter.detach().copy_(mean)
