"""Recognising files of boxes and outlines: COCO, Pascal VOC, YOLO and the exports of labelling tools."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from kiteray.data.labels.dense.coco import read_coco
from kiteray.data.labels.dense.cvat import read_cvat
from kiteray.data.labels.dense.labelme import read_labelme
from kiteray.data.labels.dense.objects import list_objects
from kiteray.data.labels.dense.voc import read_voc
from kiteray.data.labels.dense.yolo import read_yolo
from kiteray.data.labels.dense_formats import dense_format, object_names
from kiteray.data.labels.recognisers.reading import Evidence, Reading
from kiteray.data.labels.recognisers.sheet_sets import SheetSet, same_classes
from kiteray.data.labels.survey import Survey
from kiteray.data.listing import Listing
from kiteray.data.sources.folders import spread, stem_of
from kiteray.errors import InputError, abbreviate

SHOWN, SHOWN_IF_EMPTY = 40, 2000
FOR_ONE_IMAGE = ("Pascal VOC", "LabelMe", "YOLO")
SIDECAR_READERS = {"Pascal VOC": read_voc, "LabelMe": read_labelme, "YOLO": read_yolo}


def recognise(survey: Survey, sets: Sequence[SheetSet]) -> Iterator[Reading]:
    yield from _file_for_each_image(survey)
    yield from _file_for_many_images(survey)


def _file_for_each_image(survey: Survey) -> Iterator[Reading]:
    for paths in survey.sidecars.values():
        contents = survey.tree.contents(spread(paths, SHOWN))
        if not any(data.strip() for data in contents.values()):  # few pictures may hold an object
            contents = survey.tree.contents(spread(paths, SHOWN_IF_EMPTY))
        kinds = {path: kind for path, data in contents.items() if (kind := dense_format(path, data))}
        if not kinds:
            continue
        [(kind, _)] = Counter(kinds.values()).most_common(1)
        evidence = Evidence.PLAIN
        if survey.has_plain_classes:
            by_stem = {stem_of(entry.locator): entry.label for entry in survey.by_folders.entries}
            classes = {entry.label for entry in survey.by_folders.entries}
            # Numbering may start again in each class, so a file's own folders count first.
            objects = {
                (name, next((part for part in path.split("/") if part in classes), by_stem[stem_of(path)]))
                for path in kinds
                for name in object_names(path, contents[path])
            }
            # Objects that each occur in one folder confirm that the folders are classes.
            if len(objects) == len({name for name, _ in objects}) or 10 * len(paths) < len(by_stem):
                evidence = Evidence.DOUBTFUL
        saw = f"{len(paths):,} {kind.name} files, such as {next(iter(kinds))}"
        listing = partial(_list_sidecars, survey, kind.name, paths) if kind.name in SIDECAR_READERS else None
        yield Reading(saw, evidence, listing, dense_task=kind.task, pictures=len(paths))


def _list_sidecars(survey: Survey, format_name: str, paths: Sequence[str]) -> Listing:
    return list_objects(survey, SIDECAR_READERS[format_name](survey, paths))


def list_coco(survey: Survey, files: dict[str, bytes]) -> Listing:
    return list_objects(survey, read_coco(survey, files))


def _list_cvat(survey: Survey, files: dict[str, bytes]) -> Listing:
    return list_objects(survey, read_cvat(survey, files))


LISTERS = {"COCO": list_coco, "CVAT": _list_cvat}


def _file_for_many_images(survey: Survey) -> Iterator[Reading]:
    found: dict[tuple[str, str], list[str]] = {}
    agreeing, files = set(), {name: dict[str, bytes]() for name in LISTERS}
    documents = [path for path in survey.documents if path.lower().endswith((".json", ".xml"))]
    for path, data in survey.tree.read(documents) if documents else ():
        kind = dense_format(path, data) if isinstance(data, bytes) else None
        if kind and kind.name not in FOR_ONE_IMAGE and isinstance(data, bytes) and names_images(survey, data):
            found.setdefault((kind.name, kind.task), []).append(path)
            if kind.name in files:
                files[kind.name][path] = data
            if survey.has_plain_classes and _agrees_with_folders(survey, path, data):
                agreeing.add(path)
    for (name, task), paths in found.items():
        paths.sort(key=lambda path: ("train" not in path.lower(), path))
        options = ("--labels", survey.argument_for(paths[0])) if name in ("COCO", "Label Studio") else ()
        evidence = Evidence.DOUBTFUL if paths[0] in agreeing else Evidence.PLAIN
        listing = partial(LISTERS[name], survey, files[name]) if name in LISTERS else None
        saw = f"{name} annotations in {abbreviate(paths, 3)}"
        yield Reading(saw, evidence, listing, options, task, len(survey.tree.images))


def names_images(survey: Survey, data: bytes) -> bool:
    """Whether a file of annotations names one of the images. A COCO file may list them after its objects."""
    return survey.mentions_images(data[max(0, data.find(b'"file_name"')) :])


def _agrees_with_folders(survey: Survey, path: str, data: bytes) -> bool:
    try:
        labels = SheetSet([survey.read_sheet(path, data)], survey.settings).labels
    except InputError:
        return False
    return same_classes(labels, {entry.locator: entry.label for entry in survey.by_folders.entries if entry.label})
