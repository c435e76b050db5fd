"""`layers`: how well each layer of one model sets a target's classes apart."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import BaseModel

from kiteray.api.arguments import given, public
from kiteray.data.sampling import Sample, draw_samples
from kiteray.errors import ModelError
from kiteray.execution.downloads import open_model
from kiteray.execution.engine import Engine
from kiteray.execution.session import Session, run_in_session
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.catalogue.zoos import choose_one
from kiteray.models.info import FEATURES, LAYER, ModelInfo, Network
from kiteray.pipeline.opening import announce_target, open_target, require_classes
from kiteray.progress import LogObserver, Meter, Observer
from kiteray.results.target import TargetSummary
from kiteray.scores.ks import strongest
from kiteray.scores.signed_ks import signed_ks
from kiteray.scores.thresholds import Thresholds, find_thresholds, resolve_rule, shuffled_ks
from kiteray.settings import ExtractionSettings, SampleSettings
from kiteray.store.outputs import check_output
from kiteray.text import figure, sections, table

if TYPE_CHECKING:
    import pandas as pd

PLOT_SUFFIXES = (".png", ".pdf", ".svg")


class LayerRow(BaseModel):
    """One layer's KS measures, with real and with shuffled labels."""

    layer: str
    features: int
    ks: float
    ks_mean: float
    ks_share: float
    shuffled_ks: float
    shuffled_ks_mean: float
    shuffled_ks_share: float
    ks_by_class: dict[str, float]


class LayerReport(BaseModel):
    """The result of `layers`."""

    format: int = 1
    model: str
    target: TargetSummary
    thresholds: Thresholds
    layers: list[LayerRow]
    """The layers from input to output. The last, `features`, is the classifier's input."""

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame([row.model_dump(exclude={"ks_by_class"}) for row in self.layers])

    def __str__(self) -> str:
        found, best = self.thresholds, max(self.layers, key=lambda row: row.ks)
        rows = [
            (row.layer, f"{row.features:,}", *map(figure, (row.ks, row.ks_mean, row.shuffled_ks_mean)),
             f"{row.ks_share:.0%}", f"{row.shuffled_ks_share:.0%}")
            for row in self.layers
        ]  # fmt: skip
        headings = ["layer", "width", "ks", "mean\n|D|", "when\nshuffled", "past\nlimits", "when\nshuffled"]
        limits = f"The limits are {found.t_minus:.3f} and {found.t_plus:+.3f}, by the {found.rule} rule."
        verdict = f"The most discriminative layer is {best.layer}, with ks {best.ks:.3f}; wider layers have an edge."
        return sections(table(headings, rows), [limits, found.note] if found.note else [limits], [verdict])

    __repr__ = __str__


@public
def layers(
    target: Any,
    model: Any,
    *,
    plot: str | os.PathLike[str] | None = None,
    probe_size: int | Literal["all"] | None = None,
    resolution: int | None = None,
    seed: int | None = None,
    squash: bool | None = None,
    thresholds: str | Path | None = None,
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
    precision: Literal["auto", "fp32", "bf16"] | None = None,
    address: str | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] | None = None,
    actors: int | None = None,
    batch_size: int | None = None,
    observer: Observer | None = None,
) -> LayerReport:
    """Measure how well each layer of one model sets the classes apart, with real and with shuffled labels.

    Args:
        target: Images that have one class each, as in `rank`.
        model: A model's name or an `nn.Module`.
        plot: A `.png`, `.pdf` or `.svg` file in which to draw the distributions of the KS distances.
        probe_size, resolution, seed, squash, thresholds: As in `rank`.
        labels, labels_from, split, image_column, label_column, group_column, image_root, task, pixel_range,
            background: How the target is read, as in `inspect`.
        precision, address, device, actors, batch_size: Where and how the model runs, as in `rank`.
        observer: Receives the plan, warnings and progress. By default they go to the `kiteray` logger.

    Returns:
        A report with the `thresholds`, and in `layers` a row of KS measures for each layer from input to output.
        Its `to_pandas()` gives those rows as a table.

    Raises:
        InputError: The target has no classes, or it or a setting cannot be used.
        ModelError: The model cannot be loaded or run.
        ClusterError: The cluster cannot be reached, or can never run the model.

    Example:
        >>> report = kiteray.layers("./data", "resnet18.a1_in1k", resolution=64)
        >>> report.layers[0].layer, report.layers[-1].layer
        ('conv1', 'features')
    """
    chosen = SampleSettings.of(given(locals(), SampleSettings))
    observer, source = observer or LogObserver(), choose_one(model)
    if plot:
        check_output(plot, PLOT_SUFFIXES)
    opened = open_target(target, chosen)
    require_classes(opened)
    [sample] = draw_samples(opened, chosen.probe_size, [chosen.seed])
    summary = announce_target(opened, [sample], observer, with_intervals=False)
    activations = layer_activations(source, sample, chosen.rendered(summary.rendering), observer)

    classes = sample.labels.classes
    joined = np.hstack(list(activations.values()))
    real, shuffled = signed_ks(joined, classes), shuffled_ks(joined, classes, chosen.seed)
    found = find_thresholds(resolve_rule(chosen.thresholds), real, joined, classes, seed=chosen.seed)
    ends = np.cumsum([rows.shape[1] for rows in activations.values()])[:-1]
    names = [output.removeprefix(LAYER) for output in activations]
    by_layer = dict(zip(names, zip(np.hsplit(real, ends), np.hsplit(shuffled, ends), strict=True), strict=True))
    if plot:
        from kiteray.report.layer_plots import plot_layers

        plot_layers(plot, f"{source.name} on {summary.source}", by_layer, sample.names, (found.t_minus, found.t_plus))
    rows = [_row(name, *pair, sample.names, found) for name, pair in by_layer.items()]
    return LayerReport(model=source.name, target=summary, thresholds=found, layers=rows)


async def open_with_layers(engine: Engine, source: ModelSource, observer: Observer) -> ModelInfo:
    """Describe a model, and refuse one that has no layer for the full-network embedding."""
    info = await open_model(engine, source, observer)
    if not info.layers:
        raise ModelError(f"{source.name} has no layer that is followed by a nonlinearity")
    return info


def layer_activations(
    source: ModelSource, sample: Sample, settings: ExtractionSettings, observer: Observer
) -> Mapping[str, np.ndarray]:
    """Extract the sample's activations at every layer of the full-network embedding, and then its features."""

    async def work(session: Session) -> dict[str, np.ndarray]:
        engine = Engine(session, settings, observer)
        info = await open_with_layers(engine, source, observer)
        meter = Meter(observer, "Extracting", len(sample))
        return await engine.features(source, Network(info), [*info.layers, FEATURES], sample.files, meter.count)

    return run_in_session(work)


def _row(name: str, real: np.ndarray, shuffled: np.ndarray, classes: Sequence[str], found: Thresholds) -> LayerRow:
    def measures(distance: np.ndarray, prefix: str) -> dict[str, float]:
        values = (strongest(distance), float(np.abs(distance).mean()), float(found.passed_by(distance).mean()))
        return {prefix + key: value for key, value in zip(("ks", "ks_mean", "ks_share"), values, strict=True)}

    by_class = {
        label: strongest(row[None]) for label, row in sorted(zip(classes, real, strict=True), key=lambda pair: pair[0])
    }
    return LayerRow(
        layer=name,
        features=real.shape[1],
        ks_by_class=by_class,
        **measures(real, ""),
        **measures(shuffled, "shuffled_"),
    )
