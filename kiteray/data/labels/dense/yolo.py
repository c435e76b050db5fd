"""Reading YOLO's text files, which have a line for each box or polygon."""

import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence

from kiteray.data.labels.dense.class_names import BACKGROUND_NAME, renumbered
from kiteray.data.labels.dense.geometry import around, extent, rotated
from kiteray.data.labels.dense.objects import Annotation, Annotations, Instance
from kiteray.data.labels.dense.sidecars import read_sidecars
from kiteray.data.labels.dense.sizes import picture_sizes
from kiteray.data.labels.dense.yolo_columns import Columns, find_columns
from kiteray.data.labels.dense.yolo_settings import YoloSettings, yolo_settings
from kiteray.data.labels.dense_formats import is_utf8, require_utf8
from kiteray.data.labels.survey import Survey
from kiteray.errors import abbreviate
from kiteray.tasks import SEGMENTATION
from kiteray.tasks.dense_labels import Size

LARGEST = 1e15  # of a line's numbers, which a track id does not reach


def read_yolo(survey: Survey, sidecars: Sequence[str]) -> Annotations:
    settings = yolo_settings(survey.tree)
    require_utf8(settings.path or "", settings.names.values())
    named = f", with names from {settings.path}" if settings.names else ""
    found, lines = Annotations(f"YOLO files, such as {sidecars[0]}{named}"), {}
    for picture, path, text in read_sidecars(survey, sidecars, found.remarks):
        try:
            lines[picture] = [_parsed(line) for line in text.splitlines() if line.strip()]
        except ValueError:
            reason = "a line is not a class number with a box or a polygon" if is_utf8(text) else "not UTF-8 text"
            found.remarks.skip(path, reason, picture)
        else:
            found.by_picture[picture] = Annotation(path)
    coordinates = [values for own in lines.values() for _, values in own]
    columns = find_columns(coordinates, settings.has_keypoints, survey.settings.task == SEGMENTATION.name)
    found.remarks.notes += filter(None, [columns.note])
    found.remarks.warnings += filter(None, [columns.warning])
    names = _names(settings, {number for own in lines.values() for number, _ in own}, found.remarks.warnings)
    found.declared = list(names.values())
    sizes = picture_sizes(survey.tree, list(lines)) if columns.degrees_per_unit else {}
    for picture, own in lines.items():
        size = sizes.get(picture) or (1, 1)
        found.by_picture[picture].objects = [
            _instance(names.get(number, str(number)), values, columns, size) for number, values in own
        ]
    _add_pictures_without_files(survey, found)
    return found


def _parsed(line: str) -> tuple[int, list[float]]:
    number, *values = map(float, line.split())
    if not number.is_integer() or number < 0 or len(values) < 4 or not all(abs(value) < LARGEST for value in values):
        raise ValueError
    return int(number), values


def _names(settings: YoloSettings, used: set[int], warnings: list[str]) -> Mapping[int, str]:
    """The classes' names by the numbers that the lines use."""
    if not settings.path:
        return {}
    names = renumbered(settings.names, used, settings.path, warnings) or settings.names
    if unnamed := sorted(used - names.keys()):
        warnings.append(f"No name could be read from {settings.path} for the classes {abbreviate(unnamed)}.")
    if 0 in names and used == set(range(1, len(used) + 1)) != set() and not BACKGROUND_NAME.fullmatch(names[0]):
        warnings.append(
            f"No object has the class 0, which {settings.path} names {names[0]}. If the class numbers start at 1, "
            "every name is off by one: add a first name, such as background."
        )
    return names


def _instance(name: str, values: list[float], columns: Columns, size: Size) -> Instance:
    if polygon := columns.polygon(values):
        return Instance(name, extent([polygon]), [polygon], is_rotated=columns.are_oriented)
    start = columns.box_start if len(values) > 4 else 0
    degrees = sum(values[4:5]) * columns.degrees_per_unit
    return Instance(name, rotated(around(*values[start : start + 4]), degrees, size), is_rotated=bool(degrees))


def _add_pictures_without_files(survey: Survey, found: Annotations) -> None:
    """YOLO needs no file for a picture without objects. Where most pictures have none, they were never labelled."""
    labelled = Counter(map(posixpath.dirname, found.by_picture))
    bare = [
        picture
        for folder, pictures in survey.tree.images_by_folder.items()
        for picture in pictures
        if 2 * labelled[folder] >= len(pictures)
        and not (picture in found.by_picture or picture in found.remarks.refused)
    ]
    if bare:
        found.by_picture |= {picture: Annotation(picture) for picture in bare}
        found.remarks.warnings.append(
            f"Pictures whose label file is missing are taken to hold no object, as in YOLO: {abbreviate(bare, 3)}."
        )
