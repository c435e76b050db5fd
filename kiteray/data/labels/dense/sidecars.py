"""Reading the annotation files of the formats that have one for each picture."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from kiteray.data.labels.dense.class_names import CLASS_FILE
from kiteray.data.labels.dense.picture_listing import Remarks
from kiteray.data.labels.dense.splits import SPLIT_LIST
from kiteray.data.labels.dense_formats import annotation_text
from kiteray.data.labels.survey import Survey
from kiteray.data.listing import Unreadable
from kiteray.data.sources.pairing import pair

NOT_SIDECAR = re.compile(r"(readme|licen[cs]e)[^/]*$", re.I)


def read_sidecars(survey: Survey, sidecars: Sequence[str], remarks: Remarks) -> Iterator[tuple[str, str, str]]:
    """Yield each picture with its file's path and text, and record the files that lack a picture."""
    suffix, folders = posixpath.splitext(sidecars[0])[1].lower(), set(map(posixpath.dirname, sidecars))
    beside = [
        path for path in survey.tree.others if path.lower().endswith(suffix) and posixpath.dirname(path) in folders
    ]
    pictures = pair(beside, survey.tree.images)
    for path in beside:
        if path not in pictures and not any(other.search(path) for other in (CLASS_FILE, SPLIT_LIST, NOT_SIDECAR)):
            remarks.skip(path, "its picture is missing")
    for path, data in survey.tree.read(list(pictures)):
        if isinstance(data, Unreadable):
            remarks.skip(path, str(data), pictures[path])
        elif "\0" in (text := annotation_text(data)):
            remarks.skip(path, "not UTF-8 text", pictures[path])
        else:
            yield pictures[path], path, text
