"""Inferring classes and splits from the folders that the images lie in."""

import posixpath
from collections import Counter
from collections.abc import Collection, Mapping

from kiteray.data.listing import SPLIT_NAMES, Entry, Listing, readable_name, split_name
from kiteray.data.sources.folder_names import (
    is_storage,
    is_train_and_val,
    is_unlabelled,
    only_split_in,
    split_in_name,
    split_of_folders,
    storage_among,
)
from kiteray.data.sources.folders import Tree, has_no_suffix
from kiteray.errors import abbreviate

Folder = tuple[str, ...]


def list_by_layout(tree: Tree, trust_names: bool = False) -> Listing:
    """List a tree's images by their folders. Those that no folder gives a class have no label.

    With `trust_names`, folders are classes even if their names say that they only store things.
    """
    contents: dict[Folder, list[str]] = {}
    for name, paths in tree.images_by_folder.items():
        contents.setdefault(_parts(name), []).extend(paths)  # two spellings of an accent are one folder
    with_images = {
        folder: len(paths) for folder, paths in contents.items() if trust_names or not any(map(is_unlabelled, folder))
    }
    roots = _class_roots(with_images, (), trust_names)
    if trust_names and len(_classes(with_images, usual := _class_roots(with_images, (), False), False)) > 1:
        roots = usual
    classes = _classes(with_images, roots, trust_names)
    other_folders = {_parts(path.rpartition("/")[0]) for path in tree.others} | set(map(_parts, tree.empty_folders))
    not_classes = {name for root in roots for name in _children(contents, root)} - classes

    def place(folder: Folder) -> tuple[str | None, str | None]:
        """The split and the class of a folder's files."""
        for length in range(len(folder) + 1):
            if folder[:length] in roots:
                name = folder[length] if len(folder) > length else None
                return roots[folder[:length]], None if name in not_classes else name
        return None, None

    listing = Listing([], tree.read, warnings=list(tree.warnings), labels_from="the folders' names")
    other_kinds, bare = Counter[str](), []
    places = {folder: place(folder) for folder in (*contents, *other_folders)}
    for path in tree.others:
        if places[folder := _parts(path.rpartition("/")[0])][1]:
            if has_no_suffix(path):
                contents.setdefault(folder, []).append(path)
                bare.append(path)
            else:
                other_kinds[posixpath.splitext(path)[1].lower()] += 1
    if bare:
        order = {path: position for position, path in enumerate(tree.paths)}
        contents = {folder: sorted(paths, key=order.__getitem__) for folder, paths in contents.items()}
        contents = dict(sorted(contents.items(), key=lambda item: order[item[1][0]]))
    for folder, paths in contents.items():
        split, label = places[folder]
        listing.entries += [Entry(readable_name(path), label, path, split) for path in paths]

    if classes:
        listing.warnings += _nesting_warnings(with_images, next(iter(roots)), classes)
    if any(len(root) > (1 if split else 0) for root, split in roots.items()):
        holding = ["/".join(root) for root in roots if not classes.isdisjoint(_children(with_images, root))]
        listing.labels_from = f"the names of the folders in {abbreviate(holding, 3)}"
    if other_kinds:
        listing.notes.append(f"Ignored {other_kinds.total():,} files that are not images: {abbreviate(other_kinds)}.")
    if not trust_names and (odd := sorted(storage_among(classes))):
        listing.notes.append(f"Taken as classes, since they lie beside others: {abbreviate(odd)}.")
    empty = {label for _, label in places.values() if label} - {places[folder][1] for folder in contents}
    if empty := {name for name in empty if not is_storage(name)}:
        listing.warnings.append(f"Dropped classes with no images: {abbreviate(sorted(empty))}.")
    return listing


def list_by_last_folder(tree: Tree) -> Listing:
    """List a tree's images by the innermost of their folders that does more than store them."""
    listing = Listing([], tree.read, warnings=list(tree.warnings), labels_from="the name of each image's last folder")
    for name, paths in tree.images_by_folder.items():
        folders = _parts(name)
        label = next((folder for folder in reversed(folders) if not is_storage(folder)), None)
        split = split_of_folders([folder for folder in folders if is_storage(folder)])
        label = None if any(map(is_unlabelled, folders)) else label
        listing.entries += [Entry(readable_name(path), label, path, split) for path in paths]
    return listing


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


def _class_roots(folders: Mapping[Folder, int], root: Folder, trust_names: bool) -> dict[Folder, str | None]:
    """The folders that may hold classes, past any that only wrap or store them, each with its split.

    `folders` gives the number of images in each.
    """
    children = _children(folders, root)
    nested = {name for name, inside in children.items() if inside - {""}}
    parts: dict[Folder, str | None]
    if splits := _splits_among(children, nested):
        parts = {(*root, name): split for name, split in sorted(splits.items())}
    elif nested and (len(children) == 1 or not (trust_names or _classes_among(children))):
        parts = {(*root, name): None for name in sorted(nested)}
    elif not trust_names and (stores := _stores_among_strays(folders, root, children)):
        parts = {(*root, name): only_split_in(name) for name in sorted(stores)}
    else:
        return {root: None}
    below: dict[Folder, dict[Folder, int]] = {}
    for folder, count in folders.items():
        below.setdefault(folder[: len(root) + 1], {})[folder] = count
    roots: dict[Folder, str | None] = {}
    for part, split in parts.items():
        if split:
            roots |= dict.fromkeys(_unwrapped(below[part], part, split), split)
        else:
            roots |= _class_roots(below[part], part, trust_names)
    return roots


def _stores_among_strays(folders: Mapping[Folder, int], root: Folder, children: dict[str, set[str]]) -> set[str]:
    """The folders such as `data` that hold only folders and most of the images, beside strays such as `figures`."""
    only_folders = {name for name, inside in children.items() if "" not in inside}
    stores = only_folders & storage_among(children) if only_folders else set()
    # Siblings that are all divided up are of one kind, as `mask` and `no_mask` are with a folder for each video.
    if not stores or all(name in only_folders and len(inside) > 1 for name, inside in children.items()):
        return set()
    stored = {
        folder: count for folder, count in folders.items() if len(folder) > len(root) and folder[len(root)] in stores
    }
    if not sum(folders.values()) / 2 < sum(stored.values()) < sum(folders.values()):
        return set()
    return stores if len(_classes(stored, _class_roots(stored, root, False), False)) > 1 else set()


def _classes(folders: Collection[Folder], roots: Collection[Folder], trust_names: bool) -> set[str]:
    siblings = [_children(folders, root).keys() for root in roots]
    return {name for names in siblings for name in (names if trust_names else _classes_among(names))}


def _classes_among(names: Collection[str]) -> set[str]:
    """The sibling folders that are classes. Beside real ones, `train` or `masks` may be one too, but not `test`."""
    storage = storage_among(names)
    real, splits = set(names) - storage, set(map(only_split_in, storage)) - {None}
    if len(splits) > 1:
        # What lies beside a training split and its test split is an extra, such as figures or queries.
        return real if len(real) > 1 and "train" not in splits else set()
    if not real or (len(real) == 1 and len(storage) > 2):
        return set()
    return real | {name for name in storage if only_split_in(name) != "test"}


def _splits_among(children: dict[str, set[str]], nested: set[str]) -> dict[str, str]:
    """The folders that are splits. A lone split name is a class, unless its siblings hold the same folders."""
    named = {name: split for name in children if (split := split_in_name(name))}
    if "train" not in named.values():  # beside a training split, these would bring the validation images into it
        named |= dict.fromkeys(filter(is_train_and_val, children), "train")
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


def _unwrapped(folders: Collection[Folder], root: Folder, split: str) -> list[Folder]:
    """The folders of one split that are reached by passing over a single wrapping folder, or over its parts."""
    children = _children(folders, root)
    only_folders = bool(children) and all("" not in inside for inside in children.values())
    repeats_split = len(children) == 1 and all(name == root[-1] or only_split_in(name) == split for name in children)
    if repeats_split or (only_folders and (len(children) == 1 or not _classes_among(children))):
        return [inner for name in sorted(children) for inner in _unwrapped(folders, (*root, name), split)]
    return [root]


def _nesting_warnings(folders: Collection[Folder], root: Folder, classes: Collection[str]) -> list[str]:
    """A warning about the first class that holds nothing but folders, since it may not be a class."""
    for name, inside in sorted(_children(folders, root).items()):
        if name in classes and len(inside) > 1 and "" not in inside:
            return [
                f"{name} was taken as a class, though it holds only folders: {abbreviate(sorted(inside), 3)}. If those "
                f"are the classes, pass --labels-from last-folder, or give {'/'.join((*root, name))} as the target."
            ]
    return []
