"""Classes and splits from where the images lie in a folder or an archive."""

import posixpath
from collections import Counter
from collections.abc import Collection

from kiteray.errors import InputError, some
from kiteray.targets.decode import has_image_suffix
from kiteray.targets.folders import Tree
from kiteray.targets.listing import SPLIT_NAMES, Entry, Listing, readable_name, split_name

Folder = tuple[str, ...]


def list_by_layout(tree: Tree, source: str) -> Listing:
    by_folder: dict[str, list[str]] = {}
    for path in tree.paths:
        by_folder.setdefault(path.rpartition("/")[0], []).append(path)
    contents = {_parts(folder): paths for folder, paths in by_folder.items()}
    with_images = [folder for folder, paths in contents.items() if any(map(has_image_suffix, paths))]
    if not with_images:
        raise InputError(f"{source} holds no images")

    root, splits = _find_root(with_images, source)
    depth = len(root) + bool(splits)

    def place(folder: Folder) -> tuple[str | None, str | None]:
        """The split and the class of a folder's files."""
        if folder[: len(root)] != root or len(folder) < depth or (splits and folder[depth - 1] not in splits):
            return None, None
        return split_name(folder[depth - 1]) if splits else None, folder[depth] if folder[depth:] else None

    listing = Listing([], tree.read, warnings=tree.warnings)
    other_kinds = Counter[str]()
    for folder, paths in contents.items():
        split, label = place(folder)
        for path in paths:
            if has_image_suffix(path) or (label and "." not in posixpath.basename(path)):
                listing.entries.append(Entry(readable_name(path), label, path, split))
            elif label:
                other_kinds[posixpath.splitext(path)[1].lower()] += 1

    if root:
        listing.notes.append(f"The {'splits' if splits else 'classes'} are the folders in {'/'.join(root)}.")
    if other_kinds:
        listing.notes.append(f"Ignored {other_kinds.total():,} files that are not images: {some(other_kinds)}.")
    named = {place(folder)[1] or "" for folder in (*contents, *map(_parts, tree.empty_folders))}
    if empty := named - {entry.label for entry in listing.entries} - {""}:
        listing.warnings.append(f"Dropped classes with no images: {some(sorted(empty))}.")
    return listing


def _parts(folder: str) -> Folder:
    return tuple(readable_name(folder).split("/")) if folder else ()


def _find_root(folders: Collection[Folder], source: str) -> tuple[Folder, set[str]]:
    """The folder that holds the classes or the splits, past any that only wrap it, and those splits."""
    root: Folder = ()
    while True:
        below = [folder[len(root) :] for folder in folders if len(folder) > len(root)]
        names = {folder[0] for folder in below}
        if not names:
            raise InputError(f"{source} has images but no folders of classes; sort them, or give a manifest")
        splits = {name for name in names if name.casefold() in SPLIT_NAMES}
        nested = {folder[0] for folder in below if len(folder) > 1}
        # One split's name beside other folders is a class, unless it alone holds folders.
        if splits & nested and (splits == names or len(splits) > 1 or (nested == splits and len(names) == 2)):
            return root, splits
        if splits == names:
            raise InputError(f"{source} has splits ({some(sorted(names))}) but no folders of classes in them")
        if len(names) > 1 or not nested:
            return root, set()
        root += tuple(names)
