"""The recipes that suit a network: which of its layers train, at what rates, and from which head."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from kiteray.models.info import ModelInfo
from kiteray.settings import RecipeName

REVISION = 10  # raise it when training changes, so that cached trials are not used
TRAINED_SHARES = (1, 0.5, 0.25)


@dataclass(frozen=True)
class Recipe:
    """One way to fine-tune a network."""

    name: RecipeName
    learning_rate: float
    """The rate of the last layers, between the warm-up and the cool-down."""
    first_layer_share: float = 1
    """The first layers' rate as a share of that. It rises geometrically in between."""
    live_statistics: bool = False
    """Whether batch norms follow the data, or keep the checkpoint's statistics."""
    new_head: bool = False
    """Whether the head starts from zero, or from the one that was fitted to the frozen features."""
    trained_share: float = 1
    """The share of the layers that train, counted from the last. The others need no backward pass."""

    @property
    def is_whole(self) -> bool:
        """Whether it trains a detector or a segmenter with the checkpoint's own head."""
        return self.name == "whole"

    @property
    def kind(self) -> tuple[str, float]:
        """Recipes of one kind differ only in how many layers they train."""
        return self.name, self.learning_rate


# AdamW's step ignores a weight's size, so these rates are shares of the network's own weight scale. Each list has a
# new head, since one that fits the training images already gives the layers below it little to learn from.
WITH_BATCH_NORM = (
    Recipe("gentle", 2e-3),
    Recipe("layer-wise", 6e-3, first_layer_share=0.1),
    Recipe("live", 1.5e-2, live_statistics=True, new_head=True),
)
WITHOUT_BATCH_NORM = (
    Recipe("gentle", 2.2e-3, first_layer_share=0.1),
    Recipe("layer-wise", 5.5e-3, first_layer_share=0.1, new_head=True),
)
# With one label for a picture, ConvNeXt gained from a higher rate far from its pretraining.
CONVOLUTIONS_WITHOUT_BATCH_NORM = (WITHOUT_BATCH_NORM[0], replace(WITHOUT_BATCH_NORM[1], learning_rate=8.5e-3))
# This rate is not scaled, since the recipes that are published for such models agree.
WHOLE = Recipe("whole", 3e-4, first_layer_share=0.1, new_head=True)


def recipes_for(
    info: ModelInfo, names: Collection[str] = (), learning_rates: Sequence[float] = (), is_whole: bool = False
) -> list[Recipe]:
    """List a network's recipes, or those of them in `names`. Each has its own rate, or comes at every given one."""
    scaled = [
        replace(recipe, learning_rate=float(f"{recipe.learning_rate * info.weight_scale:.1e}"), trained_share=share)
        for recipe in _unscaled(info)
        for share in ((1,) if recipe.live_statistics else TRAINED_SHARES)  # new statistics change every layer's input
    ]
    return [
        replace(recipe, learning_rate=rate)
        for recipe in ([*scaled, WHOLE] if is_whole else scaled)
        if not names or recipe.name in names
        for rate in dict.fromkeys(learning_rates) or [recipe.learning_rate]
    ]


def _unscaled(info: ModelInfo) -> tuple[Recipe, ...]:
    if info.has_batch_norm:
        return WITH_BATCH_NORM
    return WITHOUT_BATCH_NORM if info.has_attention or info.maps else CONVOLUTIONS_WITHOUT_BATCH_NORM
