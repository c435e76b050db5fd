"""Exporting a saved winner, so that it runs without kiteray."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from kiteray.api.arguments import public
from kiteray.errors import InputError, ModelError, one_line
from kiteray.global_state import ignoring_warnings
from kiteray.inference.export import library_folders, onnx_file
from kiteray.inference.export.check import check
from kiteray.inference.export.trained import TrainedModel, Written, trained_model
from kiteray.inference.predictor import Predictor, classifier_of, trained_backbone
from kiteray.models.catalogue.names import WEIGHT_SUFFIXES
from kiteray.models.checkpoints.winner_file import read_winner
from kiteray.models.loaders import exclusively
from kiteray.models.loaders.hf_models import quiet_transformers
from kiteray.models.loaders.saved_winners import licence_of
from kiteray.progress import LogObserver, Observer
from kiteray.results.export import Export
from kiteray.settings import BACKGROUNDS, PLAIN
from kiteray.store.outputs import check_output

OTHER_FORMATS = (
    *WEIGHT_SUFFIXES,
    ".pt2",
    ".pb",
    ".h5",
    ".keras",
    ".tflite",
    ".mlmodel",
    ".mlpackage",
    ".engine",
    ".zip",
)


@public
def export(
    model_file: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    model: Any = None,
    observer: Observer | None = None,
) -> Export:
    """Write a saved winner in a form that runs without kiteray, and check it against the original.

    Args:
        model_file: The winner's `.safetensors` file.
        output: A `.onnx` file, or a folder for the model's own library: timm, transformers or torchvision. Masks and
            boxes need ONNX. An earlier export there is replaced, but only by one that has passed the check.
        model: The factory's name or the module that the winner was trained from, if it came from one.
        observer: Receives a line as each step begins.

    Returns:
        What was written, and how closely it matched.

    Raises:
        InputError: The winner cannot be read, the output cannot be written, or the extra `onnx` is missing.
        ModelError: The model has no such form, or the export does not give the original's outputs.

    Example:
        >>> import kiteray
        >>> exported = kiteray.export("winner.safetensors", "winner.onnx")
        >>> exported.library, len(exported.classes)
        ('onnxruntime', 3)
    """
    observer, is_onnx = observer or LogObserver(), Path(output).suffix.lower() == ".onnx"
    if "://" in os.fspath(output):
        raise InputError(f"cannot write {output}: export to this machine, and copy it there")
    path = Path(output).expanduser().resolve()
    if is_onnx:
        check_output(output, [".onnx"], [model_file])
        onnx_file.require_onnx()
    replaced = [] if is_onnx else _check_folder(Path(output).expanduser())
    winner = read_winner(model_file)
    backbone = trained_backbone(winner, model)
    original = classifier_of(winner, backbone)
    trained = trained_model(winner, backbone, licence_of(winner), original)
    folder = path.parent if is_onnx else path
    with TemporaryDirectory(".partial", ".", folder if folder.is_dir() else folder.parent) as scratch:
        draft = Path(scratch, path.name if is_onnx else "model")
        written, difference = _write_and_check(trained, original, draft, is_onnx, observer)
        files = list((draft.parent if is_onnx else draft).iterdir())
        size = sum(file.stat().st_size for file in files)
        (plain := Path(scratch, ".plain")).touch()
        for file in files:
            shutil.copymode(plain, file)  # safetensors lets only the owner read what it writes
        folder.mkdir(exist_ok=True)
        for file in replaced:
            file.unlink()
        for file in files:
            file.replace(folder / file.name)
    return Export(
        path=os.fspath(output),
        library=written.library,
        task=winner.task.name,
        classes=trained.classes,
        licence=trained.licence,
        size=size,
        difference=difference,
        notes=[*written.notes, *_notes(trained)],
    )


def _check_folder(folder: Path) -> list[Path]:
    """Refuse a folder that cannot be written, and list the files of an earlier export in it."""
    if folder.is_file() or (folder.name.lower().endswith(OTHER_FORMATS) and not folder.is_dir()):
        raise InputError(f"cannot write {folder}: an export is a .onnx file or a folder")
    if not folder.parent.is_dir():
        raise InputError(f"cannot write {folder}: its folder does not exist")
    if not os.access(folder if folder.is_dir() else folder.parent, os.W_OK):
        raise InputError(f"cannot write {folder}: its folder is read-only")
    return library_folders.earlier_export(folder)


def _write_and_check(
    trained: TrainedModel, original: Predictor, draft: Path, is_onnx: bool, observer: Observer
) -> tuple[Written, float]:
    try:
        with exclusively(), quiet_transformers(), ignoring_warnings():
            observer.plan("Writing", "an ONNX graph" if is_onnx else "the model for its own library")
            written = (onnx_file if is_onnx else library_folders).write(trained, draft)
            observer.plan("Checking", f"what {written.library} makes of it against the original")
            return written, check(trained, written, draft, lambda images: original.outputs(original.preprocess(images)))
    except OSError:
        raise
    except Exception as error:  # each library refuses an architecture in its own way
        form, advice = ("ONNX", "") if is_onnx else ("a folder", "; export it to ONNX, with --output model.onnx")
        raise ModelError(f"{trained.winner.path} cannot be exported as {form}: {one_line(error)}{advice}") from error


def _notes(trained: TrainedModel) -> Iterator[str]:
    pixel_range, background = trained.winner.rendering
    if background != PLAIN.background:
        yield f"Lay transparent images on {background} yourself, which is {BACKGROUNDS[background]} in RGB."
    if pixel_range:
        yield "Scale 16-bit or float images yourself, so that {:g} is black and {:g} is white.".format(*pixel_range)
    mean, deviation = trained.winner.units
    steps = np.spacing(np.abs(mean).astype(np.float32))
    if (steps > deviation / 100).any():
        yield f"Its outputs are float32, which rounds numbers of this size to steps of {steps.max():g}."
