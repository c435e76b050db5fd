"""Tables that name image files from outside them: a sheet that is given as the target."""

import posixpath
from contextlib import suppress

from pyarrow import fs

from kiteray.data.images.decode import has_image_suffix, unread_format
from kiteray.data.labels.mask_search import find_masks
from kiteray.data.labels.sheets.columns import choose_image_column, list_table
from kiteray.data.labels.sheets.reader import file_entry, join_sheet, parse_sheet
from kiteray.data.listing import Listing, Reader
from kiteray.data.sources.folder_names import is_storage
from kiteray.data.sources.folders import FileReader, list_folder, spread
from kiteray.data.sources.image_index import ImageIndex
from kiteray.settings import TargetSettings
from kiteray.store.location import Location

PATHS_TRIED = 20


def list_manifest(location: Location, settings: TargetSettings) -> Listing:
    """List a sheet's rows. The folders are searched only if its paths do not lead to the images as they are."""
    root = _image_root(location.parent, settings)

    def files_in(folder: Location) -> list[str]:
        tree = list_folder(folder)
        tree = tree.without({path for masks in find_masks(tree) for path in masks.paths})
        return [path for path in tree.paths if has_image_suffix(path) or unread_format(path)]

    def list_images() -> list[str]:
        images = files_in(root)
        if images or settings.image_root or not is_storage(root.name) or not root.parent.is_in_bounds:
            return images
        return [f"../{path}" for path in files_in(root.parent)]  # the sheet lies in meta/, beside images/

    index = ImageIndex(list_images)
    table = parse_sheet(location.name, location.read(), index)
    column = choose_image_column(table, settings, index.holds)
    images = [file_entry(cell) for cell in table.columns[column]]
    if not all(_exists(root, entry.locator) for entry in spread(images, PATHS_TRIED) if entry.locator):
        sheet = join_sheet(location.name, table, index, settings)
        # An absolute path that exists is meant as it is.
        sheet.matches = [
            [entry.locator] if entry.locator.startswith(("/", "../")) and _exists(root, entry.locator) else files
            for entry, files in zip(images, sheet.matches, strict=True)
        ]
        sheet.require_no_namesakes()
        images = sheet.entries()
    if len(table.columns) == 1:
        table.columns["folder"] = [posixpath.basename(posixpath.dirname(entry.path)) for entry in images]
    return list_table(table, column, images, FileReader(root), settings)


def _exists(root: Location, path: str) -> bool:
    with suppress(OSError, ValueError):
        return (root / path).info().type == fs.FileType.File
    return False


def image_reader(default_root: Location, settings: TargetSettings) -> Reader:
    return FileReader(_image_root(default_root, settings))


def _image_root(default: Location, settings: TargetSettings) -> Location:
    return Location.of(settings.image_root) if settings.image_root else default
