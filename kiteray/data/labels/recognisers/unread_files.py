"""Finding the files that may hold labels in a form that is not read, so that folders do not pass for the classes."""

import codecs
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from kiteray.data.images.decode import SUFFIXES
from kiteray.data.labels.dense.class_names import CLASS_FILE
from kiteray.data.labels.dense_formats import annotation_text, dense_format, is_utf8
from kiteray.data.labels.recognisers.annotations import FOR_ONE_IMAGE, names_images
from kiteray.data.labels.recognisers.label_texts import hold_labels, is_prose, repeat_classes, speaks_of_labels
from kiteray.data.labels.sheets.reader import unpacked_name
from kiteray.data.labels.survey import HEAD_BYTES, NOT_LABELS, Survey
from kiteray.data.sources.folders import spread, stem_of
from kiteray.errors import InputError, abbreviate

TEXTS = tuple(".txt .xml .json .jsonl .geojson .csv .tsv .yaml .yml .cls .pts .ann .gt .lbl .label .labels".split())  # noqa: SIM905
# These go with a picture, and their numbers are no labels.
NO_LABELS = (".xmp", ".aae", ".thm", ".tfw", ".jgw", ".pgw", ".wld", ".prj", ".md5", ".sha256")
TABLES = (".mat", ".pkl", ".xls", ".ods")  # these are named whatever they are called
BINARIES = (*TABLES, ".npy", ".npz", ".pickle", ".h5", ".hdf5", ".roi", ".xlsx", ".parquet")
IMAGE_NAME = re.compile(rf"\.({'|'.join(sorted(SUFFIXES))})\b", re.I)
BOX_AFTER_IMAGE = re.compile(rf"{IMAGE_NAME.pattern} +(-?[\d.]+,){{3,}}-?[\d.]+", re.I)
PAIRS_SHOWN = 20
FEW = 3
LEAST_SHARE = 0.1  # of the images; often only those with a defect have a label
MOST_NEEDED = 1000  # of the images that a file names, since only its start is read


class UnreadFiles(NamedTuple):
    """Some files that no reading uses."""

    saw: str
    """A phrase that names them, and says why they are not read."""
    are_labels: bool
    """Whether they look like labels which the folders or the names do not repeat."""
    suffix: str = ""
    """That of files of which each image has its own."""


def find_unread_files(survey: Survey, labels: Mapping[str, str]) -> list[UnreadFiles]:
    """`labels` has the class that each image would get without those files."""
    by_suffix = _files_by_image(survey)
    found = [each for suffix, files in by_suffix.items() if (each := _for_each_image(survey, suffix, files, labels))]
    known = {path for files in by_suffix.values() for path in files} | {table.name for table in survey.unjoined}
    return [*found, *_documents(survey, known, set(labels.values())), *_binaries(survey, known)]


def _files_by_image(survey: Survey) -> dict[str, dict[str, str]]:
    """By extension, the files for single images, such as `x.txt`, `x.jpg.json` and `gt_x.mat`, with those images.

    A file in a folder such as `annotations` counts even if its image is not found.
    """
    others = [path for path in survey.tree.others if not path.lower().endswith(NO_LABELS)]
    if len(others) <= FEW:
        return {}
    images = {stem_of(image).casefold(): image for image in survey.tree.images}
    folders = {
        folder for folder in set(map(posixpath.dirname, others)) if speaks_of_labels(folder, survey.tree.images[0])
    }
    found: dict[str, dict[str, str]] = {}
    for path in others:
        image = next(filter(None, map(images.get, _stems_in(stem_of(path).casefold()))), "")
        if image or posixpath.dirname(path) in folders:
            found.setdefault(posixpath.splitext(path)[1].lower(), {})[path] = image
    # A few sheets in a folder of labels are no files for single images.
    least = max(FEW, len(images) / 2)
    return {suffix: own for suffix, own in found.items() if sum(map(bool, own.values())) > FEW or len(own) > least}


def _stems_in(stem: str) -> Iterator[str]:
    yield stem
    for gap in re.finditer(r"[\W_]+", stem):
        yield from (stem[: gap.start()], stem[gap.end() :])


def _for_each_image(
    survey: Survey, suffix: str, files: Mapping[str, str], labels: Mapping[str, str]
) -> UnreadFiles | None:
    paths, is_text = sorted(files), suffix not in BINARIES
    # Neighbours are mostly of one class, so that pairs of them show whether a class has one label.
    shown = [path for start in spread(range(0, len(paths), 2), PAIRS_SHOWN) for path in paths[start : start + 2]]
    is_named = speaks_of_labels(paths[0], apart_from=files[paths[0]])
    if is_text and suffix not in TEXTS and not is_named and not _is_text(survey, paths[0]):
        return None  # they are other media, or images without extensions
    contents = survey.tree.contents(shown if is_text else ())
    if suffix in survey.sidecars and any(dense_format(path, data) for path, data in contents.items()):
        return None  # another recogniser names those
    texts = {path: text for path, data in contents.items() if (text := annotation_text(data).strip()[:HEAD_BYTES])}
    is_garbled = not all(map(is_utf8, texts.values()))
    fault = "are not UTF-8 text" if is_garbled else "are in a form that is not read"
    fault = f"are named after the images but {fault}" if any(files.values()) else "match none of the images' names"
    saw = f"{len(paths):,} files, such as {min(texts, default=paths[0])}, that {fault}"
    classes = set(labels.values())
    # Numbering may start again in each class, so a file's own folders count first.
    own = {
        path: next((part for part in path.split("/") if part in classes), labels.get(files[path], "")) for path in texts
    }
    if len(paths) < LEAST_SHARE * len(survey.tree.images) or (labels and repeat_classes(texts, own)):
        return UnreadFiles(saw, False, suffix)
    return UnreadFiles(saw, is_named or not is_text or hold_labels(list(texts.values())), suffix)


def _is_text(survey: Survey, path: str) -> bool:
    return all(is_utf8(annotation_text(data)) for data in survey.tree.contents([path]).values())


def _binaries(survey: Survey, known: Collection[str]) -> Iterator[UnreadFiles]:
    """Files such as `labels.mat`, of which only the name can tell."""
    errors, sheets = {each.path: each.error for each in survey.problems}, {sheet.path for sheet in survey.sheets}
    by_name: dict[bool, list[str]] = {}
    for path in survey.tree.others:
        if path.lower().endswith(BINARIES) and not (path in known or path in sheets or NOT_LABELS.search(path)):
            is_named = speaks_of_labels(stem_of(path))
            if path in errors:
                yield UnreadFiles(f"a sheet that cannot be read ({errors[path]})", is_named)
            elif is_named or path.lower().endswith(TABLES):
                by_name.setdefault(is_named, []).append(path)
    for is_named, paths in by_name.items():
        yield UnreadFiles(f"what may be labels ({abbreviate(paths, 3)} cannot be read; save labels as CSV)", is_named)


def _documents(survey: Survey, known: Collection[str], classes: set[str]) -> Iterator[UnreadFiles]:
    """The sheets that cannot be decoded or parsed, and the other texts that seem to describe many images."""
    errors, sheets = {each.path: each.error for each in survey.problems}, {sheet.path for sheet in survey.sheets}
    paths = [path for path in survey.documents if path not in known and not path.lower().endswith(BINARIES)]
    strays: dict[str, list[str]] = {}
    for path, data in survey.tree.read(paths) if paths else ():
        if not isinstance(data, bytes):
            continue
        if kind := dense_format(path, data):
            # The reader of a format lists the files that lack a picture, where some have one.
            is_paired = posixpath.splitext(path)[1].lower() in survey.sidecars
            if kind.name == "CVAT" and b"<track" in data and b"<image " not in data:
                yield UnreadFiles(f"CVAT's export for video in {path} (export it as CVAT for images)", True)
            elif not (is_paired if kind.name in FOR_ONE_IMAGE else names_images(survey, data)):
                strays.setdefault(kind.name, []).append(path)
            continue
        # The end of a file's start may cut a character in two.
        text, _ = codecs.utf_8_decode(data[:HEAD_BYTES] if unpacked_name(path) == path else b"", "replace", False)
        if path in sheets:
            if len(BOX_AFTER_IMAGE.findall(text)) > FEW:
                yield UnreadFiles(f"boxes in {path}, in a form that is not read", True)
        elif unread := _document(survey, path, text, errors.get(path), classes):
            yield unread
    for name, own in strays.items():
        saw = f"{name} annotations in {abbreviate(sorted(own), 3)}, which match none of the images' names"
        yield UnreadFiles(saw, name not in FOR_ONE_IMAGE or len(own) > FEW)


def _document(survey: Survey, path: str, text: str, error: InputError | None, classes: set[str]) -> UnreadFiles | None:
    is_garbled, text = not is_utf8(text), text.replace("\0", "").replace("\\", "/")
    fields, lines = set(re.split(r"""[\s,;|"'<>]+""", text)), list(filter(str.strip, text.splitlines()))
    # Numbers fit numbered images by chance.
    named = sum(bool(IMAGE_NAME.search(each)) or survey.index.holds(each) for each in fields if not each.isdigit())
    names_many = named > max(FEW, min(LEAST_SHARE * len(survey.tree.images), MOST_NEEDED))
    is_long = max(len(lines), text.count(",")) > 2 * len(classes) + FEW
    is_class_list = CLASS_FILE.search(path) and not (is_long and (is_garbled or len(set(lines)) < len(lines)))
    is_named = speaks_of_labels(stem_of(unpacked_name(path))) and not is_prose(text)
    if not (error or names_many or (is_named and not is_class_list)):
        return None
    cause = error or (f"{path} is not UTF-8 text; save the file as UTF-8" if is_garbled else None)
    saw = f"a sheet that cannot be read ({cause})" if cause else f"{path}, which is in a form that is not read"
    if not cause and len(classes) > 1 and classes <= fields:
        return UnreadFiles(saw, False)
    is_sheet = bool(error) and unpacked_name(path).lower().endswith((".csv", ".tsv"))
    if names_many:
        return UnreadFiles(saw, is_named or is_sheet or is_garbled or hold_labels([text]))
    return UnreadFiles(saw, is_named and bool(error or is_long))
