"""`models`: what each model costs and whether it is at hand, without downloading any weights."""

from dataclasses import asdict
from typing import Any

from pydantic import BaseModel

from kiteray.errors import one_line
from kiteray.models.names import ModelSource
from kiteray.models.zoos import choose_models
from kiteray.progress import Meter, Observer
from kiteray.selection.candidates import why_too_large
from kiteray.settings import Checked, Names, Positive, Resolution


class CatalogueSettings(Checked):
    zoo: Names = ()
    resolution: Resolution | None = None
    max_params: Positive | None = None
    max_gflops: Positive | None = None


class ListedModel(BaseModel):
    model: str
    parameters: int | None = None
    gflops: float | None = None
    input_size: int | None = None
    licence: str | None = None
    at_hand: bool = False
    download_bytes: int | None = None
    problem: str | None = None
    """Why it cannot be described, or cannot be downloaded now."""


def list_models(models: Any = None, *, observer: Observer | None = None, **settings: Any) -> list[ListedModel]:
    """The size, cost, licence and availability of these models, or of the starter zoo."""
    chosen = CatalogueSettings.of(settings)
    sources = choose_models(models, chosen.zoo)
    meter = Meter(observer or Observer(), "Measuring", len(sources))
    listed = []
    for source in sources:
        if found := _listed(source, chosen):
            listed.append(found)
        meter.advance()
    return listed


def _listed(source: ModelSource, settings: CatalogueSettings) -> ListedModel | None:
    from kiteray.models.describe import facts_of
    from kiteray.models.loaders import loader_for

    known: dict[str, Any] = {}
    try:
        facts = facts_of(source, settings.resolution)
        if why_too_large(facts, settings.max_params, settings.max_gflops):
            return None
        known = asdict(facts)
        size = loader_for(source).download_bytes(source)
    except Exception as error:  # a model's own code may raise anything
        return ListedModel(model=source.name, **known, problem=one_line(error))
    return ListedModel(model=source.name, **known, at_hand=size is None, download_bytes=size or None)
