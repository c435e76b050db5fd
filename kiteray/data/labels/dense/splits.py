"""Finding the split of each picture that has a mask or boxes: by folders, by `data.yaml`, or by lists of pictures."""

import posixpath
import re
from collections.abc import Mapping
from typing import NamedTuple

from kiteray.data.images.decode import has_image_suffix
from kiteray.data.labels.dense.yolo_settings import YoloSettings, common_ending, find_file, yolo_settings
from kiteray.data.labels.dense_formats import annotation_text, require_utf8
from kiteray.data.labels.survey import Survey
from kiteray.data.sources.folder_names import is_train_and_val, only_split_in
from kiteray.data.sources.folders import stem_of
from kiteray.data.sources.pairing import closeness
from kiteray.errors import abbreviate
from kiteray.tasks.base import Task

SPLIT_LIST = re.compile(r"(^|/)(autosplit_)?(train|val|valid|validation|trainval|test)(\d*|_list)\.txt$", re.I)
ORDER = ("train", "val", "test")

Splits = Mapping[str, str | None]


class Found(NamedTuple):
    """Each picture's split, and what the user should know of how that was found."""

    splits: Splits
    notes: list[str]
    warnings: list[str]


def find_splits(survey: Survey, task: Task, files: Mapping[str, str]) -> Found:
    """Take the first way that parts the pictures. `files` has the file that labels each picture."""
    settings, warnings = yolo_settings(survey.tree), list[str]()
    declared = _declared_lists(survey, settings, warnings)
    lists = declared or _lists_by_name(survey, task)
    listed = _read_lists(survey, lists, warnings)
    by_folder = {picture: survey.index.split_of(picture) for picture in files}
    folders = {folder: settings.split_of(folder) for folder in set(map(posixpath.dirname, files))}
    by_yaml = {picture: folders[posixpath.dirname(picture)] for picture in files}
    named = {file: only_split_in(posixpath.basename(file)) for file in set(files.values())}
    by_file = {picture: named[file] for picture, file in files.items() if len(named) < len(files) / 2}
    by_list = _with_training_split({picture: listed.get(picture) or by_yaml[picture] for picture in files})
    ways = [by_list] if declared else []
    if len(set(by_folder.values())) < 2:
        ways += by_yaml, by_file, by_list
    splits = next((each for each in ways if len(set(each.values()) - {None}) > 1), by_folder)
    notes = [f"The splits come from {abbreviate(lists)}."] if splits is by_list and listed else []
    return Found(_with_training_split(splits), notes, warnings)


def _with_training_split(splits: Splits) -> Splits:
    if any(splits.values()) and "train" not in splits.values():
        return {picture: split or "train" for picture, split in splits.items()}
    return splits


def _declared_lists(survey: Survey, settings: YoloSettings, warnings: list[str]) -> dict[str, str]:
    """The lists that `data.yaml` or a `.data` file names, each with the first split that it serves for."""
    lists: dict[str, str] = {}
    for split in ORDER:
        for written in settings.splits.get(split, ()):
            if written.lower().endswith((".txt", ".list", ".lst")):
                if path := find_file(written, settings.splits_path, survey.tree.others):
                    lists.setdefault(path, split)
                else:
                    warnings.append(f"{settings.splits_path} names {written} as the {split} split, but it is missing.")
    return lists


def _lists_by_name(survey: Survey, task: Task) -> dict[str, str]:
    """Lists such as `ImageSets/Main/val.txt`, each with its split. VOC has a folder of them for each task."""
    lists = list(filter(SPLIT_LIST.search, survey.tree.others))
    own = [path for path in lists if posixpath.dirname(path).lower().endswith((task.name, "main"))]
    lists = [path for path in own if task.name in path.lower()] or own or lists
    if not lists:  # names such as `ships_val.txt` count where no two give the same split, as folds do
        lists = [path for path in survey.documents if path.lower().endswith(".txt") and only_split_in(stem_of(path))]
        lists = lists if len({only_split_in(stem_of(path)) for path in lists}) == len(lists) else []
    return {path: split for path in lists if (split := only_split_in(stem_of(path)))}


def _read_lists(survey: Survey, lists: Mapping[str, str], warnings: list[str]) -> dict[str, str]:
    """Give each listed picture its split."""
    claims: dict[str, list[tuple[tuple[bool, bool, int, int], str]]] = {}
    for path, data in survey.tree.contents(lists).items():
        lines = annotation_text(data).replace("\\", "/").splitlines()
        names = [_name_in(line) for line in lines if line.strip() and not line.startswith("#")]
        require_utf8(path, names)
        matches = survey.index.join(names, posixpath.dirname(path), [None] * len(names), lambda _: set())
        unclear = []
        for name, files in zip(names, matches, strict=True):
            if len(files := _nearest(files, path, lists[path], survey)) > 1:
                unclear.append(name)
            for file in files if len(files) == 1 else ():
                # Where lists overlap, the shorter takes its part out of the longer, as `val` does out of `trainval`.
                is_namesake = "/" in name and not common_ending(posixpath.dirname(name), posixpath.dirname(file))
                rank = is_namesake, is_train_and_val(stem_of(path)), len(names), ORDER.index(lists[path])
                claims.setdefault(file, []).append((rank, lists[path]))
        if unclear:
            warnings.append(
                f"{len(unclear):,} lines of {path}, such as {unclear[0]}, fit pictures in several folders, and were "
                "not used. Write the pictures' folders in that list."
            )
    twice = sum({"train", "val"} <= {split for rank, split in own if not any(rank[:2])} for own in claims.values())
    if list(lists.values()).count("val") > 1 and 2 * twice > len(claims):
        warnings.append(f"Not used: the splits in {abbreviate(sorted(lists))}, which are folds. Keep those of one.")
        return {}
    return {file: min(own)[1] for file, own in claims.items()}


def _name_in(line: str) -> str:
    """The picture in a line, which may go on with a mask or a flag, or have spaces in its path."""
    first = line.split()[0]
    return posixpath.normpath(line.strip() if has_image_suffix(line.strip()) and not has_image_suffix(first) else first)


def _nearest(files: list[str], list_path: str, split: str, survey: Survey) -> list[str]:
    """Of several namesakes, those in the list's split, and of those the nearest to the list."""
    if len(files) < 2:
        return files
    ranks = {file: (survey.index.split_of(file) == split, closeness(list_path, file)[1]) for file in files}
    best = max(ranks.values())
    return [file for file in files if ranks[file] == best]
