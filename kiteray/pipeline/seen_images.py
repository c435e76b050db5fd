"""Keeping the images that earlier winners have learnt from out of a run's sample and its held-out images."""

from collections.abc import Collection, Iterable
from contextlib import suppress

import numpy as np

from kiteray.data.listing import Entry
from kiteray.data.sampling import can_sample
from kiteray.data.target import Target
from kiteray.errors import InputError
from kiteray.models.catalogue.names import ModelSource
from kiteray.progress import Observer
from kiteray.store.winners import seen_by


def marks_seen_by(sources: Iterable[ModelSource], observer: Observer | None = None) -> np.ndarray:
    """Join the records of the winners among these models, loaded or not, and warn of one that has none."""
    found = [np.zeros(0, np.int64)]
    for source in dict.fromkeys(sources):
        marks = getattr(source.module, "seen", None)
        if source.loader == "kiteray":
            with suppress(InputError):  # its loader reports that
                if (marks := seen_by(source.path)) is None and observer:
                    observer.warn(
                        f"{source.name} is from a release that did not record its training images. If any of them "
                        "are here, its scores and its test result will be too high."
                    )
        found += [marks] if isinstance(marks, np.ndarray) else []
    return np.unique(np.concatenate(found))


def avoided_by_samples(target: Target, test_split: Collection[Entry], models: int) -> Collection[Entry]:
    """Choose what a ranking's samples leave out, and note that: the test split and the seen images, or the latter."""
    if not (seen := target.seen.intersection(target.usable())):
        return test_split
    count = f"An earlier winner among the models was trained on {len(seen):,} of the {len(target.usable()):,} images"
    for avoided in ({*seen, *test_split}, seen):
        if can_sample(target, avoided):
            target.notes.append(f"{count}, so scores and tests use only the others.")
            return avoided
    if models > 1:
        raise InputError(f"{count}, which leaves too few to compare it fairly; add new images, or leave that model out")
    target.notes.append(f"{count}. Too few others are left, so its scores are too high.")
    return test_split
