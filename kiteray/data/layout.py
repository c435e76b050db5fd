"""Inferring classes and splits from the folders that the images lie in."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection

from kiteray.data.decode import has_image_suffix
from kiteray.data.folders import Tree
from kiteray.data.listing import SPLIT_NAMES, Entry, Listing, readable_name, split_name
from kiteray.errors import InputError, abbreviate
from kiteray.tables import TEXT_SUFFIXES

Folder = tuple[str, ...]


def list_by_layout(tree: Tree, source: str) -> Listing:
    by_folder: dict[str, list[str]] = {}
    for path in tree.paths:
        by_folder.setdefault(path.rpartition("/")[0], []).append(path)
    contents: dict[Folder, list[str]] = {}
    for name, paths in by_folder.items():
        contents.setdefault(_parts(name), []).extend(paths)  # two spellings of an accent are one folder
    with_images = [folder for folder, paths in contents.items() if any(map(has_image_suffix, paths))] or [
        folder for folder, paths in contents.items() if folder and any(map(_has_no_suffix, paths))
    ]
    if not with_images:
        raise InputError(f"{source} holds no images")
    roots = _class_roots(with_images)
    if not roots:
        tables = [path for path in by_folder.get("", []) if path.lower().endswith(TEXT_SUFFIXES)]
        advice = f"give its manifest, such as {tables[0]}, as the target" if tables else "sort them, or give a manifest"
        raise InputError(f"{source} has images but no folders of classes; {advice}")

    def place(folder: Folder) -> tuple[str | None, str | None]:
        """The split and the class of a folder's files."""
        for root, split in roots.items():
            if folder[: len(root)] == root:
                return split, folder[len(root)] if len(folder) > len(root) else None
        return None, None

    listing = Listing([], tree.read, warnings=tree.warnings + _nesting_warnings(with_images, next(iter(roots))))
    other_kinds = Counter[str]()
    for folder, paths in contents.items():
        split, label = place(folder)
        for path in paths:
            if has_image_suffix(path) or (label and _has_no_suffix(path)):
                listing.entries.append(Entry(readable_name(path), label, path, split))
            elif label:
                other_kinds[posixpath.splitext(path)[1].lower()] += 1

    if any(len(root) > (1 if split else 0) for root, split in roots.items()):
        listing.notes.append(f"The classes are the folders in {abbreviate(map('/'.join, roots))}.")
    if other_kinds:
        listing.notes.append(f"Ignored {other_kinds.total():,} files that are not images: {abbreviate(other_kinds)}.")
    named = {place(folder)[1] or "" for folder in (*contents, *map(_parts, tree.empty_folders))}
    if empty := named - {entry.label for entry in listing.entries} - {""}:
        listing.warnings.append(f"Dropped classes with no images: {abbreviate(sorted(empty))}.")
    return listing


def split_in_name(name: str) -> str | None:
    """The split that a name such as `training_set` or `train-00000` mentions last."""
    words = re.findall("[a-z]+", name.casefold())
    return next((SPLIT_NAMES[word] for word in reversed(words) if word in SPLIT_NAMES), None)


def _has_no_suffix(path: str) -> bool:
    return "." not in posixpath.basename(path)


def _parts(folder: str) -> Folder:
    return tuple(readable_name(folder).split("/")) if folder else ()


def _children(folders: Collection[Folder], root: Folder) -> dict[str, set[str]]:
    """Each folder in `root` that leads to images, with its own such folders; "" stands for images directly in it."""
    children: dict[str, set[str]] = {}
    for folder in folders:
        if len(folder) > len(root) and folder[: len(root)] == root:
            child, *deeper = folder[len(root) :]
            children.setdefault(child, set()).add(deeper[0] if deeper else "")
    return children


def _class_roots(folders: Collection[Folder], root: Folder = ()) -> dict[Folder, str | None]:
    """The folders that hold classes, past any that only wrap them, each with its split."""
    children = _children(folders, root)
    nested = {name for name, inside in children.items() if inside - {""}}
    if splits := _splits_among(children, nested):
        return {_unwrapped(folders, (*root, name)): split for name, split in sorted(splits.items())}
    if len(children) == 1 and nested:
        return _class_roots(folders, (*root, *nested))
    return {} if all(name.casefold() in SPLIT_NAMES for name in children) else {root: None}


def _splits_among(children: dict[str, set[str]], nested: set[str]) -> dict[str, str]:
    """The folders that are splits. A lone split name is a class, unless its siblings hold the same folders."""
    named = {name: split for name in children if (split := split_in_name(name))}
    first = next((name for name in sorted(named) if name in nested), None)
    if first is None:
        return {}
    alike = {name: split_name(name) for name in nested if len(children[name] & children[first] - {""}) > 1}
    all_plain = all(name.casefold() in SPLIT_NAMES for name in children)
    splits = alike | named
    is_loose = any(name.casefold() not in SPLIT_NAMES for name in named)
    if is_loose and len(alike) < 2 and children.keys() - nested - splits.keys():  # train_station, test_tube, beach
        return {}
    return splits if all_plain or len(set(splits.values())) > 1 else {}


def _unwrapped(folders: Collection[Folder], root: Folder) -> Folder:
    """The folder below `root` that is reached by passing over single wrapping folders."""
    children = _children(folders, root)
    is_wrapper = len(children) == 1 and all("" not in inside for inside in children.values())
    return _unwrapped(folders, (*root, *children)) if is_wrapper else root


def _nesting_warnings(folders: Collection[Folder], root: Folder) -> list[str]:
    """A warning about the first class that holds nothing but folders, since it may not be a class."""
    for name, inside in sorted(_children(folders, root).items()):
        if len(inside) > 1 and "" not in inside:
            return [
                f"{name} was taken as a class, though it holds only folders: {abbreviate(sorted(inside), 3)}. "
                f"If those are the classes, give {'/'.join((*root, name))} as the target."
            ]
    return []
