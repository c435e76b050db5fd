"""Recognising WebDataset samples: an image with a .cls or a .json file of the same name."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from kiteray.data.images.decode import has_image_suffix
from kiteray.data.labels.dense_formats import dense_format
from kiteray.data.labels.recognisers.reading import Evidence, Reading
from kiteray.data.labels.recognisers.sheet_sets import SheetSet
from kiteray.data.labels.sheets.columns import LABEL_NAMES, OTHER_LABEL_NAMES, list_table
from kiteray.data.labels.survey import Survey
from kiteray.data.listing import Entry, Listing, readable_name
from kiteray.errors import InputError, one_line
from kiteray.tables import Table, decode_text

OPTIONS = ("--labels-from", "webdataset")


def recognise(survey: Survey, sets: Sequence[SheetSet]) -> Iterator[Reading]:
    paths = survey.sidecars.get(".cls") or survey.sidecars.get(".json", [])
    if 2 * len(paths) < len(survey.tree.images):
        return
    data = survey.tree.contents(paths[:1]).get(paths[0], b"")
    keys = (*LABEL_NAMES, *OTHER_LABEL_NAMES, *survey.settings.label_column, "cls")
    if paths[0].lower().endswith(".cls") or (
        not dense_format(paths[0], data) and any(f'"{key}"'.encode() in data for key in keys)
    ):
        is_extra = survey.has_plain_classes and not survey.settings.needs_table
        yield Reading(
            f"a label file for each image, such as {paths[0]}",
            Evidence.DOUBTFUL if is_extra else Evidence.PLAIN,
            partial(read, survey),
            OPTIONS,
            is_stated=not is_extra,
        )


def read(survey: Survey, sets: Sequence[SheetSet] = ()) -> Listing:
    from webdataset.tariterators import group_by_keys

    # The library is given each file's path in place of its bytes, so that no image is read.
    files = ({"fname": path, "data": path, "__url__": survey.source} for path in sorted(survey.tree.paths))
    try:
        samples = [{key: path for key, path in each.items() if key[:2] != "__"} for each in group_by_keys(files)]
    except ValueError as error:
        raise InputError(f"{survey.source} is not a WebDataset ({one_line(error)})") from error
    contents = survey.tree.contents(sample[key] for sample in samples for key in ("cls", "json") if key in sample)
    images, records = [], []
    for sample in samples:
        if image := next(filter(has_image_suffix, sample.values()), None):
            images.append(Entry(readable_name(image), None, image, survey.index.split_of(image)))
            records.append(_record(sample, contents))
    keys = dict.fromkeys(key for record in records for key in record)
    table = Table("the samples", {key: [record.get(key) for record in records] for key in keys})
    settings = survey.settings
    if "cls" in keys and not settings.label_column:
        settings = settings.model_copy(update={"label_column": ("cls",)})
    listing = list_table(table, "", images, survey.tree.read, settings)
    listing.labels_from = f"the field {', '.join(listing.label_columns)} of each WebDataset sample"
    if extra := len(survey.tree.images) - len(images):
        listing.left_out.append(f"{extra:,} further images of samples that have several")
    return listing


def _record(sample: dict[str, str], contents: dict[str, bytes]) -> dict[str, Any]:
    record = {}
    if (path := sample.get("json", "")) in contents:
        text = decode_text(path, contents[path])
        try:
            record = dict(json.loads(text))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is not a JSON object ({one_line(error)})") from error
    if (path := sample.get("cls", "")) in contents:
        record["cls"] = decode_text(path, contents[path])
    return record
