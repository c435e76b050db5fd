"""A first look at a folder or an archive: its pictures, apart from masks and nested copies, and its sheets."""

import posixpath
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from kiteray.data.labels.dense_formats import dense_format
from kiteray.data.labels.file_names import list_by_names
from kiteray.data.labels.folder_tree import list_by_layout
from kiteray.data.labels.mask_search import find_masks
from kiteray.data.labels.sheets.columns import ORIGIN_WORDS, could_label, names_origin
from kiteray.data.labels.sheets.lists import PATH_FIRST
from kiteray.data.labels.sheets.reader import (
    SHEET_SUFFIXES,
    Sheet,
    is_named_for_labels,
    join_by_folder,
    join_sheet,
    parse_sheet,
    seems_to_label,
    unpack,
    unpacked_name,
)
from kiteray.data.listing import Listing, readable_name
from kiteray.data.sources.archives import in_archive
from kiteray.data.sources.folder_names import ORIGIN, only_split_in, storage_among
from kiteray.data.sources.folders import Tree, stem_of
from kiteray.data.sources.image_index import ImageIndex
from kiteray.data.sources.nested_copies import find_nested_copies
from kiteray.errors import InputError, abbreviate
from kiteray.settings import TargetSettings
from kiteray.store.location import Location
from kiteray.tables import Table, text_of

MOST_SHEETS = 100
HEAD_BYTES = 1 << 20
# Kaggle's sample answers, a model's answers, VOC's list for each class, and the papers that come with a download.
# Results count only as a whole name or a model's, since biopsy_results.csv may well hold labels.
NOT_LABELS = re.compile(
    r"(submission|readme|licen[cs]e|predict(ion|ed))[^/]*$|(^|/)imagesets/|(^|[/_-])preds?([_-][^/]*)?\.[^/]*$"
    r"|(^|/)((model|test|val|eval|inference)[_-]?)?results?[\d_-]*\.[^/]*$",
    re.I,
)
ORIGIN_HEADING = re.compile("|".join(sorted(ORIGIN_WORDS - {"id"})).encode(), re.I)
# CUB's lists name an image by its number in images.txt.
NUMBERED_LISTS = ("image_class_labels.txt", "train_test_split.txt")


@dataclass
class UnreadableSheet:
    """A sheet that seems to name the images, but cannot be read."""

    path: str
    error: InputError


class Survey:
    """What the recognisers look at. Each part is worked out once, when one of them first asks for it."""

    def __init__(self, tree: Tree, source: str, settings: TargetSettings, is_folder: bool) -> None:
        self.source, self.settings, self.whole, self._is_folder = source, settings, tree, is_folder
        copies = find_nested_copies(tree)
        tree = tree.without({path for paths in copies.values() for path in paths})
        self.masks = find_masks(tree)
        masks = [path for found in self.masks for path in found.paths]
        self.tree = tree.without(set(masks))
        self.left_out = []
        if copies:
            count = sum(map(len, copies.values()))
            self.left_out.append(f"{count:,} images in {abbreviate(copies, 3)}, which repeat those higher up")
        self.index = ImageIndex(self._images_in_root)
        self._copy_folders = tuple(f"{top}/" for top in copies)

    def without(self, masks: Collection[str]) -> "Survey":
        """This survey, or a new one if some of its images have turned out to be these masks."""
        if set(masks).isdisjoint(self.tree.images):
            return self
        return Survey(self.tree.without(set(masks)), self.source, self.settings, self._is_folder)

    def argument_for(self, path: str) -> str:
        """How a command names one of the target's files."""
        return posixpath.join(self.source, path) if self._is_folder and not in_archive(path) else path

    @cached_property
    def by_folders(self) -> Listing:
        """The images with the labels, if any, that their folders give."""
        return list_by_layout(self.tree, trust_names=self.settings.labels_from == "folders")

    @cached_property
    def by_names(self) -> Listing:
        """The images with the labels, if any, that their names give."""
        return list_by_names(self.tree, self.index)

    @cached_property
    def classes(self) -> list[str]:
        """The classes that the folders give."""
        return sorted(map(str, {entry.label for entry in self.by_folders.entries} - {None}))

    @cached_property
    def has_plain_classes(self) -> bool:
        """Whether two or more of those hold several images, under names that are not a store's or a patient's."""
        names = set(self.classes) - storage_among(self.classes)
        return sum(not ORIGIN.fullmatch(name) for name in names) > 1 and len(self.tree.images) >= 2 * len(names)

    @cached_property
    def sidecars(self) -> dict[str, list[str]]:
        """By extension, the files that share an image's stem."""
        found: dict[str, list[str]] = {}
        for path in self.tree.others:
            suffix = posixpath.splitext(path)[1].lower()
            if suffix in (".txt", ".xml", ".json", ".cls") and stem_of(path) in self._stems:
                found.setdefault(suffix, []).append(path)
        return found

    @cached_property
    def documents(self) -> list[str]:
        """The outermost files that may describe many images."""
        sidecars = {path for paths in self.sidecars.values() if len(paths) > 3 for path in paths}
        others = set(self.tree.others)
        paths = [
            path
            for path in self.tree.others
            if (name := unpacked_name(path)).lower().endswith((*SHEET_SUFFIXES, ".xml"))
            and (name == path or name not in others)
            and not (path in sidecars or path.startswith(self._copy_folders) or NOT_LABELS.search(path))
        ]
        return sorted(paths, key=lambda path: (path.count("/"), path))[:MOST_SHEETS]

    @property
    def sheets(self) -> list[Sheet]:
        """The sheets that name some of the images."""
        return [each for each in self._examined if isinstance(each, Sheet)]

    @property
    def problems(self) -> list[UnreadableSheet]:
        return [each for each in self._examined if isinstance(each, UnreadableSheet)]

    @property
    def unjoined(self) -> list[Table]:
        """The sheets that are named for training labels and hold some, but name none of the images."""
        return [each for each in self._examined if isinstance(each, Table)]

    def read_sheet(self, path: str, data: bytes) -> Sheet:
        numbers = posixpath.join(posixpath.dirname(path), "images.txt")
        if posixpath.basename(path) in NUMBERED_LISTS and numbers in self.tree.others:
            table = _by_number(path, data, self.tree.contents([numbers]).get(numbers, b""))
        else:
            table = parse_sheet(readable_name(path), data, self.index)
        try:
            sheet = join_sheet(path, table, self.index, self.settings)
        except InputError:
            if by_folder := self._join_by_folder(path, table):
                return by_folder
            raise
        # Labels such as 0 and 1 may fit the images that are numbered anew in each folder.
        is_sure = 2 * len(sheet.rows_by_file) > table.rows and not (
            all(map(str.isdigit, table.texts(sheet.image_column))) and could_label(table, sheet.image_column)
        )
        return sheet if is_sure else self._join_by_folder(path, table) or sheet

    def mentions_images(self, data: bytes) -> bool:
        """Whether the start of a text, in any encoding, holds the name of one of the images."""
        text = data[:HEAD_BYTES].replace(b"\0", b"").decode(errors="replace").replace("\\", "/")
        fields = {field.strip() for field in re.split(r"""[\r\n\t,;|"<>]""", text)}
        paths = (found["image"] for field in fields if len(field) < 999 and (found := PATH_FIRST.match(field)))
        return any(
            map(self.index.holds, chain(fields, paths, (word for field in fields for word in field.split()[:2])))
        )

    @cached_property
    def _examined(self) -> list[Sheet | UnreadableSheet | Table]:
        contents = self.tree.read([path for path in self.documents if not path.lower().endswith(".xml")])
        found = {path: self._examine(path, data) for path, data in contents if isinstance(data, bytes)}
        return [each for path in sorted(found) if (each := found[path])]

    def _examine(self, path: str, data: bytes) -> Sheet | UnreadableSheet | Table | None:
        try:
            data = unpack(path, data)
        except InputError as error:
            return UnreadableSheet(path, error)
        if dense_format(unpacked_name(path), data):
            return None
        is_text = not path.lower().endswith((".xlsx", ".parquet", *NUMBERED_LISTS))
        is_named = is_named_for_labels(path)
        mentions = is_text and self.mentions_images(data)
        if is_text and not (mentions or is_named or ORIGIN_HEADING.search(data[:1000].partition(b"\n")[0])):
            return None
        try:
            sheet = self.read_sheet(path, data)
        except InputError as error:
            if mentions or (not is_text and self._may_name_images(path, data)):
                return UnreadableSheet(path, error)
        else:
            if any(sheet.matches):
                return sheet
        if is_named and only_split_in(posixpath.basename(path)) in (None, "train"):
            with suppress(InputError):
                table = parse_sheet(readable_name(path), data, self.index)
                return table if seems_to_label(table) else None
        return None

    def _join_by_folder(self, path: str, table: Table) -> Sheet | None:
        """A sheet with a row for each folder, unless it only describes folders that are classes."""
        if self.settings.labels or seems_to_label(table):
            sheet = join_by_folder(path, table, self.index)
            if sheet and (self.settings.labels or is_named_for_labels(path) or names_origin(sheet.folder_column or "")):
                return sheet
        return None

    def _may_name_images(self, path: str, data: bytes) -> bool:
        """Whether a workbook or a Parquet file is damaged, or holds the name of one of the images."""
        try:
            table = parse_sheet(path, data, self.index)
        except InputError:
            return True
        return any(self.index.holds(text_of(cell)[:999]) for cells in table.columns.values() for cell in cells[:100])

    @cached_property
    def _stems(self) -> set[str]:
        return set(map(stem_of, self.tree.images))

    def _images_in_root(self) -> list[str]:
        """The images that a sheet may name: all of them, or those in --image-root."""
        if not (root := self.settings.image_root):
            return self.tree.images
        inside = posixpath.normpath(root)
        if self._is_folder and not any(path.startswith(f"{inside}/") for path in self.tree.images):
            inside = posixpath.relpath(Location.of(root).path, Location.of(self.source).path)
        if images := [path for path in self.tree.images if inside == "." or path.startswith(f"{inside}/")]:
            return images
        raise InputError(f"{root} is not a folder of images in {self.source}", "image_root")


def _by_number(name: str, data: bytes, images: bytes) -> Table:
    def pairs(content: bytes) -> list[list[str]]:
        rows = (line.split(maxsplit=1) for line in content.decode(errors="replace").splitlines())
        return [row for row in rows if len(row) == 2]

    paths, rows = dict(pairs(images)), pairs(data)
    values = [value.strip() for _, value in rows]
    other = (
        {"split": ["train" if value == "1" else "test" for value in values]}
        if name.endswith(NUMBERED_LISTS[1])
        else {"label": values}
    )
    return Table(name, {"image": [paths.get(number, "") for number, _ in rows]} | other)
