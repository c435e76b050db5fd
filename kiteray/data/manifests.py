"""Tables that name image files: a manifest, or the metadata files of a Hugging Face image folder."""

import posixpath
from collections import Counter
from collections.abc import Sequence

from kiteray.data.columns import LABEL_NAMES, choose_image_column, list_table
from kiteray.data.decode import has_image_suffix
from kiteray.data.folders import Tree, file_reader, list_folder
from kiteray.data.listing import SPLIT_NAMES, Entry, Listing, Reader, Unreadable, readable_name
from kiteray.errors import InputError
from kiteray.settings import TargetSettings
from kiteray.store.location import Location
from kiteray.tables import Table, parse_table, read_table

METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


def list_manifest(location: Location, settings: TargetSettings) -> Listing:
    table = read_table(location)
    image = choose_image_column(table, settings)
    images = [file_entry(cell) for cell in table.columns[image]]
    if not any(has_image_suffix(entry.path) for entry in images):
        images = _resolve_stems(images, _image_root(location.parent, settings))
    return list_table(table, image, images, image_reader(location.parent, settings), settings)


def _resolve_stems(images: list[Entry], root: Location) -> list[Entry]:
    """Resolve ids that lack an extension: a file's path, or a base name that no other file has."""
    files = {path.rpartition(".")[0]: path for path in list_folder(root).paths if has_image_suffix(path)}
    names = Counter(map(posixpath.basename, files))
    files = {name: path for stem, path in files.items() if names[name := posixpath.basename(stem)] == 1} | files
    return [file_entry(files[entry.locator]) if entry.locator in files else entry for entry in images]


def metadata_files(tree: Tree) -> list[str]:
    return sorted(path for path in tree.paths if path.rpartition("/")[2] in METADATA_NAMES)


def list_metadata(tree: Tree, paths: Sequence[str], settings: TargetSettings) -> Listing:
    """List a tree by its metadata files. Each names images from its own folder, which may name their split."""
    tables, images = [], []
    for path, data in tree.read(paths):
        if isinstance(data, Unreadable):
            raise InputError(f"{path}: {data}")
        table = parse_table(path, data)
        image = choose_image_column(table, settings)
        for cell in table.columns[image]:
            images.append(_with_split(file_entry(cell, posixpath.dirname(path))))
        tables.append(table)
    names = dict.fromkeys(name for table in tables for name in table.columns)
    columns = {
        name: [cell for table in tables for cell in table.columns.get(name, [None] * table.rows)] for name in names
    }
    joined = tables[0] if len(tables) == 1 else Table(" + ".join(paths), columns)
    folders = [posixpath.basename(posixpath.dirname(entry.path)) for entry in images]
    is_sorted = len({folder for folder in folders if folder.casefold() not in SPLIT_NAMES}) > 1
    if by_folder := is_sorted and not (settings.label_column or joined.matching(LABEL_NAMES)):
        joined.columns = joined.columns | {"label": folders}
    listing = list_table(joined, image, images, tree.read, settings)
    if by_folder:
        listing.notes = [f"The labels are the folders' names; for a column of {joined.name}, give --label-column."]
    else:
        listing.notes.insert(0, f"The labels come from {joined.name}.")
    listed = {entry.locator for entry in images}
    unlisted = (file_entry(path) for path in tree.paths if has_image_suffix(path) and path not in listed)
    listing.entries += map(_with_split, unlisted)
    return listing


def file_entry(cell: object, folder: str = "") -> Entry:
    """An unlabelled entry for the path in a table's cell."""
    path = cell.get("path") if isinstance(cell, dict) else cell
    written = str(path or "").strip().replace("\\", "/")
    locator = posixpath.normpath(posixpath.join(folder, written)) if written and "://" not in written else written
    return Entry(readable_name(locator), None, locator)


def image_reader(default_root: Location, settings: TargetSettings) -> Reader:
    return file_reader(_image_root(default_root, settings))


def _image_root(default: Location, settings: TargetSettings) -> Location:
    return Location.of(settings.image_root) if settings.image_root else default


def _with_split(entry: Entry) -> Entry:
    """The entry with the split that one of its two outermost folders names, if any."""
    folders = posixpath.dirname(entry.path).casefold().split("/")[:2]
    return entry._replace(split=next((SPLIT_NAMES[name] for name in folders if name in SPLIT_NAMES), None))
