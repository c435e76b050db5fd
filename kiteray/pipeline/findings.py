"""An audit's findings, from a target's images, their sets of copies and their features."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kiteray.auditing.doubts import doubtful_labels
from kiteray.auditing.near_copies import NearCopies
from kiteray.auditing.outliers import outlier_scores
from kiteray.data.listing import Entry, readable_name
from kiteray.data.sampling import names_in_order
from kiteray.data.splits.assignment import can_measure
from kiteray.data.splits.image_groups import single_scenes
from kiteray.data.target import Target
from kiteray.errors import NotApplicable
from kiteray.results.audit import Finding, Issue
from kiteray.scores.labels import Labels

SPLIT_ORDER = {"train": 0, "val": 2, "test": 3}  # a copy counts against the later split; any other is 1
# Frames of a clip may rightly differ in their labels, above all in numbers and tags. Copies of a picture may not.
LEAST_CONFLICTING, LEAST_CONFLICTING_CLASSES = 0.995, 0.95


@dataclass
class Findings:
    """Looks for each issue among the readable `entries` of a target."""

    target: Target
    entries: Sequence[Entry]
    copies: NearCopies
    features: np.ndarray | None

    def __post_init__(self) -> None:
        self.notes = single_scenes(self.entries, self.copies)

    def most_certain_first(self) -> list[Finding]:
        doubts = list(self._doubtful_labels())
        found = [*self._skipped(), *self._copies(), *doubts, *self._outliers()]
        return sorted(found, key=lambda each: (-each.score, each.group or 0, each.issue, each.path))

    @cached_property
    def _labelled(self) -> list[int]:
        """The rows with labels, but not those of a held-out split whose labels are all one placeholder."""
        by_split: dict[str | None, list[Entry]] = {}
        for entry in self.entries:
            by_split.setdefault(entry.split, []).extend([entry] * (entry.label is not None))
        blank = {split for split in ("val", "test") if len(own := by_split.get(split, [])) > 1 and not can_measure(own)}
        return [row for row, entry in enumerate(self.entries) if entry.label is not None and entry.split not in blank]

    @cached_property
    def _sets(self) -> dict[int, list[int]]:
        """The rows of each set of copies, by the set's number. The sets are numbered in the order of their paths."""
        members: dict[int, list[int]] = {}
        for row in sorted(np.flatnonzero(self.copies.agreement).tolist(), key=lambda row: self.entries[row].path):
            members.setdefault(self.copies.sets[row], []).append(row)
        return dict(enumerate(members.values(), 1))

    @cached_property
    def _set_of(self) -> dict[int, int]:
        return {row: number for number, rows in self._sets.items() for row in rows}

    def _finding(
        self, row: int, issue: Issue, score: float, suggested: Any = None, detail: str | None = None
    ) -> Finding:
        entry = self.entries[row]
        return Finding(
            path=readable_name(entry.path),
            issue=issue,
            label=None if entry.label is None else self._text(self.target.task.plain(entry.label)),
            suggested=None if suggested is None else self._text(suggested),
            score=round(float(score), 4),
            group=self._set_of.get(row),
            split=entry.split,
            detail=detail and readable_name(detail),
        )

    def _text(self, label: Any) -> str | None:
        if self.target.task.reads_maps:
            return None
        parts = label if isinstance(label, list) else [label]
        return ";".join(readable_name(each) if isinstance(each, str) else f"{each:.6g}" for each in parts)

    def _skipped(self) -> Iterator[Finding]:
        for item in self.target.unreadable():
            yield Finding(path=readable_name(item.path), issue="unreadable", score=1, detail=item.reason)
        for path, reason in self.target.listing.skipped:
            yield Finding(path=readable_name(path), issue="unusable-label", score=1, detail=readable_name(reason))

    def _copies(self) -> Iterator[Finding]:
        entries, task, labelled = self.entries, self.target.task, set(self._labelled)
        least = LEAST_CONFLICTING_CLASSES if task.has_classes else LEAST_CONFLICTING
        for rows in self._sets.values():
            score = self.copies.agreement[rows[0]]
            first = min(rows, key=lambda row: SPLIT_ORDER.get(entries[row].split or "", 1))
            labels = Counter(entries[row].label for row in rows if row in labelled and not task.reads_maps)
            (commonest, most), *others = labels.most_common() or [(None, 0)]
            suggested = task.plain(commonest) if others and most > others[0][1] else None
            for row in rows:
                yield self._finding(row, "near-copy", score)
                if entries[row].split != entries[first].split:
                    yield self._finding(row, "copy-across-splits", score, detail=entries[first].path)
                if others and row in labelled and score >= least:
                    yield self._finding(row, "conflicting-label", score, suggested)

    def _doubtful_labels(self) -> Iterator[Finding]:
        if self.features is None:
            return
        task, rows = self.target.task, self._labelled
        labels = [self.entries[row].label for row in rows]
        names = names_in_order(task, labels)
        try:
            if len(set(labels)) < 2:
                raise NotApplicable("the labels do not differ")
            doubts = doubtful_labels(self.features[rows], Labels.of(task.sample_labels(labels), self.copies.sets[rows]))
        except NotApplicable as reason:
            self.notes.append(f"The labels were not checked: {reason}.")
            return
        for doubt in doubts:
            if task.has_classes:
                suggested: Any = names[int(doubt.suggested)]
            elif names:
                suggested = sorted(name for name, flag in zip(names, doubt.suggested, strict=True) if flag == 1)
            else:
                suggested = [float(f"{value:.3g}") for value in doubt.suggested]
            yield self._finding(rows[doubt.row], "doubtful-label", doubt.score, suggested)

    def _outliers(self) -> Iterator[Finding]:
        if self.features is not None:
            scores = outlier_scores(self.features, self.copies.sets)
            yield from (self._finding(int(row), "outlier", scores[row]) for row in np.flatnonzero(scores))
