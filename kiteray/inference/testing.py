"""Measuring loaded or exported winners on the labelled images of any target that they have not seen."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kiteray.auditing.perceptual_hashes import hashes_near
from kiteray.batches import batched
from kiteray.data.listing import Entry
from kiteray.data.splits.assignment import can_measure
from kiteray.data.splits.image_groups import Content, find_groups
from kiteray.data.target import Target
from kiteray.errors import InputError, abbreviate
from kiteray.inference.predictor import Picture, Predictor
from kiteray.keys import key_of
from kiteray.progress import Meter, Observer
from kiteray.settings import TargetSettings
from kiteray.store.cache import Cache
from kiteray.store.winners import marks_of
from kiteray.tasks.base import joined_rows
from kiteray.tasks.calibration import Scaling, logit

NEVER = -1e4  # as a logit or a score, for a class that a winner lacks
Run = Callable[[Sequence[Picture]], Sequence[Tensor]]
"""Gives a model's finished outputs for some pictures."""


class TestSet:
    """The images of a target that winners are measured on, with their labels in the terms of all of those winners."""

    def __init__(
        self,
        target: Any,
        settings: TargetSettings,
        predictors: dict[str, Predictor],
        metric: str | None,
        observer: Observer,
        most_images: int | None = None,
    ) -> None:
        """`predictors` are by the names that messages give them."""
        tasks = {name: each.task.name for name, each in predictors.items()}
        if len(set(tasks.values())) > 1:
            raise InputError(f"these winners are for different tasks: {abbreviate(map(' for '.join, tasks.items()))}")
        task, self._observer = next(iter(predictors.values())).task, observer
        if settings.task not in (None, task.name):
            raise InputError(f"this winner's task is {task.name}, and not {settings.task}", "task")
        task.find_metric(metric)
        own = settings.model_copy(update={"task": task.name, "split": settings.split or "all"})
        self.target = Target(target, own, Cache())
        self.split = self.target.split if settings.split else _held_out_split(self.target.listing.entries)
        self.warnings: list[str] = []
        self.seen = 0
        groups = dict(list(self._unseen(predictors, most_images).items())[:most_images])
        self.entries, self.groups = list(groups), list(groups.values())
        labels = [entry.label for entry in groups]
        self.encoding = encoding = task.encoding(labels, self.target.listing.label_columns)
        if any(map(task.names_in, labels)):
            self._check_names(predictors)
            names = dict.fromkeys([*encoding.names, *(name for each in predictors.values() for name in each.classes)])
            self.encoding = replace(encoding, names=list(names))
        self.labels = task.encode(labels, self.encoding)
        self.task = task.judged_by(metric, self.encoding, self.labels)

    def outputs(self, predictor: Predictor, *others: Run) -> list[np.ndarray]:
        """Give the rows that the task measures: those of a predictor, and those of any other forms of it."""
        runs = [lambda pictures: predictor.exact(predictor.input_of(pictures)), *others]
        places, columns = {entry: row for row, entry in enumerate(self.entries)}, self._columns(predictor)
        meter, order, found = Meter(self._observer, "Testing", len(places)), [], []
        for batch in batched(self.target.read(self.entries), self.task.batch_on(has_gpu=False)):
            rows, pictures = [places[entry] for entry, _ in batch], [predictor.picture(each.data) for _, each in batch]
            finished = (_in_order(run(pictures), columns, predictor.head.class_axis) for run in runs)
            found.append([predictor.head.finished_rows(each, self.labels[rows]).numpy() for each in finished])
            order += rows
            meter.advance(len(rows))
        if len(order) < len(places):
            raise InputError(f"some images of {self.target.source} changed while they were in use")
        ordered = (joined_rows(each)[np.argsort(order)] for each in zip(*found, strict=True))
        return [(each - self.encoding.mean) / self.encoding.deviation for each in ordered]

    def decided(self, predictor: Predictor, outputs: np.ndarray) -> np.ndarray:
        """Move a predictor's own threshold to where the task's metrics expect it."""
        return self.task.rescaled(outputs, Scaling(offset=-float(logit(predictor.threshold))))

    def _unseen(self, predictors: dict[str, Predictor], most_images: int | None) -> dict[Entry, str]:
        """Give the group of each readable image, without the groups that a winner has seen, unless it has seen all."""
        target = self.target
        entries = [
            each for each in target.listing.entries if each.label is not None and self.split in (None, each.split)
        ]
        marks = {name: each.seen for name, each in predictors.items() if each.seen is not None}
        every_mark = np.concatenate([np.zeros(0, np.int64), *marks.values()])
        if most_images and len(entries) > most_images:  # so that a large target is not decoded whole
            target.mark_seen(every_mark, by_looks=False)
            entries.sort(key=lambda entry: (entry in target.seen, key_of(entry.path)))
            entries = entries[:most_images]
        contents = {entry: Content(image.digest, image.fingerprint) for entry, image in self._read(entries)}
        if len(contents) < 2:
            raise InputError(f"{target.source} has fewer than two readable images with labels")
        self.warnings += target.reading_warnings(target.unreadable())
        numbers, own = find_groups(target, contents).numbers, marks_of(each.digest for each in contents.values())
        own = np.c_[own, hashes_near(np.array([each.fingerprint for each in contents.values()]))]
        is_seen = np.isin(numbers, numbers[np.isin(own, every_mark).any(axis=1)])
        self.seen, who = int(is_seen.sum()), " or ".join(name for name in marks if np.isin(own, marks[name]).any())
        if len(contents) - self.seen < 2:
            self.warnings.append(f"{who} was trained on these images, so the figures are too high for new ones.")
            is_seen[:] = False
        elif self.seen:
            self.warnings.append(
                f"Left out {self.seen:,} of the {len(contents):,} images, since {who} was trained on them, or on their "
                "near-copies or groups."
            )
        if silent := [name for name in predictors if name not in marks]:
            self.warnings.append(f"{abbreviate(silent)} does not record its training images, which may be among these.")
        return {entry: str(number) for entry, number, seen in zip(contents, numbers, is_seen, strict=True) if not seen}

    def _read(self, entries: Sequence[Entry]) -> Iterator[Any]:
        meter = Meter(self._observer, "Decoding", len(entries))
        for each in self.target.read(entries):
            yield each
            meter.advance()
        meter.finish()

    def _check_names(self, predictors: dict[str, Predictor]) -> None:
        names = self.encoding.names
        for model, predictor in predictors.items():
            lacking = sorted(set(names) - set(predictor.classes))
            if len(lacking) == len(names):
                own = abbreviate(predictor.classes)
                raise InputError(
                    f"{model} knows none of these labels: it has {own}, and the target {abbreviate(names)}"
                )
            if lacking:
                self.warnings.append(f"{model} does not know {abbreviate(lacking)}, which counts against it.")

    def _columns(self, predictor: Predictor) -> list[int]:
        """Find each name among a predictor's outputs, or else the place past them. Other numbers go by their order."""
        names, own = self.encoding.names, {name: number for number, name in enumerate(predictor.classes)}
        if own.keys() <= set(names):
            return [own.get(name, len(own)) for name in names]
        if len(own) != len(names):
            raise InputError(f"this winner predicts {abbreviate(own)}, and the target has {abbreviate(names)}")
        return list(own.values())


def _held_out_split(entries: Iterable[Entry]) -> str | None:
    """Choose the test split if it has labels, or else the validation split, or else all images."""
    labelled = [entry for entry in entries if entry.label is not None]
    return next((name for name in ("test", "val") if can_measure(e for e in labelled if e.split == name)), None)


def _in_order(finished: Sequence[Tensor], columns: list[int], axis: int) -> list[Tensor]:
    *others, by_class = finished
    padded = torch.cat([by_class, torch.full_like(by_class.narrow(axis, 0, 1), NEVER)], axis)
    return [*others, padded.index_select(axis, torch.tensor(columns))]
