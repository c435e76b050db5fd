"""A run's request: its settings checked, its target opened, and its images drawn."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kiteray.data.holdout import Holdout
from kiteray.data.sampling import DEFAULT_SIZE, Sample, draw_samples
from kiteray.data.sources.readable import Keep
from kiteray.data.target import Target
from kiteray.errors import abbreviate, unknown
from kiteray.execution.stages import Deadline
from kiteray.keys import key_of
from kiteray.models.catalogue.entries import catalogue
from kiteray.models.catalogue.names import ModelSource, parse_name
from kiteray.models.catalogue.zoos import DEFAULTS_FOR_MAPS, SMALLER_DEFAULTS, choose_models, choose_one
from kiteray.pipeline.budgeted_holdout import draw_within_budget, most_read
from kiteray.pipeline.image_readers import ImageReader
from kiteray.pipeline.opening import announce_samples, open_target
from kiteray.pipeline.seen_images import avoided_by_samples, marks_seen_by
from kiteray.pipeline.teaching import Teaching, with_teacher
from kiteray.progress import Observer
from kiteray.ranking.diagnostics import draw_labels
from kiteray.report.search_text import plan_in_words
from kiteray.results.diagnostics import DrawnLabel
from kiteray.results.target import TargetSummary
from kiteray.settings import CATALOGUE, RankSettings
from kiteray.store.runs import new_run_id

# Before training, a sample's classes are limited by the budget, since it needs several images of each.
LEAST_SCORED_CLASSES, SECONDS_A_SCORED_CLASS = 25, 3


@dataclass(frozen=True)
class Inputs:
    """A request's checked settings, its models and its opened target."""

    started: float
    settings: RankSettings
    sources: list[ModelSource]
    reference: ModelSource | None
    target: Target
    paths: dict[str, str]
    has_default_models: bool
    teaching: Teaching | None = None


@dataclass(frozen=True)
class Request:
    """All that a run needs, here or on another machine."""

    run_id: str
    settings: RankSettings
    sources: list[ModelSource]
    reference: ModelSource | None
    summary: TargetSummary
    samples: list[Sample]
    holdout: Holdout | None = None
    """The images to train and test on. Without them, the run ends with its ranking."""
    started: float = field(default_factory=lambda: Deadline.clock())
    as_submitted: dict[str, Any] = field(default_factory=dict)
    """For the record, what the settings lack: any teacher, and the submitter's values that a cluster replaces."""
    paths: dict[str, str] = field(default_factory=dict)
    drawn_labels: list[DrawnLabel] = field(default_factory=list)
    has_default_models: bool = False
    save: str | os.PathLike[str] | None = None
    """The winner's file, if the user has named one."""
    teaching: Teaching | None = None


class DrawnImages(NamedTuple):
    """What reading a target has given."""

    samples: list[Sample]
    holdout: Holdout | None
    summary: TargetSummary


def open_inputs(target: Any, models: Any, settings: RankSettings) -> Inputs:
    started, is_catalogue_alone = Deadline.clock(), models is None and settings.zoo and not settings.named_zoos
    sources = [] if is_catalogue_alone else choose_models(models, settings.named_zoos)
    has_default_models = models is None and not settings.zoo
    if has_default_models and settings.limits_cost:
        sources += choose_models(SMALLER_DEFAULTS)
    settings = _with_full_names(settings, sources)
    reference = choose_one(settings.reference_model) if settings.reference_model else None
    opened = open_target(target, settings)
    opened.task.find_metric(settings.metric)
    settings = settings.for_task(opened.task)
    if has_default_models and opened.task.reads_maps and not settings.limits_cost:
        sources = choose_models(DEFAULTS_FOR_MAPS)
    named = (each for each in (target, settings.labels, settings.image_root) if isinstance(each, str | Path))
    paths = {
        str(name): str(Path(name).resolve()) for name in named if not Path(name).is_absolute() and Path(name).exists()
    }
    paths |= {source.name: source.path for source in sources if source.path and not source.is_code}
    return Inputs(started, settings, sources, reference, opened, paths, has_default_models)


def draw_request(inputs: Inputs, observer: Observer, reader: ImageReader, run_id: str | None = None) -> Request:
    """Draw the samples and any holdout, and announce the target, the models and the plan."""
    settings, target, sources = inputs.settings, inputs.target, inputs.sources
    images = sys.maxsize if settings.probe_size == "all" else (settings.probe_size or DEFAULT_SIZE) * settings.seeds
    if training := settings.training:
        images, keys = images + most_read(training), []
    else:
        entries = target.listing.entries
        known = len(entries), [entry.draw_key for entry in entries[:1]], target.split, settings.probe_size
        keys = [key_of("drawn", *known, seed) for seed in settings.sample_seeds]
    teaching, models = inputs.teaching, len(sources) + (len(catalogue()) if CATALOGUE in settings.zoo else 0)
    marks = marks_seen_by(with_teacher(sources, teaching), observer)
    samples, holdout, summary = reader.draw(partial(_draw, settings, marks, models), target, images, keys)
    settings = settings.rendered(summary.rendering)
    announce_samples(summary, samples, observer)
    if sources:
        observer.plan("Models", abbreviate((source.name for source in sources), 8))
    if holdout and training:
        holdout.summary = summary
        observer.plan("Images", str(holdout))
        teaching = teaching and teaching.with_images(holdout, training.budget, reader.keep, observer)
        observer.plan("Plan", plan_in_words(training, None if models > len(sources) else models))
    return Request(
        run_id or new_run_id(),
        settings,
        sources,
        inputs.reference,
        summary,
        samples,
        holdout,
        inputs.started,
        paths=inputs.paths,
        drawn_labels=draw_labels(samples[0], settings),
        has_default_models=inputs.has_default_models,
        teaching=teaching,
        as_submitted=teaching.settings if teaching else {},
    )


def _draw(settings: RankSettings, marks: np.ndarray, models: int, target: Target, keep: Keep) -> DrawnImages:
    """Draw a sample for each seed from outside any test split, and sum up the target as reading has shown it."""
    target.mark_seen(marks)
    holdout = draw_within_budget(target, (), settings.training, keep) if settings.training else None
    avoided = avoided_by_samples(target, holdout.test_split if holdout else (), models)
    most_classes = None
    if settings.training and not settings.probe_size:
        most_classes = max(LEAST_SCORED_CLASSES, int(settings.training.budget / SECONDS_A_SCORED_CLASS))
    samples = draw_samples(target, settings.probe_size, settings.sample_seeds, avoided, keep, most_classes)
    return DrawnImages(samples, holdout, target.summary(len(samples[0])))


def _with_full_names(settings: RankSettings, sources: Sequence[ModelSource]) -> RankSettings:
    names, sizes = [source.name for source in sources], {}
    for given, size in settings.source_images.items():
        name = given if given in names else parse_name(given).name
        if name not in names:
            raise unknown("model in source-images", name, names)
        sizes[name] = size
    return settings.model_copy(update={"source_images": sizes})
