"""What a search chooses among: the shortlisted models, each at several input sizes and by several recipes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kiteray.models.catalogue.names import ModelSource
from kiteray.models.info import CUT, FEATURES, ModelInfo
from kiteray.results.ranking import Row
from kiteray.settings import SEARCHED_SIZES, VerifySettings
from kiteray.training.recipes import Recipe, recipes_for

LEAST_SIZE_RATIO = 1.12  # sizes that are nearer to each other count as one
LEAST_WHOLE_SIZE = 224  # at 160 px DETR did far worse, even with twice the steps


@dataclass(frozen=True, eq=False)
class Shortlisted:
    """A row of the ranking that may be trained."""

    row: Row
    source: ModelSource
    handicap: float = 0
    """The risk that the ranking leads one to expect of its head, beyond that of the best head."""
    most_size: float = math.inf
    """The largest input size at which it stays within the limits on latency and GFLOPs."""
    is_limited: bool = False
    """Whether it was checked against a limit on cost, which holds for its backbone with a new head."""

    @property
    def name(self) -> str:
        return self.row.name

    @property
    def output(self) -> str:
        return CUT + self.row.layer if self.row.layer else FEATURES


@dataclass(frozen=True)
class Candidate:
    """A shortlisted model, by its name, at an input size and with a recipe. With no recipe it is the head alone."""

    model: str
    size: int
    """The model itself may need a size a little off this, such as a whole number of patches."""
    recipe: Recipe | None = None

    @property
    def is_whole(self) -> bool:
        return bool(self.recipe and self.recipe.is_whole)

    @property
    def head(self) -> "Candidate":
        return Candidate(self.model, self.size)


def candidates_of(
    model: Shortlisted, info: ModelInfo, settings: VerifySettings, more_sizes: Sequence[int], task: str
) -> Iterator[Candidate]:
    """Yield a model's candidates that the settings allow, starting with its head at the size of `info`."""
    sizes = [info.preprocessing.geometry.size]
    up_to_its_own = (each for each in (info.largest_size, *SEARCHED_SIZES) if each <= info.largest_size)
    for size in up_to_its_own if settings.first_size and not info.maps else more_sizes:
        if size <= model.most_size and all(is_another_size(size, other) for other in sizes):
            sizes.append(size)
    is_whole = bool(info.whole and info.whole.task == task and not model.is_limited)
    recipes = (
        [] if settings.method == "linear" else recipes_for(info, settings.recipes, settings.learning_rates, is_whole)
    )
    candidates = (Candidate(model.name, size, recipe) for size in sizes for recipe in (None, *recipes))
    return (each for each in candidates if not each.is_whole or each.size >= min(LEAST_WHOLE_SIZE, sizes[0]))


def is_another_size(size: int, other: int) -> bool:
    return max(size, other) >= LEAST_SIZE_RATIO * min(size, other)
