"""Exporting a saved winner: writing it beside its place, checking it there, and only then moving it in."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from kiteray.errors import InputError, ModelError, one_line
from kiteray.global_state import ignoring_warnings
from kiteray.inference.export import library_folders, onnx_file
from kiteray.inference.export.check import check
from kiteray.inference.export.shrinking import Shrunk, shrink
from kiteray.inference.export.trained import TrainedModel, Written
from kiteray.inference.predictor import predictor_of, trained_backbone
from kiteray.keys import digest
from kiteray.models.catalogue.names import WEIGHT_SUFFIXES
from kiteray.models.checkpoints.winner_file import read_winner
from kiteray.models.loaders import exclusively
from kiteray.models.loaders.hf_models import quiet_transformers
from kiteray.models.loaders.saved_winners import licence_of
from kiteray.progress import Observer
from kiteray.results.export import Export
from kiteray.settings import BACKGROUNDS, PLAIN, Checked
from kiteray.store.location import PARTIAL_SUFFIX
from kiteray.store.outputs import check_output

OTHER_FORMATS = (
    *WEIGHT_SUFFIXES,
    *[".pt2", ".pb", ".h5", ".keras", ".tflite", ".mlmodel", ".mlpackage", ".engine", ".zip"],
)


class ExportSettings(Checked):
    """How an export is shrunk."""

    quantize: Literal["fp16", "int8", "none"] | None = None
    max_loss: Annotated[float, Field(ge=0)] = 1


def export_winner(
    model_file: Any,
    output: str | os.PathLike[str],
    model: Any,
    target: Any,
    settings: ExportSettings,
    observer: Observer,
) -> Export:
    """Do as `kiteray.export` describes."""
    is_onnx = Path(output).suffix.lower() == ".onnx"
    if "://" in os.fspath(output):
        raise InputError(f"cannot write {output}: export to this machine, and copy it there")
    path = Path(output).expanduser().resolve()
    if is_onnx:
        check_output(output, [".onnx"], [model_file])
        onnx_file.require_onnx()
    elif settings.quantize not in (None, "none"):
        raise InputError("only an ONNX export can be quantised; give --output model.onnx", "quantize")
    replaced = [] if is_onnx else _check_folder(Path(output).expanduser())
    winner = read_winner(model_file)
    backbone = trained_backbone(winner, model)
    trained = TrainedModel(winner, backbone, licence_of(winner), predictor_of(winner, backbone))
    folder = path.parent if is_onnx else path
    with _scratch_for(path, folder if folder.is_dir() else folder.parent) as scratch:
        draft = scratch / (path.name if is_onnx else "model")
        written, difference = _write_and_check(trained, draft, is_onnx, observer)
        shrunk = Shrunk()
        if is_onnx and settings.quantize != "none":
            shrunk = shrink(trained, draft, settings.quantize, target, settings.max_loss, observer)
        files = list((scratch if is_onnx else draft).iterdir())
        size = sum(file.stat().st_size for file in files)
        (plain := scratch / ".plain").touch()
        folder.mkdir(exist_ok=True)
        # The manifest goes first, so that a folder which is left half filled is still known for an export.
        for file in sorted(files, key=lambda file: file.name != library_folders.MANIFEST):
            shutil.copymode(plain, file)  # safetensors lets only the owner read what it writes
            file.replace(folder / file.name)
        for name in {file.name for file in replaced} - {file.name for file in files}:
            (folder / name).unlink()
    script = folder / f"{written.loader}.py"
    if trained.predictor.head.needs_decoding and not script.exists():  # one that is there may have been edited
        script.write_bytes(written.script)
    return Export(
        path=os.fspath(output),
        library=written.library,
        task=winner.task.name,
        classes=trained.classes,
        licence=trained.licence,
        size=size,
        difference=difference,
        notes=[*shrunk.notes, *written.notes, *_notes(trained)],
        quantize=shrunk.kind,
        loss=shrunk.loss,
    )


@contextmanager
def _scratch_for(output: Path, parent: Path) -> Iterator[Path]:
    """Make a folder that is named for the output, so that a retry clears what a killed export has left."""
    scratch = parent / f".{digest(os.fsencode(output.name))[:12]}{PARTIAL_SUFFIX}"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _check_folder(folder: Path) -> list[Path]:
    """Refuse a folder that cannot be written, and list the files of an earlier export in it."""
    if folder.is_file() or (folder.name.lower().endswith(OTHER_FORMATS) and not folder.is_dir()):
        raise InputError(f"cannot write {folder}: an export is a .onnx file or a folder")
    if not folder.parent.is_dir():
        raise InputError(f"cannot write {folder}: its folder does not exist")
    if not os.access(folder if folder.is_dir() else folder.parent, os.W_OK):
        raise InputError(f"cannot write {folder}: its folder is read-only")
    return library_folders.earlier_export(folder)


def _write_and_check(trained: TrainedModel, draft: Path, is_onnx: bool, observer: Observer) -> tuple[Written, float]:
    try:
        with exclusively(), quiet_transformers(), ignoring_warnings():
            observer.plan("Writing", "an ONNX graph" if is_onnx else "the model for its own library")
            written = (onnx_file if is_onnx else library_folders).write(trained, draft)
            observer.plan("Checking", f"what {written.library} makes of it against the original")
            return written, check(trained, written, draft)
    except OSError:
        raise
    except Exception as error:  # each library refuses an architecture in its own way
        form, advice = ("ONNX", "") if is_onnx else ("a folder", "; export it to ONNX, with --output model.onnx")
        raise ModelError(f"{trained.winner.path} cannot be exported as {form}: {one_line(error)}{advice}") from error


def _notes(trained: TrainedModel) -> Iterator[str]:
    if missed := trained.winner.about.get("never_found"):
        yield f"On its test images, this model found nothing of {missed}."
    pixel_range, background = trained.winner.rendering
    if background != PLAIN.background:
        yield f"Lay transparent images on {background} yourself, which is {BACKGROUNDS[background]} in RGB."
    if pixel_range:
        yield "Scale 16-bit or float images yourself, so that {:g} is black and {:g} is white.".format(*pixel_range)
    if trained.winner.task.has_threshold and not trained.predictor.head.output_note(0):
        yield f"Give an image each tag whose sigmoid is above {trained.winner.threshold:.3g}, as `predict` does."
    deviation, mean = map(np.array, trained.predictor.head.scaling)
    steps = np.spacing(np.abs(mean).astype(np.float32))
    if (steps > deviation / 100).any():
        yield f"Its outputs are float32, which rounds numbers of this size to steps of {steps.max():g}."
