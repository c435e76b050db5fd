"""Telling what kind of target was given, and listing it."""

import os
from pathlib import Path
from typing import Any

from pyarrow import fs

from kiteray.data import torchvision_datasets
from kiteray.data.archives import ARCHIVE_SUFFIXES, list_archive
from kiteray.data.decode import has_image_suffix
from kiteray.data.folders import Tree, list_folder
from kiteray.data.in_memory import list_arrays, list_dataset, list_frame
from kiteray.data.layout import list_by_layout
from kiteray.data.listing import Entry, Listing, readable_name
from kiteray.data.manifests import list_manifest, list_metadata, metadata_files
from kiteray.data.parquet import list_parquet
from kiteray.errors import InputError, one_line
from kiteray.settings import TargetSettings
from kiteray.store.location import Location
from kiteray.tables import TEXT_SUFFIXES

PARQUET_SUFFIXES = (".parquet", ".pq")
TARGET_SUFFIXES = (*ARCHIVE_SUFFIXES, *PARQUET_SUFFIXES, *TEXT_SUFFIXES)


def is_named(target: Any) -> bool:
    """Whether a target is given by a path or a name, and not as data in memory."""
    return isinstance(target, str | os.PathLike | Location)


def source_name(target: Any) -> str:
    if is_named(target):
        return str(target)
    return "arrays" if isinstance(target, tuple) else type(target).__name__


def list_target(target: Any, settings: TargetSettings) -> Listing:
    if isinstance(target, str) and target.startswith(torchvision_datasets.PREFIX):
        return torchvision_datasets.list_named(target, settings)
    if is_named(target):
        try:
            return _list_path(Location.of(target), str(target), settings)
        except OSError as error:
            raise InputError(f"cannot read {target}: {one_line(error)}") from error
    if isinstance(target, tuple | list) and len(target) in (2, 3):
        return list_arrays(*target, settings=settings)
    if hasattr(target, "iloc") and hasattr(target, "columns"):
        return list_frame(target, settings)
    if hasattr(target, "__getitem__") and hasattr(target, "__len__") and not isinstance(target, dict):
        return list_dataset(target, settings)
    raise InputError("a target is a path, a DataFrame, a Dataset with a length, or (images, labels)")


def _list_path(location: Location, path: str, settings: TargetSettings) -> Listing:
    kind, name = location.info().type, location.name.lower()
    if kind == fs.FileType.NotFound or not path:
        raise InputError(f"the target {path or repr(path)} does not exist")
    if kind == fs.FileType.Directory:
        tree = list_folder(location)
        shards = sorted(shard for shard in tree.paths if shard.endswith(PARQUET_SUFFIXES))
        # A picture at the top, such as a data set card's, does not make it a folder of classes.
        if shards and not any("/" in file and has_image_suffix(file) for file in tree.paths):
            return list_parquet(location, shards, settings)
        return _list_tree(tree, path, settings)
    if name.endswith(ARCHIVE_SUFFIXES):
        return _list_tree(list_archive(location), path, settings)
    if name.endswith(PARQUET_SUFFIXES):
        return list_parquet(location.parent, [location.name], settings)
    if name.endswith(TEXT_SUFFIXES):
        return list_manifest(location, settings)
    raise InputError(
        f"{path}: cannot read a {Path(name).suffix or 'file like this'} as a target; give a folder, "
        "a zip or tar archive, a CSV, TSV or JSON Lines manifest, or Parquet"
    )


def _list_tree(tree: Tree, source: str, settings: TargetSettings) -> Listing:
    if metadata := metadata_files(tree):
        return list_metadata(tree, metadata, settings)
    if settings.image_column or settings.label_column or settings.group_column or settings.image_root:
        raise InputError(f"{source} has no table, so it has no columns; give the manifest as the target")
    try:
        return list_by_layout(tree, source)
    except InputError:
        images = [Entry(readable_name(path), None, path) for path in tree.paths if has_image_suffix(path)]
        if settings.needs_labels or not images:
            raise
        return Listing(images, tree.read)
