"""Each model's prior in a ranking, from what is known of its pretraining and from its size."""

from collections.abc import Mapping

from kiteray.models.catalogue.entries import catalogue
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.catalogue.pretraining import pretraining_in, prior_of
from kiteray.models.info import FEATURES, ModelInfo

SAME_SIZE = 0.01


def model_priors(infos: Mapping[ModelSource, ModelInfo], stated: Mapping[str, int]) -> dict[ModelSource, float]:
    """Give each model's prior. `stated` has the pretraining images that the user has given for some, by name.

    One whose pretraining is unknown, as one's own weights are, is taken for a copy of any of the same width and size.
    So copies of a network have one prior, and the scores alone order them.
    """
    sizes = {source: info.extents[FEATURES] for source, info in infos.items()}
    known = {
        source: images for source in infos if (images := stated.get(source.name) or _images(source, infos[source]))
    }
    by_width: dict[int, list[tuple[int, float]]] = {}
    for source, images in known.items():
        by_width.setdefault(sizes[source].width, []).append((sizes[source].parameters, images))

    def images_of(source: ModelSource) -> float | None:
        own = sizes[source]
        alike = (images for size, images in by_width.get(own.width, ()) if abs(size / own.parameters - 1) <= SAME_SIZE)
        return known.get(source) or (max(alike, default=None) if own.parameters else None)

    return {source: prior_of(images_of(source), sizes[source].parameters) for source in infos}


def _images(source: ModelSource, info: ModelInfo) -> float | None:
    if source.path or source.is_code:  # the name of a file or of a function tells nothing
        return None
    entry = catalogue().get(source.name)
    found = (entry and entry.pretraining) or pretraining_in(source.reference)
    return found.worth if found else info.source_images
