"""A linear head as arrays, in which form it is fitted to cached features without torch."""

from typing import NamedTuple

import numpy as np
import safetensors.numpy


class FittedHead(NamedTuple):
    """A linear layer on centred and scaled features."""

    weight: np.ndarray
    bias: np.ndarray
    centre: np.ndarray
    scale: float
    """One for all features: scaling each by itself would magnify any dead one that training wakes."""

    @classmethod
    def untrained(cls, features: np.ndarray, outputs: int) -> "FittedHead":
        centre = features.mean(axis=0)
        scale = float((features - centre).std()) or 1.0
        return cls(np.zeros((outputs, len(centre))), np.zeros(outputs), centre, scale)

    @property
    def spread(self) -> float:
        """The share of the features' mean square that differs between the images."""
        return float(self.scale**2 / (self.scale**2 + np.mean(self.centre**2)))

    def standardise(self, features: np.ndarray) -> np.ndarray:
        return (features - self.centre) / self.scale

    def outputs(self, features: np.ndarray) -> np.ndarray:
        return self.standardise(features) @ self.weight.T + self.bias

    def to_bytes(self) -> bytes:
        """Serialise it as the state of a `LinearHead`."""
        return safetensors.numpy.save({name: np.array(value, order="C") for name, value in self._asdict().items()})

    @classmethod
    def from_bytes(cls, data: bytes) -> "FittedHead":
        arrays = safetensors.numpy.load(data)
        return cls(arrays["weight"], arrays["bias"], arrays["centre"], float(arrays["scale"]))
