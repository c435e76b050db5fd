"""Making the listing of pictures that have masks or boxes, with their splits."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field

from kiteray.data.labels.dense.splits import find_splits
from kiteray.data.labels.survey import Survey
from kiteray.data.listing import Entry, Listing, readable_name
from kiteray.errors import InputError, abbreviate
from kiteray.tasks.base import Task
from kiteray.tasks.dense_labels import DenseLabel

MOST_CLASSES = 255  # a predicted mask is a PNG with a palette


@dataclass
class Remarks:
    """What reading the labels has found that the user should know."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """Each file or object that cannot be used: a path, and the reason."""
    refused: set[str] = field(default_factory=set)
    """The pictures whose labels are among those."""

    def skip(self, path: str, reason: str, picture: str | None = None) -> None:
        self.skipped.append((readable_name(path), readable_name(reason)))
        self.refused |= {picture} if picture else set()

    def require_some(self, found: object, problem: str) -> None:
        if not found:
            causes = abbreviate((f"{path} ({reason})" for path, reason in self.skipped), 3)
            raise InputError(f"{problem}." + (f" Skipped {causes}." if causes else ""))


def list_labelled(
    survey: Survey,
    task: Task,
    labels: Mapping[str, DenseLabel],
    files: Mapping[str, str],
    remarks: Remarks,
    source: str,
) -> Listing:
    """List the pictures of every folder in which some have `labels`. `files` has the file that each label is from."""
    folders = set(map(posixpath.dirname, labels))
    pictures = [path for path in survey.tree.images if posixpath.dirname(path) in folders]
    if others := [path for path in survey.tree.images if posixpath.dirname(path) not in folders]:
        remarks.left_out.append(f"{len(others):,} images in folders without labels, such as {others[0]}")
    splits, notes, warnings = find_splits(survey, task, files)
    entries = [
        Entry(readable_name(path), labels.get(path), path, splits.get(path, survey.index.split_of(path)))
        for path in pictures
        if path not in remarks.refused
    ]
    warnings = [*survey.tree.warnings, *remarks.warnings, *warnings]
    listing = Listing(entries, survey.tree.read, task, remarks.notes + notes, warnings, labels_from=source)
    listing.left_out, listing.skipped = remarks.left_out, remarks.skipped
    return listing
