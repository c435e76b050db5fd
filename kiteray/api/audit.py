"""`audit`: what is wrong with a target's images and labels."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kiteray.api.arguments import given, public
from kiteray.batches import batched
from kiteray.data.images.resizing import thumbnail
from kiteray.data.listing import Entry, readable_name
from kiteray.data.splits.image_groups import Content, find_copies
from kiteray.data.target import Target
from kiteray.errors import InputError
from kiteray.execution.downloads import open_model
from kiteray.execution.engine import Engine
from kiteray.execution.session import session
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.catalogue.zoos import AUDIT_MODEL, choose_one
from kiteray.models.info import FEATURES, Network
from kiteray.pipeline.findings import Findings
from kiteray.pipeline.opening import announce_reading, open_target
from kiteray.progress import LogObserver, Meter, Observer
from kiteray.report.audit import MOST_OF_A_SET, Audit, audit_page, by_issue
from kiteray.settings import ExtractionSettings
from kiteray.store.location import Location
from kiteray.store.outputs import RANKING_SUFFIXES, check_output, save_result

CHUNK_IMAGES = 512


@public
def audit(
    target: Any,
    model: Any = None,
    *,
    output: str | os.PathLike[str] | None = None,
    resolution: int | None = None,
    squash: bool | None = None,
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
    precision: str | None = None,
    address: str | None = None,
    device: str | None = None,
    actors: int | None = None,
    batch_size: int | None = None,
    observer: Observer | None = None,
) -> Audit:
    """List a target's near-copies, copies across splits, conflicting and doubtful labels, outliers and bad files.

    Nothing in the target is changed.

    Args:
        target: The labelled images, as in `rank`.
        model: The name of the model whose features judge the labels, or an `nn.Module`. The default is DINOv2-small.
        output: A `.csv`, `.parquet` or `.json` file for the findings, or an `.html` page with their pictures.
        resolution, squash: As in `rank`.
        split: The one split to look at. By default all are compared with each other.
        labels, labels_from, image_column, label_column, group_column, image_root, task, pixel_range, background: How
            the target is read, as in `inspect`.
        precision, address, device, actors, batch_size: Where and how the model runs, as in `rank`.
        observer: Receives the plan, warnings and progress. By default they go to the `kiteray` logger.

    Returns:
        The `Audit`, whose `findings` have the most certain first.

    Raises:
        InputError: The target, the output or a setting cannot be used.
        ModelError: The model cannot be loaded or run.
        ClusterError: The cluster cannot be reached, or can never run the model.

    Example:
        >>> audit = kiteray.audit("./data", "resnet18.a1_in1k", resolution=64)
        >>> list(audit.to_pandas().columns[:6])
        ['path', 'issue', 'label', 'suggested', 'score', 'group']
    """
    settings = ExtractionSettings.of({"split": "all"} | given(locals(), ExtractionSettings))
    observer, source = observer or LogObserver(), choose_one(AUDIT_MODEL if model is None else model)
    if output:
        check_output(output, RANKING_SUFFIXES, [target, labels])
    opened = open_target(target, settings)
    contents = _read(opened, observer)
    summary, needs_model = opened.summary(0), not opened.task.reads_maps
    announce_reading(summary, "all of them" if opened.split else "every split", observer)
    settings = settings.rendered(summary.rendering)
    features = _features(opened, contents, source, settings, observer) if needs_model else None
    observer.plan("Comparing", f"{len(contents):,} images with each other")
    findings = Findings(opened, list(contents), find_copies(opened, contents), features)
    result = Audit(
        target=summary,
        model=source.name if needs_model else None,
        images=len(contents),
        findings=findings.most_certain_first(),
        notes=findings.notes if needs_model else ["Masks and boxes are not checked for doubtful labels or outliers."],
    )
    if output and Path(output).suffix.lower() == ".html":
        Location.of(output).write(audit_page(result, _thumbnails(result, opened, list(contents))).encode())
    elif output:
        save_result(result, output)
    return result


def _read(target: Target, observer: Observer) -> dict[Entry, Content]:
    """Decode the images of the target's split, and give the readable ones in the order that they were read."""
    entries = [entry for entry in target.listing.entries if target.split in (None, entry.split)]
    meter, contents = Meter(observer, "Decoding", len(entries)), {}
    for entry, image in target.read(entries):
        contents[entry] = Content(image.digest, image.fingerprint)
        meter.advance()
    meter.finish()
    return contents


def _features(
    target: Target,
    contents: dict[Entry, Content],
    source: ModelSource,
    settings: ExtractionSettings,
    observer: Observer,
) -> np.ndarray:
    """Give each image's features. The files are read again, a chunk at a time, so that memory stays bounded."""
    entry_of = {content.digest: entry for entry, content in contents.items()}
    with session() as current:
        engine = Engine(current, settings, observer)
        network = Network(current.run(open_model(engine, source, observer)))
        meter, rows = Meter(observer, "Features", len(entry_of)), dict[str, np.ndarray]()
        for chunk in batched(target.read(entry_of.values()), CHUNK_IMAGES):
            files = {image.digest: image.data for _, image in chunk}
            found = current.run(engine.features(source, network, [FEATURES], files, meter.count))
            rows |= zip(files, found[FEATURES], strict=True)
        meter.finish()
    if changed := [entry.path for digest, entry in entry_of.items() if digest not in rows]:
        raise InputError(f"{changed[0]} changed while it was in use; repeat the command, which goes on from here")
    return np.stack([rows[content.digest] for content in contents.values()])


def _thumbnails(result: Audit, target: Target, entries: Sequence[Entry]) -> dict[str, bytes]:
    shown = (each for section in by_issue(result) for row in section.rows for each in row[:MOST_OF_A_SET])
    paths = {path for finding in shown for path in (finding.path, finding.detail)}
    images = target.read(entry for entry in entries if readable_name(entry.path) in paths)
    return {readable_name(entry.path): thumbnail(image.data, result.target.rendering) for entry, image in images}
