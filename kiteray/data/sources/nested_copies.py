"""Finding folders that repeat another one higher up, as when a data set was unpacked into itself."""

from collections.abc import Iterator
from functools import cache
from posixpath import basename

from kiteray.data.sources.folders import Tree, spread

COMPARED = 3


def find_nested_copies(tree: Tree) -> dict[str, list[str]]:
    """The images of each nested copy, by its top folder. Names suggest a copy, and a few files' bytes confirm it."""
    suspects: dict[str, dict[str, str]] = {}

    @cache
    def by_name(folder: str) -> dict[str, str]:
        return {basename(path): path for path in tree.images_by_folder[folder]}

    for folder, paths in tree.images_by_folder.items():
        for top, original in _shortened(folder):
            if original in tree.images_by_folder and all(basename(path) in by_name(original) for path in paths):
                suspects.setdefault(top, {}).update({path: by_name(original)[basename(path)] for path in paths})
                break
    pairs = {top: spread(list(copies.items()), COMPARED) for top, copies in suspects.items()}
    content = tree.contents(path for own in pairs.values() for pair in own for path in pair)
    return {
        top: list(suspects[top])
        for top, own in pairs.items()
        if all(copy in content and content[copy] == content.get(original) for copy, original in own)
    }


def _shortened(folder: str) -> Iterator[tuple[str, str]]:
    """Each way to drop a run of folders from a path: the path up to the run's end, and the path without it."""
    parts = folder.split("/") if folder else []
    for start in reversed(range(len(parts))):
        for end in range(start + 1, len(parts) + 1):
            yield "/".join(parts[:end]), "/".join(parts[:start] + parts[end:])
