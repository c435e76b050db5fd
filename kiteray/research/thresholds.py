"""`fit_thresholds`: measure KS thresholds by shuffling on a set of tasks, and refit their regression."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from kiteray.api.arguments import given, public
from kiteray.data.sampling import draw_samples
from kiteray.errors import InputError
from kiteray.execution.session import session
from kiteray.models.catalogue.zoos import choose_one
from kiteray.models.info import FEATURES
from kiteray.pipeline.opening import announce_target, open_target, require_classes
from kiteray.progress import LogObserver, Observer
from kiteray.research.layers import layer_activations
from kiteray.scores.refit import Refit, refit
from kiteray.scores.signed_ks import signed_ks
from kiteray.scores.thresholds import find_thresholds
from kiteray.settings import ExtractionSettings
from kiteray.store.location import Location
from kiteray.store.outputs import check_output
from kiteray.tables import read_table
from kiteray.text import figure, sections
from kiteray.text import table as text_table

if TYPE_CHECKING:
    import pandas as pd

MOST_BALANCED_DEVIATION = 20  # of the classes' sizes, as in the paper


class ThresholdSettings(ExtractionSettings):
    """The settings of `fit_thresholds`."""

    per_class: tuple[Annotated[int, Field(ge=2)], ...] = ()
    repeats: Annotated[int, Field(ge=1, le=1000)] = 5


class MeasuredTask(BaseModel):
    """The thresholds that shuffling gave for one target at one size."""

    task: str
    images: int
    classes: int
    balanced: bool | None
    t_minus: float
    t_plus: float
    t_minus_deviation: float | None = None
    t_plus_deviation: float | None = None


class ThresholdReport(BaseModel):
    """The result of `fit_thresholds`."""

    format: int = 1
    tasks: list[MeasuredTask]
    fit: Refit | None
    balanced_fit: Refit | None
    """The fit to the balanced tasks alone, where some are not."""
    notes: list[str]

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame([task.model_dump() for task in self.tasks])

    def __str__(self) -> str:
        def cells(task: MeasuredTask) -> Iterator[str]:
            per_class = task.images / task.classes
            predicted = self.fit.regression.predict(per_class) if self.fit else (None, None)
            yield from (task.task, f"{per_class:.0f}")
            measured = ((task.t_minus, task.t_minus_deviation), (task.t_plus, task.t_plus_deviation))
            for (value, deviation), fitted in zip(measured, predicted, strict=True):
                yield figure(value, 4) + ("" if deviation is None else f" ±{deviation:.4f}")
                yield figure(fitted, 4)

        fits = [
            (name, side, f"{a:+.5f} {b:+.5f} / ln I", figure(r2))
            for name, fit in (("all", self.fit), ("balanced", self.balanced_fit))
            if fit
            for side, (a, b), r2 in (
                ("t-", fit.regression.minus, fit.r2_minus),
                ("t+", fit.regression.plus, fit.r2_plus),
            )
        ]
        return sections(
            text_table(["task", "I", "t-", "fitted", "t+", "fitted"], [list(cells(task)) for task in self.tasks]),
            text_table(["tasks", "", "fit", "leave-one-out R²"], fits, text_columns=2) if fits else "",
            ["I is the mean number of images a class.", *self.notes],
        )

    __repr__ = __str__


@public
def fit_thresholds(
    targets: Sequence[Any] = (),
    model: Any = None,
    *,
    table: str | os.PathLike[str] | None = None,
    save: str | os.PathLike[str] | None = None,
    per_class: Sequence[int] | None = None,
    repeats: int | None = None,
    resolution: int | None = None,
    seed: int | None = None,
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
    precision: Literal["auto", "fp32", "bf16"] | None = None,
    address: str | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] | None = None,
    actors: int | None = None,
    batch_size: int | None = None,
    observer: Observer | None = None,
) -> ThresholdReport:
    """Measure KS thresholds by shuffling labels, and fit them to the number of images a class.

    Args:
        targets: The targets to measure, each with classes and given as in `rank`.
        model: The name or `nn.Module` of the model whose full-network embedding is measured. `targets` need it.
        table: A table of tasks that were measured earlier, with the columns `task`, `images`, `classes`, `t_minus`
            and `t_plus`. It may replace `targets` or add to them.
        save: A `.json` file for the fit, which the `thresholds` setting of `rank` then takes.
        per_class: The numbers of images a class at which each target is measured. The default is all of its images.
        repeats: The number of shuffles for each task. The default is 5.
        resolution, seed, squash: As in `rank`.
        labels, labels_from, split, image_column, label_column, group_column, image_root, task, pixel_range,
            background: How the target is read, as in `inspect`.
        precision, address, device, actors, batch_size: Where and how the model runs, as in `rank`.
        observer: Receives the plan, warnings and progress. By default they go to the `kiteray` logger.

    Returns:
        A report with the measured `tasks`, the `fit` to all of them and the `balanced_fit` to those with balanced
        classes. A fit is None where the tasks are too few. Its `to_pandas()` gives the tasks as `table` takes them.

    Raises:
        InputError: A target, the table or a setting cannot be used, or there is no fit to save.
        ModelError: The model cannot be loaded or run.
        ClusterError: The cluster cannot be reached, or can never run the model.

    Example:
        >>> report = kiteray.fit_thresholds(["./data"], "resnet18.a1_in1k", per_class=[4, 8, 12], resolution=64)
        >>> [task.images for task in report.tasks]
        [12, 24, 36]
    """
    chosen = ThresholdSettings.of(given(locals(), ThresholdSettings))
    targets = [targets] if isinstance(targets, str | os.PathLike) else targets
    if bool(targets) != (model is not None) or not (targets or table):
        raise InputError("give targets and a model to measure, or a table of measured tasks")
    if save:
        check_output(save, [".json"], [table])
    tasks = _read_tasks(table) if table else []
    if targets:
        tasks += _measure_tasks(targets, model, chosen, observer or LogObserver())
    fit, notes = _fit(tasks)
    balanced = [task for task in tasks if task.balanced]
    balanced_fit = _fit(balanced)[0] if len(balanced) < len(tasks) else None
    if save:
        if fit is None:
            raise InputError(f"nothing to save. {notes[0]}")
        Location.of(save).write(fit.regression.to_json().encode())
        notes.append(f"Use the fit to all tasks with --thresholds {save}.")
    return ThresholdReport(tasks=tasks, fit=fit, balanced_fit=balanced_fit, notes=notes)


def _fit(tasks: Sequence[MeasuredTask]) -> tuple[Refit | None, list[str]]:
    columns = np.array([(task.images / task.classes, task.t_minus, task.t_plus) for task in tasks]).reshape(-1, 3)
    try:
        return refit(*columns.T), []
    except InputError as error:
        return None, [f"There is no fit: {error}. Add targets, or sizes with --per-class."]


def _read_tasks(path: str | os.PathLike[str]) -> list[MeasuredTask]:
    table = read_table(path)
    names = table.texts(table.named("task"))
    flags = table.flags(table.named("balanced")) if table.matching(["balanced"]) else [None] * len(names)
    columns = [table.numbers(table.named(name)) for name in ("images", "classes", "t_minus", "t_plus")]
    tasks = []
    for row, (images, classes, t_minus, t_plus) in enumerate(zip(*columns, strict=True)):
        if images is None or classes is None or t_minus is None or t_plus is None:
            raise InputError(f"{table.where(row)}: images, classes, t_minus and t_plus must all be given")
        if not (
            images > classes >= 2 and images.is_integer() and classes.is_integer() and -1 < t_minus < 0 < t_plus < 1
        ):
            raise InputError(
                f"{table.where(row)}: needs whole numbers images > classes ≥ 2, and -1 < t_minus < 0 < t_plus < 1"
            )
        tasks.append(
            MeasuredTask(
                task=names[row],
                images=int(images),
                classes=int(classes),
                balanced=flags[row],
                t_minus=t_minus,
                t_plus=t_plus,
            )
        )
    return tasks


def _measure_tasks(
    targets: Sequence[Any], model: Any, settings: ThresholdSettings, observer: Observer
) -> list[MeasuredTask]:
    source, opened = choose_one(model), [open_target(target, settings) for target in targets]
    for target in opened:
        require_classes(target)
    tasks = []
    with session():
        for target in opened:
            classes = len({entry.label for entry in target.usable()})
            sizes = [count * classes for count in settings.per_class]
            [sample] = draw_samples(target, max(sizes) if sizes else "all", [settings.seed])
            summary = announce_target(target, [sample], observer, with_intervals=False)
            activations = layer_activations(source, sample, settings.rendered(summary.rendering), observer)
            embedding = np.hstack([rows for output, rows in activations.items() if output != FEATURES])
            for size in sorted({min(size, len(sample)) for size in sizes or [len(sample)]}):
                features, labels = (embedding[:size], sample.labels.take(np.arange(size)))  # a prefix is a sample too
                distance = signed_ks(features, labels.classes)
                found = find_thresholds("shuffle", distance, features, labels.classes, settings.repeats, settings.seed)
                tasks.append(
                    MeasuredTask(
                        task=Path(target.source).stem,
                        images=size,
                        classes=len(labels.counts),
                        balanced=bool(labels.counts.std() <= MOST_BALANCED_DEVIATION),
                        t_minus=found.t_minus,
                        t_plus=found.t_plus,
                        t_minus_deviation=found.t_minus_deviation,
                        t_plus_deviation=found.t_plus_deviation,
                    )
                )
    return tasks
