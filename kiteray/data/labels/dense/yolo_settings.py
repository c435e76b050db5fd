"""Reading a YOLO set's `data.yaml` or Darknet's `.data` file: its classes' names, and where its splits are."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from kiteray.data.labels.dense.class_names import find_class_names, small_texts
from kiteray.data.labels.dense_formats import require_utf8
from kiteray.data.listing import SPLIT_NAMES
from kiteray.data.sources.folders import Tree

DARKNET_SETTING = re.compile(r"^\s*(\w+)\s*=\s*(\S.*?)\s*$", re.M)


class YoloSettings(NamedTuple):
    """What a YOLO set says of itself. `path` is the file that names the classes."""

    path: str | None
    names: dict[int, str]
    has_keypoints: bool = False
    splits: Mapping[str, list[str]] = {}
    """The folders or the lists of each split, as they were named on the author's machine."""
    splits_path: str = ""
    """The file that gives those."""

    def split_of(self, folder: str) -> str | None:
        """Find the one split whose path ends most like this folder's."""
        agreement = {
            split: max((common_ending(folder, each) for each in paths), default=0)
            for split, paths in self.splits.items()
        }
        best = [split for split, parts in agreement.items() if parts and parts == max(agreement.values())]
        return best[0] if len(best) == 1 else None


def yolo_settings(tree: Tree) -> YoloSettings:
    """Read the outermost `data.yaml` or `.data` file. Where it gives no names, a list of the classes does."""
    path, content, damaged = _find_settings(tree)
    splits = {
        SPLIT_NAMES[key]: list(map(str, own if isinstance(own, list) else [own]))
        for key, own in content.items()
        if key in SPLIT_NAMES and key != "eval" and own  # Darknet's `eval` names a metric
    }
    settings = YoloSettings(path, _given_names(content), "kpt_shape" in content, splits, path)
    if settings.names:
        return settings
    named = find_file(str(content.get("names", "")), path, tree.others)
    for each in find_class_names(tree, [named] if named else None):
        return settings._replace(path=each.path, names=each.by_number)
    return settings._replace(path=damaged)


def find_file(written: str, named_in: str, paths: Sequence[str]) -> str | None:
    """Find the file that a settings file means, though its path may be from another machine."""
    folder, name = posixpath.dirname(named_in), PureWindowsPath(written).name
    namesakes = [path for path in paths if posixpath.basename(path) == name]
    if (exact := posixpath.normpath(posixpath.join(folder, written))) in namesakes:
        return exact
    return max(namesakes, key=lambda path: (common_ending(path, written), path.startswith(folder)), default=None)


def common_ending(first: str, second: str) -> int:
    """Count the last parts that two paths share, with either kind of slash."""
    return len(posixpath.commonprefix([PureWindowsPath(path).parts[::-1] for path in (first, second)]))


def _find_settings(tree: Tree) -> tuple[str, dict[str, Any], str | None]:
    """Give the path and the content of the settings file, and the path of one whose names cannot be read."""
    import yaml

    found, damaged = [], None
    paths = [path for path in tree.others if path.lower().endswith((".yaml", ".yml", ".data"))]
    for path, text in small_texts(tree, paths):
        content: Any = None
        if path.lower().endswith(".data"):
            content = dict(DARKNET_SETTING.findall(text))
        else:
            with suppress(yaml.YAMLError, ValueError, RecursionError):
                content = yaml.load(text, yaml.BaseLoader)  # every value stays text, so that `no` is a name
        if isinstance(content, dict) and ("names" in content or isinstance(content.get("train"), str | list)):
            found.append((path, content))
        if "names:" in text.replace("\0", "") and not _given_names(content):
            require_utf8(path, [text])
            damaged = damaged or path
    path, content = min(found, key=lambda each: not _given_names(each[1]), default=("", {}))
    return path, content, damaged


def _given_names(content: Any) -> dict[int, str]:
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        pairs = enumerate(names) if isinstance(names := content["names"], list) else names.items()
        return {int(number): name.strip() for number, name in pairs}
    return {}
