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
    for size in up_to_its_own if settings.first_size else more_sizes:
        if size <= model.most_size and all(is_another_size(size, other) for other in sizes):
            sizes.append(size)
    is_whole = bool(info.whole and info.whole.task == task and not model.is_limited)
    recipes = (
        [] if settings.method == "linear" else recipes_for(info, settings.recipes, settings.learning_rates, is_whole)
    )
    return (Candidate(model.name, size, recipe) for size in sizes for recipe in (None, *recipes))


def is_another_size(size: int, other: int) -> bool:
    return max(size, other) >= LEAST_SIZE_RATIO * min(size, other)
