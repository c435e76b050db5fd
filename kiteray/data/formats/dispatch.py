"""Telling what kind of target was given, and listing it."""

import os
import posixpath
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyarrow import fs

from kiteray.data.formats import torchvision_datasets
from kiteray.data.formats.in_memory import list_arrays, list_dataset, list_frame
from kiteray.data.formats.manifests import list_manifest
from kiteray.data.formats.npz import list_npz
from kiteray.data.formats.parquet import list_parquet
from kiteray.data.images.decode import has_image_suffix, unread_format
from kiteray.data.labels.groups.named import group_by_origin
from kiteray.data.labels.groups.origins import read_origins
from kiteray.data.labels.recognisers.choosing import list_survey
from kiteray.data.labels.recognisers.reading import command, refusal
from kiteray.data.labels.sheets.reader import SHEET_SUFFIXES
from kiteray.data.labels.survey import Survey
from kiteray.data.listing import Listing
from kiteray.data.sources.archives import ARCHIVE_SUFFIXES, list_archive, with_archives
from kiteray.data.sources.folders import Tree, list_folder
from kiteray.errors import InputError, one_line
from kiteray.settings import TargetSettings
from kiteray.store.location import Location

PARQUET_SUFFIXES = (".parquet", ".pq")
TARGET_SUFFIXES = (*ARCHIVE_SUFFIXES, *PARQUET_SUFFIXES, *SHEET_SUFFIXES, ".npz")
MOST_CARD_PICTURES = 3


def is_named(target: Any) -> bool:
    """Whether a target is given by a path or a name, and not as data in memory."""
    return isinstance(target, str | os.PathLike | Location)


def source_name(target: Any) -> str:
    if is_named(target):
        return str(target)
    return "arrays" if isinstance(target, tuple) else type(target).__name__


def list_target(target: Any, settings: TargetSettings) -> Listing:
    listing = _list_any(target, settings)
    group_by_origin(listing, settings)
    return listing


def _list_any(target: Any, settings: TargetSettings) -> Listing:
    is_torchvision = isinstance(target, str) and target.startswith(torchvision_datasets.PREFIX)
    if is_torchvision or not is_named(target):
        _require_own_labels(source_name(target), settings)
    if is_torchvision:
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
        return _list_folder(location, path, settings)
    if name.endswith(ARCHIVE_SUFFIXES):
        return _list_tree(list_archive(location), location, path, settings, is_folder=False)
    _require_own_labels(path, settings)
    if name.endswith(PARQUET_SUFFIXES):
        return list_parquet(location.parent, [location.name], settings)
    if name.endswith(".npz"):
        return list_npz(location, settings)
    if name.endswith(SHEET_SUFFIXES):
        return list_manifest(location, settings)
    raise InputError(
        f"{path}: cannot read a {unread_format(name) or Path(name).suffix or 'file like this'} as a target; give a "
        "folder, a zip or tar archive, a CSV, TSV, JSON or .xlsx sheet, Parquet or .npz"
    )


def _list_folder(location: Location, path: str, settings: TargetSettings) -> Listing:
    tree = list_folder(location)
    # A picture at the top, such as a data set card's, does not make it a folder of images.
    if not any("/" in file and has_image_suffix(file) for file in tree.paths):
        shards = sorted(file for file in tree.paths if file.endswith(PARQUET_SUFFIXES))
        if shards and not (settings.labels or settings.labels_from):
            return list_parquet(location, shards, settings)
        if sum(map(has_image_suffix, tree.paths)) <= MOST_CARD_PICTURES:
            if arrays := sorted(file for file in tree.paths if file.lower().endswith(".npz")):
                if len(arrays) == 1:
                    return _list_path(location / arrays[0], posixpath.join(path, arrays[0]), settings)
                choices = [(file, command(posixpath.join(path, file))) for file in arrays[:12]]
                raise refusal(f"{path} holds {len(arrays):,} .npz files; give one as the target.", choices)
            if any(file.lower().endswith(ARCHIVE_SUFFIXES) for file in tree.paths):
                tree = with_archives(location, tree)
    return _list_tree(tree, location, path, settings, is_folder=True)


def _list_tree(tree: Tree, location: Location, source: str, settings: TargetSettings, is_folder: bool) -> Listing:
    given = _read_given_sheet(settings.labels, tree, location) if settings.labels else None
    survey = Survey(tree, source, settings, is_folder)
    listing = list_survey(survey, given)
    for sheet in survey.sheets:  # one that gives no labels may still name the patients
        for column, ids in read_origins(sheet.table, sheet.rows_by_file, [sheet.image_column]).items():
            listing.origins[column] = ids | listing.origins.get(column, {})
    return listing


def _read_given_sheet(name: str, tree: Tree, target: Location) -> tuple[str, bytes]:
    """The sheet that `--labels` names, with its path in the target, or its name alone if it lies elsewhere.

    For a target with a boundary, as the service's have, `name` counts from that boundary and cannot leave it.
    """
    member, is_bounded = posixpath.normpath(name), target.boundary is not None
    file = replace(target, path=target.boundary) / name if target.boundary else Location.of(name)
    is_file = False
    with suppress(OSError, ValueError):
        is_file = file.info().type == fs.FileType.File
    if member in tree.others and (is_bounded or not is_file):
        [(_, data)] = tree.read([member])
        if isinstance(data, bytes):
            return member, data
    if not is_file:
        raise InputError(f"the label sheet {name} does not exist, in the target or outside it", "labels")
    inside = posixpath.relpath(file.path, target.path)
    try:
        return inside if inside in tree.others else file.name, file.read()
    except OSError as error:
        raise InputError(f"cannot read {name}: {one_line(error)}", "labels") from error


def _require_own_labels(source: str, settings: TargetSettings) -> None:
    if settings.labels or settings.labels_from:
        option = "labels" if settings.labels else "labels-from"
        raise InputError(f"{source} holds its own labels; --{option} is for a folder or an archive of images")


def is_at_hand(source: str) -> bool:
    """Whether a target that a run has named may still be opened from here."""
    return "://" in source or source.startswith("torchvision:") or Path(source).expanduser().exists()
