"""Naming the lists of classes and of splits that a target holds and its listing does not follow."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from kiteray.data.labels.dense.class_names import small_texts
from kiteray.data.labels.dense_formats import is_utf8
from kiteray.data.labels.recognisers.sheet_sets import SheetSet
from kiteray.data.labels.survey import Survey
from kiteray.data.listing import Listing
from kiteray.data.sources.folder_names import is_train_and_val, only_split_in
from kiteray.data.sources.folders import stem_of
from kiteray.errors import abbreviate

CLASS_LIST = re.compile(
    r"(^|[/_.-])(classes|categories|(class|label|cat|category)[_-]?(names?|list|dict|\w*map|index|ind|to_\w+))"
    r"\.(txt|csv|tsv|json|pbtxt|ya?ml)$|(^|/)id2label\.json$"
    r"|(^|/)(class|labels?|names|synsets?)\.(txt|csv|json)$|\.(names|labels)$",
    re.I,
)
LEAST_AGREEING = 0.9


def unused_list_warnings(survey: Survey, sets: Sequence[SheetSet], listing: Listing) -> Iterator[str]:
    """Warn of each list that nothing in the listing mentions yet."""
    said = " ".join([listing.labels_from, *listing.notes, *listing.warnings])
    for path, cause in _class_lists(survey, listing):
        if path not in said:
            yield f"Not used: the class names in {path}, {cause}."
    if paths := [path for path in _split_lists(sets, listing) if path not in said]:
        yield (
            f"Not used: the splits in {abbreviate(paths)}. To use lists of splits, keep one for each split, named as "
            "train.txt and val.txt are, and no folders of splits."
        )


def _class_lists(survey: Survey, listing: Listing) -> Iterator[tuple[str, str]]:
    """The lists that lack most of the listing's classes, each with a phrase that says so."""
    # A table of class numbers fits numbered images by chance.
    sheets = {sheet.path for sheet in survey.sheets if not all(map(str.isdigit, sheet.table.texts(sheet.image_column)))}
    paths = [path for path in survey.tree.others if CLASS_LIST.search(path) and path not in sheets]
    labels = {entry.label for entry in listing.entries if entry.label is not None} if paths else set()
    classes = {name for label in labels for name in listing.task.names_in(label)} - {"background"}
    for path, text in small_texts(survey.tree, paths) if classes else ():
        # A number in the list is no sign that its name was used, unless the list holds nothing else.
        has_words, words = any(map(str.isalpha, text)), _plain(text)
        found = sum(_plain(name) in words and not (name.isdigit() and has_words) for name in classes)
        if 2 * found <= len(classes):
            differing = f"since the classes are {abbreviate(sorted(classes), 3)}"
            yield path, differing if is_utf8(text) else "which is not UTF-8 text"


def _plain(text: str) -> str:
    return " ".join(["", *re.findall(r"[^\W_]+", text.casefold()), ""])


def _split_lists(sets: Sequence[SheetSet], listing: Listing) -> Iterator[str]:
    """The sheets whose splits the labelled images do not have."""
    used = (
        {entry.locator: entry.split or "train" for entry in listing.entries if entry.label is not None} if sets else {}
    )
    for each in sets:
        for sheet in each.sheets:
            named = only_split_in(posixpath.basename(sheet.path))
            own = [(used[file], each.splits.get(file, named)) for file in sheet.rows_by_file if file in used]
            # A list of training images alone gives no splits, and the others may take their part out of it.
            held_out = [taken == listed for taken, listed in own if listed not in (None, "train")]
            if sum(held_out) < LEAST_AGREEING * len(held_out) and not is_train_and_val(stem_of(sheet.path)):
                yield sheet.path
