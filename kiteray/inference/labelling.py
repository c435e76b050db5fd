"""Labelling files, folders, archives and images in memory with a loaded winner."""

import copy
import os
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import compress
from typing import Any, TextIO

import pyarrow as pa

from kiteray.batches import batched
from kiteray.data.formats.unlabelled import UnlabelledImages
from kiteray.data.listing import Unreadable
from kiteray.errors import InputError, abbreviate
from kiteray.global_state import ignoring_warnings
from kiteray.inference.annotation_files import AnnotationFiles, check_formats
from kiteray.inference.mask_files import MaskFolder
from kiteray.inference.output_names import output_files
from kiteray.inference.prediction_files import save_predictions, write_csv
from kiteray.inference.predictor import Picture, Predictor, is_one_image
from kiteray.progress import Meter, Observer
from kiteray.results.predictions import Predictions, SkippedFile
from kiteray.tasks.dense_labels import Size
from kiteray.threads import image_threads

MOST_STRETCH = 2  # a picture of 4 by 3 on its side is within this


def label_images(
    predictor: Predictor,
    images: Any,
    output: str | os.PathLike[str] | TextIO | None,
    threshold: float | None,
    min_precision: float | None,
    formats: str | Collection[str],
    observer: Observer,
) -> Predictions:
    """Do as `kiteray.predict` describes. The predictor is left as it is."""
    sources = [images] if is_one_image(images) or not isinstance(images, Iterable) else list(images)
    if not sources:
        raise InputError("give some images, or the paths of images, folders or archives")
    least_confidence = None if min_precision is None else predictor.least_confidence(min_precision)
    if threshold is not None:
        predictor = _with_threshold(predictor, threshold, min_precision)
    check_formats(formats := [formats] if isinstance(formats, str) else formats, predictor.task, output)
    folder = None
    if isinstance(output, str | os.PathLike):
        output, folder = output_files(output, sources, predictor.task)
    masks = MaskFolder(folder, predictor.classes, observer)
    annotations = AnnotationFiles(folder, formats, predictor, observer) if folder and formats else None
    listing = UnlabelledImages(sources, predictor.rendering.pixel_range)
    for warning in listing.warnings:
        observer.warn(warning)
    result = Predictions(images=0, rows=[], skipped=[], saved=None, accepted=None if min_precision is None else 0)
    batches = _predict_batches(predictor, listing, masks, annotations, least_confidence, result, observer)
    if isinstance(output, str | os.PathLike):
        save_predictions(batches, result.skipped, output)
        if annotations:
            result.annotations = annotations.finish()
        result.saved, result.masks = os.fspath(output), masks.written
    elif output is not None:
        write_csv(batches, output)
    else:
        result.rows = [row for batch in batches for row in batch.to_pylist()]
    return result


def _with_threshold(predictor: Predictor, threshold: float, min_precision: float | None) -> Predictor:
    if not predictor.task.has_threshold:
        problem = f"a threshold is for boxes and tags, and this winner's task is {predictor.task.name}"
        raise InputError(problem, "threshold")
    if not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
        raise InputError(f"threshold must be a number from 0 to 1, not {threshold!r}", "threshold")
    if min_precision is not None:
        raise InputError("min-precision was measured at the winner's own threshold; give one of the two", "threshold")
    predictor = copy.copy(predictor)
    predictor.threshold = threshold
    return predictor


def _predict_batches(
    predictor: Predictor,
    listing: UnlabelledImages,
    masks: MaskFolder,
    annotations: AnnotationFiles | None,
    least_confidence: float | None,
    result: Predictions,
    observer: Observer,
) -> Iterator[pa.RecordBatch]:
    """Yield the rows of each batch of images, and record in `result` their count and the files that were skipped."""

    def decoded(content: bytes | Unreadable) -> Picture | str:
        if isinstance(content, Unreadable):
            return str(content)
        try:
            return predictor.picture(content)
        except Unreadable as error:
            return str(error)

    meter, misshapen = Meter(observer, "Labelling", len(listing)), list[str]()
    with image_threads() as pool:
        for files in batched(listing, predictor.task.batch_on(next(predictor.parameters()).device.type != "cpu")):
            with ignoring_warnings("PIL"):  # Pillow warns of damaged metadata, which is harmless
                found = list(pool.map(decoded, (content for _, content in files)))
            paths, pictures, contents = [], [], list[Any]()
            for (path, content), each in zip(files, found, strict=True):
                if isinstance(each, str):
                    result.skipped.append(SkippedFile(path=path, reason=each))
                    observer.warn(f"Skipped {path}: {each}.")
                else:
                    paths.append(path)
                    pictures.append(each)
                    contents.append(content)
                    misshapen += [path] * _has_other_proportions(each.size, predictor.tiled_size)
            if paths:
                result.images += len(paths)
                also = partial(annotations.add, paths, contents, pictures) if annotations else None
                columns = predictor.columns(paths, pictures, masks.save, least_confidence, also)
                result.unfamiliar += len({*map(str, compress(columns["path"], columns.get("unfamiliar", ())))})
                if result.accepted is not None:
                    result.accepted += int(columns["accepted"].sum())
                yield pa.record_batch(columns)
            meter.advance(len(files))
    if misshapen and predictor.tiled_size:
        shape = "{} × {}".format(*predictor.tiled_size)
        observer.warn(
            f"The winner's tiles suit pictures with the proportions of {shape}, so it will do worse on "
            f"{abbreviate(misshapen, 3)}."
        )
    if not result.images:
        reasons = abbreviate((f"{each.path} ({each.reason})" for each in result.skipped), 3)
        raise InputError(f"no image can be read: {reasons}" if reasons else "no images were found")


def _has_other_proportions(size: Size | None, usual: Size | None) -> bool:
    return bool(size and usual and not 1 / MOST_STRETCH <= size[0] * usual[1] / (size[1] * usual[0]) <= MOST_STRETCH)
