"""`inspect`: what was understood of a target, after decoding every image."""

from typing import Any

from kiteray.data.sampling import default_size
from kiteray.data.target import Target
from kiteray.progress import Meter, Observer
from kiteray.results.target import TargetSummary
from kiteray.settings import TargetSettings


def inspect(target: Any, *, observer: Observer | None = None, **settings: Any) -> TargetSummary:
    """The splits, classes, sizes and duplicates of a target, and what was skipped and why."""
    opened = Target(target, TargetSettings.of(settings))
    entries = opened.listing.entries
    meter = Meter(observer or Observer(), "Decoding", len(entries))
    digests = {}
    for entry, picture in opened.read(entries):
        digests[entry] = picture.digest
        meter.advance()
    meter.finish()
    usable = opened.usable()
    classes = len(opened.strata(usable))
    return opened.summary(min(default_size(classes), len({digests[entry] for entry in usable})))
