"""Reading a YOLO set's `data.yaml`: its classes' names, and the folders of its splits."""

import posixpath
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PureWindowsPath
from typing import NamedTuple

from kiteray.data.dense.class_names import find_class_names, small_texts
from kiteray.data.folders import Tree

SPLITS = ("train", "val", "test")


class YoloSettings(NamedTuple):
    """What a YOLO set says of itself, in the file at `path`."""

    path: str | None
    names: dict[int, str]
    has_keypoints: bool = False
    folders: Mapping[str, list[str]] = {}
    """By split, as they were named on the author's machine."""

    def split_of(self, folder: str) -> str | None:
        """Find the one split whose path ends most like this folder's."""
        agreement = {
            split: max((_common_ending(folder, each) for each in paths), default=0)
            for split, paths in self.folders.items()
        }
        best = [split for split, parts in agreement.items() if parts and parts == max(agreement.values())]
        return best[0] if len(best) == 1 else None


def yolo_settings(tree: Tree) -> YoloSettings:
    """Read the outermost `data.yaml`, or else a list of the classes."""
    import yaml

    damaged = None
    for path, text in small_texts(tree, [path for path in tree.others if path.lower().endswith((".yaml", ".yml"))]):
        with suppress(yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError, RecursionError):
            content = yaml.load(text, yaml.BaseLoader)  # every value stays text, so that `no` is a name
            pairs = enumerate(names) if isinstance(names := content["names"], list) else names.items()
            given = {split: content.get(split, []) for split in SPLITS}
            folders = {split: list(map(str, own if isinstance(own, list) else [own])) for split, own in given.items()}
            by_number = {int(number): name.strip() for number, name in pairs}
            return YoloSettings(path, by_number, "kpt_shape" in content, folders)
        damaged = damaged or (path if "names:" in text else None)
    return next((YoloSettings(each.path, each.by_number) for each in find_class_names(tree)), YoloSettings(damaged, {}))


def _common_ending(first: str, second: str) -> int:
    """Count the last folders that two paths share, with either kind of slash."""
    return len(posixpath.commonprefix([PureWindowsPath(path).parts[::-1] for path in (first, second)]))
