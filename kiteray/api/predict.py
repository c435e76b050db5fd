"""`predict`: a winner's labels for new images."""

import os
from collections.abc import Sequence
from typing import Any, TextIO

from kiteray.api.arguments import public
from kiteray.errors import InputError, unknown
from kiteray.inference.labelling import label_images
from kiteray.inference.predictor import Predictor, load_predictor
from kiteray.models.devices import choose_device
from kiteray.pipeline.run import Ranking
from kiteray.progress import LogObserver, Observer
from kiteray.results.predictions import Predictions
from kiteray.results.verification import VerificationData

DEVICES = ("auto", "cpu", "cuda", "mps")


@public
def predict(
    model_file: Any,
    images: Any,
    *,
    output: str | os.PathLike[str] | TextIO | None = None,
    model: Any = None,
    threshold: float | None = None,
    min_precision: float | None = None,
    formats: str | Sequence[str] = (),
    device: str = "auto",
    observer: Observer | None = None,
) -> Predictions:
    """Label images with a winner. A file that cannot be read is listed, and the rest go on.

    Args:
        model_file: The winner's `.safetensors` file, the run that trained it, or what `load_classifier` has loaded.
        images: One or more image files, folders and archives, as paths or as URLs such as `s3://`, or PIL images and
            arrays. Those in memory are named `image 0`, `image 1` and so on.
        output: A `.csv`, `.json` or `.parquet` file, or a text stream for CSV. Rows are written as they come, and not
            kept in memory. Masks go into a folder beside that file. For masks and boxes it may also be a folder.
        model: The factory's name or the module that the winner was trained from, if it came from one.
        threshold: For tags and boxes, the least probability of one that is kept. The default is the winner's own.
        min_precision: Adds the column `accepted`, which marks as many predictions as can be promised this precision.
        formats: For masks and boxes, what else to write into the `output` folder: `coco`, `yolo` or `pictures`.
        device: `auto`, which takes a GPU if torch can use one, `cpu`, `cuda` or `mps`. Under `auto`, a model that is
            loaded already stays where it is.
        observer: Receives the progress, and a warning for each file that is skipped.

    Returns:
        The count of images and the skipped files, with the rows if there is no `output`.

    Raises:
        InputError: The winner cannot be read, the output cannot be written, no image can be read, or the precision
            cannot be promised.
        ModelError: The architecture cannot be loaded, or is not the one that was trained.

    Example:
        >>> import kiteray
        >>> predictions = kiteray.predict("winner.safetensors", "./data")
        >>> len(predictions), list(predictions.to_pandas())[:3]
        (36, ['path', 'label', 'probability'])
    """
    if device not in DEVICES:
        raise unknown("device", device, DEVICES)
    observer = observer or LogObserver()
    predictor = as_predictor(model_file, model)
    if device != "auto" or predictor is not model_file:
        predictor.to(choose_device(device, observer))
    return label_images(predictor, images, output, threshold, min_precision, formats, observer)


def as_predictor(winner: Any, model: Any) -> Predictor:
    """Load a winner from its file or its run, unless it is loaded."""
    if isinstance(winner, Predictor):
        return winner
    return winner.model if isinstance(winner, Ranking) and model is None else load_predictor(file_of(winner), model)


def file_of(winner: Any) -> str | os.PathLike[str]:
    """Give the file of a winner that is named by that file, by its run or by its verification."""
    if isinstance(winner, Ranking):
        return winner.winner_file
    if isinstance(winner, VerificationData):
        return winner.saved
    if not isinstance(winner, str | os.PathLike):
        raise InputError(f"a winner is a .safetensors file or the run that saved one, not {type(winner).__name__}")
    return winner
