"""Quantising an ONNX export that has passed its check, and measuring on real images what that loses."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from kiteray.data.formats.dispatch import is_at_hand
from kiteray.errors import InputError, ModelError
from kiteray.inference.export.sizes import Quantization
from kiteray.inference.export.trained import TrainedModel
from kiteray.inference.predictor import Picture
from kiteray.inference.testing import TestSet
from kiteray.progress import Observer
from kiteray.results.ranking import RankingData
from kiteray.settings import TargetSettings
from kiteray.store.runs import Records
from kiteray.text import byte_size

MOST_IMAGES = 1000
NO_IMAGES = "the images of the run that trained it are not here; give --target with some labelled ones"


class Shrunk(NamedTuple):
    """How an export is stored, the points of its metric that it has lost, and what to say of that."""

    kind: Quantization | None = None
    loss: float | None = None
    notes: Sequence[str] = ()


def shrink(
    model: TrainedModel, file: Path, kind: Quantization | None, target: Any, max_loss: float, observer: Observer
) -> Shrunk:
    """Quantise a file as `kind`, or else as little as brings it within the size that the winner was selected for."""
    from kiteray.inference.export.quantize import quantized

    limit, notes = model.winner.about.get("max_size"), []
    if not kind and not (limit and file.stat().st_size > limit):
        return Shrunk()
    if len(list(file.parent.iterdir())) > 1:
        raise InputError("a model of over 2 GB cannot be quantised", "quantize")
    is_asked, kind = bool(kind), kind or "fp16"
    data = quantized(file, kind)
    if not is_asked and len(data) > (limit or 0):
        data = quantized(file, kind := "int8")
    file.write_bytes(data)
    if limit and (len(data) > limit or not is_asked):
        relation = "It is larger than" if len(data) > limit else f"It was quantised to {kind} to come within"
        notes.append(f"{relation} the --max-size of {byte_size(limit)} that it was selected for.")
    if not (images := _images(model, target, observer)):
        if kind == "int8":
            raise InputError(f"an int8 export is checked on real images, but {NO_IMAGES}, or --quantize none", "target")
        return Shrunk(kind, None, [*notes, f"What {kind} loses was not measured, since {NO_IMAGES}."])
    observer.plan("Checking", f"what {kind} loses on {len(images.labels):,} images of {images.target.source}")
    before, after = _measure(model, data, images)
    task = images.task
    loss = round(100 * (task.error_of(after) - task.error_of(before)), 2)
    finding = (
        f"{task.metric.label} on {len(images.labels):,} images is {task.metric.format(after)}, against "
        f"{task.metric.format(before)} before"
    )
    if not loss <= max_loss:
        milder = ", or --quantize fp16" * (kind == "int8")
        raise ModelError(
            f"nothing was written, since {kind} loses {loss:g} points: its {finding}. To accept that, give "
            f"--max-loss {np.ceil(loss):g}{milder}"
        )
    doubts = [each for each in images.warnings if not each.startswith("Left out")]
    return Shrunk(kind, loss, [*notes, f"With {kind} weights, its {finding}.", *doubts])


def _measure(model: TrainedModel, data: bytes, images: TestSet) -> Iterator[float]:
    """Yield the original's metric, and that of the graph in `data`."""
    import onnxruntime

    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])

    def run(pictures: Sequence[Picture]) -> list[torch.Tensor]:
        pixels = np.concatenate([each.pixels for each in pictures]).transpose(0, 3, 1, 2).astype(np.float32) / 255
        return list(map(torch.from_numpy, session.run(None, {"pixels": pixels})))

    for outputs in images.outputs(model.predictor, run):
        yield images.task.measure(images.decided(model.predictor, outputs), images.labels)


def _images(model: TrainedModel, target: Any, observer: Observer) -> TestSet | None:
    """Open the given target, or else that of the winner's run, if it is stored here and its images still are."""
    about, records, predictors = model.winner.about, Records(), {"the winner": model.predictor}
    run = records.read(records.location(about["run_id"]), RankingData) if about.get("run_id") in records.ids() else None
    trained = run.verification if run else None
    if not (run and trained and trained.target):
        return None if target is None else TestSet(target, TargetSettings(), predictors, None, observer, MOST_IMAGES)
    reading, source = {name: trained.settings.get(name) for name in TargetSettings.model_fields}, trained.target.source
    own = None if trained.target.in_memory else run.located(source)
    if target is None and not (own and is_at_hand(target := own)):
        return None
    is_own = trained.target.in_memory or (
        isinstance(target, str | Path) and Path(target).resolve() == Path(own or "").resolve()
    )
    paths = {
        name: run.located(path) if is_own else None for name in ("labels", "image_root") if (path := reading[name])
    }
    settings = TargetSettings.of(reading | paths | {"split": None})
    return TestSet(target, settings, predictors, trained.metric, observer, MOST_IMAGES)
