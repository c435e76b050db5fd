"""Making the listing of pictures that have masks or boxes, with their splits."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from kiteray.data.decode import has_image_suffix
from kiteray.data.dense.yolo_settings import yolo_settings
from kiteray.data.dense_formats import annotation_text
from kiteray.data.folder_names import is_train_and_val, only_split_in
from kiteray.data.folders import stem_of
from kiteray.data.listing import Entry, Listing, readable_name
from kiteray.data.survey import Survey
from kiteray.errors import InputError, abbreviate
from kiteray.tasks.base import Task
from kiteray.tasks.dense_labels import DenseLabel

MOST_CLASSES = 255  # a predicted mask is a PNG with a palette
SPLIT_LIST = re.compile(r"(^|/)(autosplit_)?(train|val|valid|validation|trainval|test)(\d*|_list)\.txt$", re.I)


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
    splits = _splits(survey, task, files)
    entries = [
        Entry(readable_name(path), labels.get(path), path, splits.get(path, survey.index.split_of(path)))
        for path in pictures
        if path not in remarks.refused
    ]
    warnings = [*survey.tree.warnings, *remarks.warnings]
    listing = Listing(entries, survey.tree.read, task, remarks.notes, warnings, labels_from=source)
    listing.left_out, listing.skipped = remarks.left_out, remarks.skipped
    return listing


def _splits(survey: Survey, task: Task, files: Mapping[str, str]) -> dict[str, str | None]:
    """Each picture's split: by its folders, or else by `data.yaml`, the name of a file that labels many, or lists."""
    splits = {picture: survey.index.split_of(picture) for picture in files}
    if len(set(splits.values())) < 2:
        declared = yolo_settings(survey.tree)
        folders = {folder: declared.split_of(folder) for folder in set(map(posixpath.dirname, files))}
        by_yaml = {picture: folders[posixpath.dirname(picture)] for picture in files}
        named = {file: only_split_in(posixpath.basename(file)) for file in set(files.values())}
        by_file = {picture: named[file] for picture, file in files.items() if len(named) < len(files) / 2}
        listed = _listed_splits(survey, task)
        by_list = {picture: listed.get(stem_of(picture)) for picture in files}
        splits = next((each for each in (by_yaml, by_file, by_list) if len(set(each.values()) - {None}) > 1), splits)
    if any(splits.values()) and "train" not in splits.values():
        return {picture: split or "train" for picture, split in splits.items()}
    return splits


def _listed_splits(survey: Survey, task: Task) -> dict[str, str | None]:
    """By stem, the splits of lists such as `ImageSets/Main/val.txt`. VOC has a folder of them for each task."""
    lists = list(filter(SPLIT_LIST.search, survey.tree.others))
    own = [path for path in lists if posixpath.dirname(path).lower().endswith((task.name, "main"))]
    lists = [path for path in own if task.name in path.lower()] or own or lists
    found: dict[str, str | None] = {}
    # A later list overrides an earlier one, so that `val` takes its part out of `trainval`.
    for path, data in sorted(
        survey.tree.contents(lists).items(), key=lambda item: not is_train_and_val(stem_of(item[0]))
    ):
        for line in filter(str.split, annotation_text(data).replace("\\", "/").splitlines()):
            name = next((each for each in (line.split()[0], line.strip()) if has_image_suffix(each)), None)
            found[stem_of(name) if name else line.split()[0]] = only_split_in(stem_of(path))
    return found
