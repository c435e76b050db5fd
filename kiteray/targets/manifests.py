"""Tables that name image files: a manifest, or the metadata files of a Hugging Face image folder."""

import posixpath
from collections.abc import Sequence

from kiteray.errors import InputError
from kiteray.location import Location
from kiteray.settings import TargetSettings
from kiteray.tables import Table, parse_table, read_table
from kiteray.targets.columns import choose_image_column, list_table
from kiteray.targets.folders import Tree, file_reader
from kiteray.targets.listing import SPLIT_NAMES, Entry, Listing, Reader, Unreadable, readable_name

METADATA_NAMES = ("metadata.csv", "metadata.jsonl")


def list_manifest(location: Location, settings: TargetSettings) -> Listing:
    table = read_table(location)
    image = choose_image_column(table, settings)
    images = [file_entry(cell) for cell in table.columns[image]]
    return list_table(table, image, images, image_reader(location.parent, settings), settings)


def metadata_files(tree: Tree) -> list[str]:
    return sorted(path for path in tree.paths if path.rpartition("/")[2] in METADATA_NAMES)


def list_metadata(tree: Tree, paths: Sequence[str], settings: TargetSettings) -> Listing:
    """Each file names images from its own folder, and that folder may name their split."""
    tables, images = [], []
    for path, data in tree.read(paths):
        if isinstance(data, Unreadable):
            raise InputError(f"{path}: {data}")
        table = parse_table(path, data)
        image = choose_image_column(table, settings)
        for cell in table.columns[image]:
            entry = file_entry(cell, posixpath.dirname(path))
            images.append(entry._replace(split=split_in_path(posixpath.dirname(entry.path))))
        tables.append(table)
    names = dict.fromkeys(name for table in tables for name in table.columns)
    columns = {
        name: [cell for table in tables for cell in table.columns.get(name, [None] * len(table.lines or ()))]
        for name in names
    }
    joined = tables[0] if len(tables) == 1 else Table(" + ".join(paths), columns)
    listing = list_table(joined, image, images, tree.read, settings)
    listing.notes.insert(0, f"The labels come from {joined.name}.")
    return listing


def file_entry(cell: object, folder: str = "") -> Entry:
    path = cell.get("path") if isinstance(cell, dict) else cell
    written = str(path or "").strip().replace("\\", "/")
    locator = posixpath.normpath(posixpath.join(folder, written)) if written and "://" not in written else written
    return Entry(readable_name(locator), None, locator)


def image_reader(default_root: Location, settings: TargetSettings) -> Reader:
    return file_reader(Location.of(settings.image_root) if settings.image_root else default_root)


def split_in_path(path: str) -> str | None:
    """The split that the outermost folders of a path name, if any."""
    return next((SPLIT_NAMES[part] for part in path.casefold().split("/")[:2] if part in SPLIT_NAMES), None)
