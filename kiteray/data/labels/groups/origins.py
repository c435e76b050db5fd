"""Recognising the columns and the paths that say where each image comes from, such as its patient or its video."""

import re
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Any

from kiteray.data.listing import Entry
from kiteray.data.sources.folder_names import words_in
from kiteray.tables import MINUS_ONE, MISSING_NUMBERS, Table, text_of


class Level(IntEnum):
    """What a column identifies, in the order in which columns are trusted. Parts may be numbered within a whole."""

    INDIVIDUAL = 0
    RECORDING = 1
    PART = 2
    PLACE = 3


NOUNS = {
    Level.INDIVIDUAL: """patient pat pt subject subj person participant individual identity speaker writer signer actor
        author artist photographer user driver donor volunteer animal mouse plant tree vehicle product item mrn cow dog
        fish""",
    Level.RECORDING: """case study exam examination accession encounter visit session video vid movie recording slide
        wsi specimen biopsy scan volume document doc observation group episode sample eye""",
    Level.PART: "lesion nodule tumor tumour series clip sequence seq scene shot burst track tracklet",
    Level.PLACE: """site location loc hospital clinic center centre institution station camera cam trap deployment farm
        field""",
}
LEVELS = {noun: level for level, nouns in NOUNS.items() for noun in nouns.split()}
# Alone, these are as likely to name a kind of thing or a measurement.
NEED_ID_WORD = frozenset(
    """pat pt identity user animal mouse plant tree vehicle product item scan volume doc group tumor tumour nodule shot
    loc cow dog fish sample eye field""".split()  # noqa: SIM905
)
# Alone, these may hold kinds, such as indoor and outdoor, so their values must look like ids.
MAY_HOLD_KINDS = frozenset(
    """subject person case study exam examination specimen biopsy document observation lesion series sequence scene
    site location center centre camera""".split()  # noqa: SIM905
)
ID_WORD = "id|uid|uuid|guid|identifier|no|nr|num|number|name|code|barcode|key|index|idx|instance|hash|ref"
FILE_WORD = "file|path|folder|dir|url"
QUALIFIER = "source|src|orig|original|parent|anon|anonymous|unique|camera|trap|whole"
NAME = re.compile(rf"(?:{QUALIFIER})*(id)?({'|'.join(LEVELS)})((?:{ID_WORD}|{FILE_WORD})*)")
BODY_PARTS = frozenset(
    """head neck face scalp torso trunk back chest abdomen arm leg hand foot extremity lung liver colon skin breast
    anatom anatomical body""".split()  # noqa: SIM905
)
PATH_NOUNS = ("patient", "subject", "participant", "person", "video", "clip", "lesion")
IN_A_PATH = re.compile(rf"(?<![a-z])({'|'.join(PATH_NOUNS)})[ _-]?(?:id[ _-]?)?0*(\d++)(?!\.\w+$)")
LEAST_NAMED_IDS = 8
NO_ID = {"", "unk", "missing", *MISSING_NUMBERS, *MINUS_ONE}


def level_of(column: str) -> Level | None:
    """What a column identifies, going by its name. `patient_age` identifies nothing."""
    found = _parse(column)
    return LEVELS[found[0]] if found else None


def is_plainly_origin(column: str) -> bool:
    """Whether a column's name leaves no doubt that it holds such ids, as `video_id` does and `scene` does not."""
    noun, id_words = _parse(column) or ("", "")
    return noun in ("patient", "video") or bool(noun and id_words.endswith("id"))


def origin_columns(table: Table) -> list[str]:
    """The columns that are named for an origin, and hold plain values. `table` need only hold the first rows."""
    return [
        column
        for column, cells in table.columns.items()
        if _parse(column) and not any(isinstance(cell, bytes | dict | list | tuple) for cell in cells[:100])
    ]


def read_origins(table: Table, rows: Mapping[Any, int], leave_out: Iterable[str | None]) -> dict[str, dict[Any, str]]:
    """Read a listing's `origins`, given the row of each image's locator."""
    origins = {}
    for column in sorted(set(origin_columns(table)) - set(leave_out)):
        texts = [text_of(cell).casefold().removesuffix(".0") for cell in table.columns[column]]
        if _are_ids(column, set(texts) - NO_ID):
            origins[column] = {locator: texts[row] for locator, row in rows.items() if texts[row] not in NO_ID}
    return origins


def origins_in_paths(entries: Sequence[Entry]) -> dict[str, dict[Any, str]]:
    """Read a listing's `origins` from paths such as `patient7/1.png`. In `person_7.png`, the number is the image's."""
    origins: dict[str, dict[Any, str]] = {}
    paths = "\n".join([entry.path for entry in entries]).lower()
    if any(noun in paths for noun in PATH_NOUNS):  # which spares most targets the pattern
        for entry in entries:
            if found := IN_A_PATH.search(entry.path.lower()):  # only the first, since the next may count within it
                origins.setdefault(found[1], {})[entry.locator] = found[2]
    return origins


def _parse(column: str) -> tuple[str, str] | None:
    """The noun in a column's name, and the words that mark it as an id."""
    words = words_in(column.replace("#", " no"))
    for start in range(len(words)):
        if found := NAME.fullmatch("".join(words[start:])):
            noun, id_words = found[2], found[3] or found[1] or ""
            # Any words may lead up to an id, as in `tcga_case_id`, but `has_lesion` and `tumour_site_name` are none.
            is_qualified = not start or (id_words.endswith("id") and BODY_PARTS.isdisjoint(words))
            return (noun, id_words) if is_qualified and (id_words or noun not in NEED_ID_WORD) else None
    return None


def _are_ids(column: str, values: set[str]) -> bool:
    noun, id_words = _parse(column) or ("", "")
    if id_words.endswith("id"):
        return bool(values)
    if values <= {"0", "1", "true", "false", "yes", "no"}:
        return False
    if noun not in MAY_HOLD_KINDS or all(re.search(rf"\d|^(?:{noun}[\W_]*)?\w$", value) for value in values):
        return True
    body_parts = sum(not BODY_PARTS.isdisjoint(words_in(value)) for value in values)
    return len(values) >= LEAST_NAMED_IDS and 4 * body_parts < len(values)
