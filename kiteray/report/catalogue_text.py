"""The reason for a checkpoint's place among those of the catalogue."""

from kiteray.models.catalogue.entries import CatalogueEntry

NOTABLE_POINTS = 1


def promise_in_words(entry: CatalogueEntry) -> str:
    learnt = "its pretraining is not known"
    if entry.images:
        count = f"{entry.images / 1e9:.2g}B" if entry.images >= 1e9 else f"{entry.images / 1e6:.3g}M"
        learnt = f"it learnt from the {count} images of {entry.data or 'its data'}, by {entry.supervision}"
    quality = "" if entry.imagenet_top1 is None else f" It has {entry.imagenet_top1:.1f}% on ImageNet."
    if abs(lead := entry.top1_lead or 0) >= NOTABLE_POINTS:
        quality += f" That is {abs(lead):.1f} points {'more' if lead > 0 else 'less'} than is usual for its kind."
    return f"Its family is {entry.family}, and {learnt}.{quality}"
