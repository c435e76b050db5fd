"""`list_models`: what each model costs and whether it is at hand, without downloading any weights."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import islice
from typing import Annotated, Any

from pydantic import BaseModel, Field

from kiteray.api.arguments import given, public
from kiteray.errors import one_line
from kiteray.models.catalogue.entries import CatalogueEntry, catalogue, most_promising_first
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.catalogue.zoos import choose_models
from kiteray.models.checkpoints.hub import is_downloaded
from kiteray.models.info import ModelFacts
from kiteray.progress import LogObserver, Meter, Observer
from kiteray.ranking.model_limits import excesses
from kiteray.ranking.picks import seems_quick
from kiteray.report.catalogue_text import promise_in_words
from kiteray.settings import ByteSize, Checked, Count, LatencyLimit, LicenceRule, Names, Positive, Resolution

PUBLISHED = ("family", "supervision", "imagenet_top1", "cpu_images_per_second", "gpu_images_per_second")


class ListSettings(Checked):
    """The settings of `list_models`."""

    zoo: Names = ()
    top: Annotated[int, Field(ge=1)] | None = None
    resolution: Resolution | None = None
    max_params: Count | None = None
    max_size: ByteSize | None = None
    max_gflops: Positive | None = None
    max_latency: LatencyLimit | None = None
    licence: LicenceRule = "any"


class ListedModel(BaseModel):
    """One model's size, cost, licence and availability."""

    model: str
    parameters: int | None = None
    gflops: float | None = None
    input_size: int | None = None
    licence: str | None = None
    at_hand: bool = False
    download_bytes: int | None = None
    problem: str | None = None
    """Why it cannot be described, or cannot be downloaded now."""
    family: str | None = None
    pretraining: str | None = None
    supervision: str | None = None
    imagenet_top1: float | None = None
    cpu_images_per_second: float | None = None
    gpu_images_per_second: float | None = None
    reason: str | None = None
    """What its place among the catalogue's checkpoints rests on."""


@public
def list_models(
    models: Any = None,
    *,
    zoo: str | Sequence[str] | None = None,
    top: int | None = None,
    resolution: int | None = None,
    max_params: float | str | None = None,
    max_size: float | str | None = None,
    max_gflops: float | None = None,
    max_latency: float | str | None = None,
    licence: LicenceRule | None = None,
    observer: Observer | None = None,
) -> list[ListedModel]:
    """List models' size, cost and licence, and whether their weights are at hand. No weights are downloaded.

    Wildcards and the zoo `all` are answered from the catalogue, without a network, and the most promising come first.

    Args:
        models: The models, as in `rank`. With neither `models` nor `zoo`, the default zoo is listed.
        zoo, max_params, max_size, max_gflops, licence: Which models to add and to leave out, as in `rank`.
        max_latency: As in `rank`, but estimated from the GFLOPs.
        top: List only so many, the most promising first.
        resolution: The input size in pixels at which GFLOPs are counted. The default is each model's own.
        observer: Receives the plan, warnings and progress. By default they go to the `kiteray` logger.

    Returns:
        An entry for each model within the limits, with its name as `model`, and its `parameters`, `gflops`,
        `input_size`, `licence`, `at_hand` and `download_bytes`. Where a model cannot be had, `problem` says why. One in
        the catalogue has its `family`, `pretraining`, `supervision`, published figures, and the `reason` for its place.

    Raises:
        InputError: A model's name, a zoo or a setting cannot be used.

    Example:
        >>> [model] = kiteray.list_models("resnet18.a1_in1k")
        >>> model.parameters, model.input_size
        (11176512, 224)
    """
    chosen = ListSettings.of(given(locals(), ListSettings))
    sources = choose_models(models, chosen.zoo)
    known = {source.name: entry for source in sources if (entry := catalogue().get(source.name))}
    unlisted = [source for source in sources if not (source.is_from_catalogue and source.name in known)]
    meter, measured = Meter(observer or LogObserver(), "Measuring", len(unlisted)), {}
    for source in unlisted:
        measured[source.name] = _listed(source, chosen)
        meter.advance()
    names = [
        source.name
        for source in sources
        if measured.get(source.name)
        or (source.name not in measured and _is_within(ModelFacts.of(known[source.name], chosen.resolution), chosen))
    ]
    if chosen.top or len(unlisted) < len(sources):
        # One that was named beside a zoo or a wildcard comes first, so that it can be compared with their best.
        named = [name for name in names if name not in known or (name in measured and len(unlisted) < len(sources))]
        ordered = most_promising_first(known[name] for name in names if name in known and name not in named)
        names = [*named, *(each.model for each in islice(ordered, chosen.top))]
    listed = (measured.get(name) or _from_catalogue(known[name], chosen) for name in names[: chosen.top])
    return [each.model_copy(update=_published(known[each.model])) if each.model in known else each for each in listed]


def _is_within(facts: ModelFacts, settings: ListSettings) -> bool:
    return not any(excesses(facts, settings)) and seems_quick(facts.gflops, settings.max_latency)


def _from_catalogue(entry: CatalogueEntry, settings: ListSettings) -> ListedModel:
    facts, at_hand = asdict(ModelFacts.of(entry, settings.resolution)), is_downloaded(entry.repository)
    return ListedModel(
        model=entry.model, **facts, at_hand=at_hand, download_bytes=None if at_hand else entry.download_bytes
    )


def _published(entry: CatalogueEntry) -> dict[str, Any]:
    fields = entry.model_dump(include=set(PUBLISHED))
    return fields | {"pretraining": entry.data, "reason": promise_in_words(entry)}


def _listed(source: ModelSource, settings: ListSettings) -> ListedModel | None:
    from kiteray.models.describe import facts_of
    from kiteray.models.loaders import loader_for

    known: dict[str, Any] = {}
    try:
        facts = facts_of(source, settings.resolution)
        if not _is_within(facts, settings):
            return None
        known = asdict(facts)
        download = loader_for(source).pending_download(source)
    except Exception as error:  # a model's own code may raise anything
        return ListedModel(model=source.name, **known, problem=one_line(error))
    size = (download.size or None) if download else None
    return ListedModel(model=source.name, **known, at_hand=not download, download_bytes=size)
