"""Labelling files, folders and archives with a saved winner."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TextIO

import pyarrow as pa

from kiteray.api.arguments import public
from kiteray.api.load import load_classifier
from kiteray.batches import batched
from kiteray.data.listing import Unreadable
from kiteray.data.sources.unlabelled import UnlabelledImages
from kiteray.errors import InputError, abbreviate, unknown
from kiteray.global_state import ignoring_warnings
from kiteray.inference.mask_files import MaskFolder, output_files
from kiteray.inference.prediction_files import save_predictions, write_csv
from kiteray.inference.predictor import DensePredictor, ImageClassifier, Picture
from kiteray.models.devices import choose_device
from kiteray.progress import LogObserver, Meter, Observer
from kiteray.results.predictions import Predictions, SkippedFile

DEVICES = ("auto", "cpu", "cuda", "mps")
MOST_DECODING_THREADS = 8


@public
def predict(
    model_file: str | os.PathLike[str],
    images: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    output: str | os.PathLike[str] | TextIO | None = None,
    model: Any = None,
    threshold: float | None = None,
    device: str = "auto",
    observer: Observer | None = None,
) -> Predictions:
    """Label images with a saved winner. A file that cannot be read is listed, and the rest go on.

    Args:
        model_file: The winner's `.safetensors` file.
        images: One or more image files, folders and archives, as paths or as URLs such as `s3://`.
        output: A `.csv`, `.json` or `.parquet` file, or a text stream for CSV. Rows are written as they come, and not
            kept in memory. Masks go into a folder beside that file. For masks and boxes it may also be a folder.
        model: The factory's name or the module that the winner was trained from, if it came from one.
        threshold: For boxes, the least probability of one that is kept. The default is 0.5.
        device: `auto`, which takes a GPU if torch can use one, `cpu`, `cuda` or `mps`.
        observer: Receives the progress, and a warning for each file that is skipped.

    Returns:
        The count of images and the skipped files, with the rows if there is no `output`.

    Raises:
        InputError: The winner cannot be read, the output cannot be written, or no image can be read.
        ModelError: The architecture cannot be loaded, or is not the one that was trained.

    Example:
        >>> import kiteray
        >>> predictions = kiteray.predict("winner.safetensors", "./data")
        >>> predictions.images, list(predictions.rows[0])
        (36, ['path', 'label', 'probability'])
    """
    if device not in DEVICES:
        raise unknown("device", device, DEVICES)
    device = choose_device(device, observer := observer or LogObserver())
    sources = [images] if isinstance(images, str | os.PathLike) or not isinstance(images, Iterable) else list(images)
    if not sources or not all(isinstance(source, str | os.PathLike) for source in sources):
        raise InputError("give the paths of images, folders or archives; load_classifier takes images in memory")
    classifier = load_classifier(model_file, model).to(device)
    if threshold is not None:
        _set_threshold(classifier, threshold)
    folder = None
    if isinstance(output, str | os.PathLike):
        output, folder = output_files(output, [model_file, *sources], classifier.task)
    masks = MaskFolder(folder, classifier.classes, observer)
    listing = UnlabelledImages(sources)
    for warning in listing.warnings:
        observer.warn(warning)
    result = Predictions(images=0, rows=[], skipped=[], saved=None)
    batches = _predict_batches(classifier, listing, masks, result, observer)
    if isinstance(output, str | os.PathLike):
        save_predictions(batches, result.skipped, output)
        result.saved, result.masks = os.fspath(output), masks.written
    elif output is not None:
        write_csv(batches, output)
    else:
        result.rows = [row for batch in batches for row in batch.to_pylist()]
    return result


def _set_threshold(classifier: ImageClassifier | DensePredictor, threshold: float) -> None:
    if not isinstance(classifier, DensePredictor) or not classifier.head.has_threshold:
        raise InputError(f"a threshold is for boxes, and this winner's task is {classifier.task.name}", "threshold")
    if not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
        raise InputError(f"threshold must be a number from 0 to 1, not {threshold!r}", "threshold")
    classifier.threshold = threshold


def _predict_batches(
    classifier: ImageClassifier | DensePredictor,
    listing: UnlabelledImages,
    masks: MaskFolder,
    result: Predictions,
    observer: Observer,
) -> Iterator[pa.RecordBatch]:
    """Yield the rows of each batch of images, and record in `result` their count and the files that were skipped."""

    def decoded(content: bytes | Unreadable) -> Picture | str:
        if isinstance(content, Unreadable):
            return str(content)
        try:
            return classifier.read(content)
        except Unreadable as error:
            return str(error)

    meter = Meter(observer, "Labelling", len(listing))
    with ThreadPoolExecutor(min(MOST_DECODING_THREADS, os.cpu_count() or 1)) as pool:
        for files in batched(listing, classifier.task.batch_on(next(classifier.parameters()).device.type != "cpu")):
            with ignoring_warnings("PIL"):  # Pillow warns of damaged metadata, which is harmless
                found = list(pool.map(decoded, (content for _, content in files)))
            paths, pictures = [], []
            for (path, _), each in zip(files, found, strict=True):
                if isinstance(each, str):
                    result.skipped.append(SkippedFile(path=path, reason=each))
                    observer.warn(f"Skipped {path}: {each}.")
                else:
                    paths.append(path)
                    pictures.append(each)
            if paths:
                result.images += len(paths)
                yield pa.record_batch(classifier.columns(paths, pictures, masks.save))
            meter.advance(len(files))
    if not result.images:
        reasons = abbreviate((f"{each.path} ({each.reason})" for each in result.skipped), 3)
        raise InputError(f"no image can be read: {reasons}" if reasons else "no images were found")
