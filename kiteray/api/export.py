"""`export`: a saved winner in a form that runs without kiteray."""

import os
from typing import Any

from kiteray.api.arguments import given, public
from kiteray.api.predict import file_of
from kiteray.inference.export.exporting import ExportSettings, export_winner
from kiteray.progress import LogObserver, Observer
from kiteray.results.export import Export


@public
def export(
    model_file: Any,
    output: str | os.PathLike[str],
    *,
    model: Any = None,
    quantize: str | None = None,
    max_loss: float | None = None,
    target: Any = None,
    observer: Observer | None = None,
) -> Export:
    """Write a saved winner in a form that runs without kiteray, and check it against the original.

    Args:
        model_file: The winner's `.safetensors` file, or the run that trained it.
        output: A `.onnx` file, or a folder for the model's own library: timm, transformers or torchvision. Masks and
            boxes need ONNX. An earlier export there is replaced, but only by one that has passed the check.
        model: The factory's name or the module that the winner was trained from, if it came from one.
        quantize: `fp16` or `int8`, which store an ONNX file's weights in a half or a quarter of the bytes. They are
            float32 with `none`, and by default unless the winner was selected with a `max_size` that needs less.
        max_loss: The most points of its metric that a quantised export may lose. The default is 1.
        target: Labelled images on which to measure that loss. The default is the held-out images of the winner's run.
        observer: Receives a line as each step begins.

    Returns:
        What was written, and how closely it matched.

    Raises:
        InputError: The winner cannot be read, the output cannot be written, or the extra `onnx` is missing.
        ModelError: The model has no such form, the export does not give the original's outputs, or it loses too much.

    Example:
        >>> import kiteray
        >>> exported = kiteray.export("winner.safetensors", "winner.onnx")
        >>> exported.library, len(exported.classes)
        ('onnxruntime', 3)
    """
    settings = ExportSettings.of(given(locals(), ExportSettings))
    return export_winner(file_of(model_file), output, model, target, settings, observer or LogObserver())
