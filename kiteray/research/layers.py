"""`layers`: how well each layer of one model sets a target's classes apart."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel

from kiteray.data.sampling import Sample, draw_samples
from kiteray.errors import ModelError
from kiteray.execution.engine import Engine
from kiteray.execution.session import Session, run_in_session
from kiteray.models.info import FEATURES, LAYER, Network
from kiteray.models.names import ModelSource
from kiteray.models.zoos import choose_one
from kiteray.progress import Meter, Observer
from kiteray.report.files import check_output
from kiteray.results.target import TargetSummary
from kiteray.scores.ks import strongest
from kiteray.scores.signed_ks import signed_ks
from kiteray.scores.thresholds import Thresholds, find_thresholds, resolve_rule, shuffled_ks
from kiteray.selection.opening import announce_target, open_model, open_target, require_classes
from kiteray.settings import ExtractionSettings, SampleSettings
from kiteray.text import figure, sections, table

if TYPE_CHECKING:
    import pandas as pd

PLOT_SUFFIXES = (".png", ".pdf", ".svg")


class LayerRow(BaseModel):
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
    format: int = 1
    model: str
    target: TargetSummary
    thresholds: Thresholds
    layers: list[LayerRow]
    """From input to output. The last, `features`, is the classifier's input."""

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
        return sections(table(headings, rows), [limits, found.note or ""][: 1 + bool(found.note)], [verdict])

    __repr__ = __str__


def layers(
    target: Any,
    model: Any,
    *,
    plot: str | os.PathLike[str] | None = None,
    observer: Observer | None = None,
    **settings: Any,
) -> LayerReport:
    """The KS discriminativity of every layer, with real and with shuffled labels. `plot` names a picture to draw."""
    observer, chosen, source = observer or Observer(), SampleSettings.of(settings), choose_one(model)
    if plot:
        check_output(plot, PLOT_SUFFIXES)
    opened = open_target(target, chosen)
    require_classes(opened)
    [sample] = draw_samples(opened, chosen.probe_size, [chosen.seed])
    summary = announce_target(opened, [sample], observer)
    activations = layer_activations(source, sample, chosen, observer)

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


def layer_activations(
    source: ModelSource, sample: Sample, settings: ExtractionSettings, observer: Observer
) -> Mapping[str, np.ndarray]:
    """Every layer of the full-network embedding, and then the features."""

    async def work(session: Session) -> dict[str, np.ndarray]:
        engine = Engine(session, settings, observer)
        info = await open_model(engine, source, observer)
        if not info.layers:
            raise ModelError(f"{source.name} has no layer that is followed by a nonlinearity")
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
