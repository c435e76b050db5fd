"""`list_models`: what each model costs and whether it is at hand, without downloading any weights."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pydantic import BaseModel

from kiteray.api.arguments import given, public
from kiteray.errors import one_line
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.catalogue.zoos import choose_models
from kiteray.progress import LogObserver, Meter, Observer
from kiteray.ranking.model_limits import excesses
from kiteray.settings import Checked, LicenceRule, Names, Positive, Resolution


class ListSettings(Checked):
    """The settings of `list_models`."""

    zoo: Names = ()
    resolution: Resolution | None = None
    max_params: Positive | None = None
    max_gflops: Positive | None = None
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


@public
def list_models(
    models: Any = None,
    *,
    zoo: str | Sequence[str] | None = None,
    resolution: int | None = None,
    max_params: float | None = None,
    max_gflops: float | None = None,
    licence: LicenceRule | None = None,
    observer: Observer | None = None,
) -> list[ListedModel]:
    """List models' size, cost and licence, and whether their weights are at hand. No weights are downloaded.

    Args:
        models: The models, as in `rank`. With neither `models` nor `zoo`, the default zoo is listed.
        zoo, max_params, max_gflops, licence: Which models to add and to leave out, as in `rank`.
        resolution: The input size in pixels at which GFLOPs are counted. The default is each model's own.
        observer: Receives the plan, warnings and progress. By default they go to the `kiteray` logger.

    Returns:
        An entry for each model within the limits, with its name as `model`, and its `parameters`, `gflops`,
        `input_size`, `licence`, `at_hand` and `download_bytes`. Where a model cannot be had, `problem` says why.

    Raises:
        InputError: A model's name, a zoo or a setting cannot be used.

    Example:
        >>> [model] = kiteray.list_models("resnet18.a1_in1k")
        >>> model.parameters, model.input_size
        (11176512, 224)
    """
    chosen = ListSettings.of(given(locals(), ListSettings))
    sources = choose_models(models, chosen.zoo)
    meter = Meter(observer or LogObserver(), "Measuring", len(sources))
    listed = []
    for source in sources:
        if found := _listed(source, chosen):
            listed.append(found)
        meter.advance()
    return listed


def _listed(source: ModelSource, settings: ListSettings) -> ListedModel | None:
    from kiteray.models.describe import facts_of
    from kiteray.models.loaders import loader_for

    known: dict[str, Any] = {}
    try:
        facts = facts_of(source, settings.resolution)
        if any(excesses(facts, settings.max_params, settings.max_gflops, settings.licence)):
            return None
        known = asdict(facts)
        download = loader_for(source).pending_download(source)
    except Exception as error:  # a model's own code may raise anything
        return ListedModel(model=source.name, **known, problem=one_line(error))
    size = (download.size or None) if download else None
    return ListedModel(model=source.name, **known, at_hand=not download, download_bytes=size)
