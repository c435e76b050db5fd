"""Labels in one JSON document: records, a mapping, a Label Studio export or a COCO file."""

import json
from typing import Any

from kiteray.data.listing import SPLIT_NAMES
from kiteray.errors import InputError
from kiteray.tables import Table


def parse_document(name: str, text: str) -> Table | None:
    """Read a JSON document as a table, or return None if the text is JSON Lines."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith("["):
            raise InputError(f"{name} is not valid JSON ({error})") from error
        return None
    try:
        records = _records(document)
        keys = dict.fromkeys(key for record in records for key in record)
        table = Table(name, {key: [record.get(key) for record in records] for key in keys})
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            f"{name} is not a list of records, a mapping to labels, or a COCO or Label Studio file"
        ) from error
    if not table.rows:
        raise InputError(f"{name} has no rows")
    return table


def _records(document: Any) -> list[dict[str, Any]]:
    if isinstance(document, list):
        return [_record(item) for item in document]
    if {"images", "annotations", "categories"} <= document.keys():
        return _coco(document)
    lists = [value for value in document.values() if isinstance(value, list) and value]
    if len(lists) == 1 and isinstance(lists[0][0], dict | list):  # records under a key such as "annotations"
        return _records(lists[0])
    if len(lists) == len(document) and sum(map(len, lists)) == len({str(item) for own in lists for item in own}):
        column = "split" if all(key.casefold() in SPLIT_NAMES for key in document) else "label"
        return [{"image": image, column: key} for key, images in document.items() for image in images]
    return [
        {"image": key} | (value if isinstance(value, dict) else {"label": value}) for key, value in document.items()
    ]


def _record(item: Any) -> dict[str, Any]:
    if isinstance(item, list):
        return dict(zip(("image", "label"), item, strict=True))
    if not (isinstance(item.get("data"), dict) and "annotations" in item):
        return item
    # A Label Studio task, whose last annotation is the one that stands.
    kept = [each for each in item["annotations"] if not each.get("was_cancelled")]
    results = kept[-1]["result"] if kept else []
    labels = [label for result in results for label in result["value"].get(result["type"], ())]
    return item["data"] | {"label": labels or None}


def _coco(document: dict[str, Any]) -> list[dict[str, Any]]:
    names = {category["id"]: category["name"] for category in document["categories"]}
    labels: dict[Any, dict[str, None]] = {}
    for annotation in document["annotations"]:
        labels.setdefault(annotation["image_id"], {})[names[annotation["category_id"]]] = None
    return [
        {"image": image["file_name"], "label": list(labels.get(image["id"], ())) or None}
        for image in document["images"]
    ]
