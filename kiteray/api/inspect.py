"""`inspect`: what was understood of a target, after decoding every image."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kiteray.api.arguments import given, public
from kiteray.data.sampling import default_size, known_limits, labels_of
from kiteray.data.target import Target
from kiteray.progress import LogObserver, Meter, Observer
from kiteray.results.target import TargetSummary
from kiteray.settings import TargetSettings


@public
def inspect(
    target: Any,
    *,
    labels: str | Path | None = None,
    labels_from: str | None = None,
    split: str | None = None,
    image_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    group_column: str | None = None,
    image_root: str | Path | None = None,
    task: str | None = None,
    pixel_range: tuple[float, float] | None = None,
    background: str | None = None,
    observer: Observer | None = None,
) -> TargetSummary:
    """Decode every image of a target, and report what was understood of it.

    Args:
        target: The labelled images: a path, a DataFrame, a Dataset or a pair `(images, labels)`.
        labels: A sheet that labels the images of a folder or an archive. It may lie inside the target.
            With the `task` segmentation or detection, it is a COCO file.
        labels_from: `folders`, `last-folder`, `names` or `webdataset`, where the labels are not in a sheet. By default
            they are looked for, and a target that can be read in several ways is refused.
        split: The split to use, or `all`. The default is the training split.
        image_column: The column of a table that holds the images or their paths.
        label_column: The column of a table that holds the labels, or several such columns.
        group_column: A column whose rows are held out together, or `"none"`. By default any that names patients,
            videos or the like is used.
        image_root: The folder where a table's paths start. The default is the table's own folder.
        task: `classes`, `multi-label`, `regression`, `segmentation` or `detection`. By default the labels decide.
        pixel_range: The values of black and white in 16-bit or float images, such as `(0, 4095)`. By default one
            range is chosen from the images.
        background: `white`, `black`, `grey` or `green`, on which transparent images are laid. The default is the
            first of these that keeps their shapes visible.
        observer: Receives the plan, warnings and progress. By default they go to the `kiteray` logger.

    Returns:
        A summary with the `task`, the number of `images`, the counts of `splits` and `classes`, the images' `sizes`,
        the `duplicates`, the files that were `skipped` with the reason for each, and any `notes` and `warnings`.
        `labels_from` and `left_out` say how it was read, and `limits` what a ranking of it cannot give.
        For masks and boxes, `amounts` has each class's `pixels` or `boxes`.

    Raises:
        InputError: The target cannot be read, or a setting cannot be used.

    Example:
        >>> summary = kiteray.inspect("./data")
        >>> summary.task, len(summary.classes), summary.skipped
        ('classes', 3, [])
    """
    opened = Target(target, TargetSettings.of(given(locals(), TargetSettings)))
    entries = opened.listing.entries
    meter = Meter(observer or LogObserver(), "Decoding", len(entries))
    digests = {}
    for entry, picture in opened.read(entries):
        digests[entry] = picture.digest
        meter.advance()
    meter.finish()
    usable = opened.usable()
    classes = len(opened.strata(usable))
    distinct = list({digests[entry]: entry for entry in usable}.values())
    summary = opened.summary(min(default_size(classes), len(distinct)))
    summary.limits = known_limits([labels_of(opened.task, distinct if classes else distinct[: summary.probe_size])])
    return summary
