"""The reason for a checkpoint's place among those of the catalogue."""

from kiteray.models.catalogue.entries import CatalogueEntry
from kiteray.text import millions

NOTABLE_POINTS = 1


def promise_in_words(entry: CatalogueEntry) -> str:
    learnt = "its pretraining is not known"
    if entry.images:
        count = f"{entry.images / 1e9:.2g}B" if entry.images >= 1e9 else f"{entry.images / 1e6:.3g}M"
        learnt = f"it learnt from {count} images of {entry.data or 'its data'}, by {entry.supervision}"
    quality = "" if entry.imagenet_top1 is None else f"; it has {entry.imagenet_top1:.1f}% on ImageNet"
    if abs(lead := entry.top1_lead or 0) >= NOTABLE_POINTS:
        quality += f", {abs(lead):.1f} points {'more' if lead > 0 else 'less'} than is usual for such a model"
    return f"it is of the family {entry.family}, with {millions(entry.parameters)} parameters; {learnt}{quality}"
