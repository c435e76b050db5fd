"""The steps that every call with a target and models starts with."""

from collections.abc import Sequence
from typing import Any

from kiteray.data.sampling import Sample, known_limits
from kiteray.data.target import Target
from kiteray.errors import InputError
from kiteray.progress import Observer
from kiteray.report.target_text import unused_in_words
from kiteray.results.target import TargetSummary
from kiteray.settings import TargetSettings
from kiteray.store.cache import Cache


def open_target(target: Any, settings: TargetSettings) -> Target:
    cache = Cache()
    cache.require_writable()
    return Target(target, settings, cache)


def require_classes(target: Target) -> None:
    if not target.task.has_classes:
        raise InputError(
            f"KS distances need classes, one for each image, and {target.source} is a {target.task.name} target"
        )


def announce_target(
    target: Target, samples: Sequence[Sample], observer: Observer, with_intervals: bool = True
) -> TargetSummary:
    return announce_samples(target.summary(len(samples[0])), samples, observer, with_intervals)


def announce_samples(
    summary: TargetSummary, samples: Sequence[Sample], observer: Observer, with_intervals: bool = True
) -> TargetSummary:
    if with_intervals:
        summary.limits = known_limits(sample.labels for sample in samples)
    repeats = f", drawn {len(samples)} times" if len(samples) > 1 else ""
    announce_reading(summary, f"a sample of {summary.probe_size:,}{repeats}", observer)
    return summary


def announce_reading(summary: TargetSummary, use: str, observer: Observer) -> None:
    """Say how a target was read. `use` says what the run takes of it."""
    observer.plan("Target", f"{summary.headline()}; {use}; labels from {summary.labels_from}")
    if summary.left_out:
        observer.plan("", unused_in_words(summary.left_out))
    for note in (*summary.notes, *summary.limits):
        observer.plan("", note)
    for warning in summary.warnings:
        observer.warn(warning)
