"""Telling numbers that measure something from numbers that stand for classes."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from kiteray.data.sources.folder_names import words_in
from kiteray.tables import all_numbers, numeral
from kiteray.tasks import CLASSIFICATION, REGRESSION
from kiteray.tasks.base import Task

QUANTITY_WORDS = """age boneage count total amount quantity qty price cost salary income year days months weeks hours
    minutes seconds duration score rating mos popularity likes views votes weight mass height length width depth area
    volume diameter radius thickness distance altitude elevation angle degrees speed temperature pressure humidity
    density concentration yield percent percentage pct calorie kcal bmi mileage kg gram cm mm km usd eur"""
CLASS_WORDS = """id idx class classes cls category code species breed genus taxon type kind group bin bucket
    cluster identity digit character letter folder"""
TASK_BY_WORD: dict[str, Task] = {
    **{word + plural: REGRESSION for word in QUANTITY_WORDS.split() for plural in ("", "s")},
    **{word + ending: CLASSIFICATION for word in CLASS_WORDS.split() for ending in ("", "s", "id")},
}
COUNTING = ("n", "num", "number", "nb", "no", "count")
MOST_FRACTIONAL_CLASSES = 50
FEW_CLASSES = 20
MOST_ALONE = 0.05
"""Up to this share of the images may be the only one of their class, and so be dropped, without a question."""
SMOOTH = 0.8
NEARLY_ALL = 0.9


def task_of_numbers(column: str, texts: Sequence[str], numbers: Sequence[float]) -> Task | None:
    """The task that a column of numbers is meant for, or None if neither its name nor its values show it."""
    counts = Counter(numbers)
    is_whole = all(number.is_integer() for number in counts)
    if not is_whole and len(set(texts)) > min(MOST_FRACTIONAL_CLASSES, len(texts) / 2):
        return REGRESSION
    if len(counts) < 3:
        return CLASSIFICATION
    if named := _task_by_name(column):
        return named
    if any(len(text) > 1 and text.isdigit() and text.startswith("0") for text in texts):
        return CLASSIFICATION
    values = sorted(counts)
    sizes = np.array([counts[value] for value in values])
    alone = np.sum(sizes == 1) / len(numbers)
    if not is_whole:
        return CLASSIFICATION if alone <= MOST_ALONE else None
    return CLASSIFICATION if _are_class_ids(list(map(int, values)), sizes, alone) else None


def stray_cell(column: str, texts: Sequence[str]) -> int | None:
    """The first row that is no number, such as `90+` or `$12`, in a column that otherwise holds a quantity."""
    filled = [text for text in texts if numeral(text)]
    strays = {text for text in set(filled) if not all_numbers([text])}
    plain = [text for text in filled if text not in strays]
    if len(plain) > NEARLY_ALL * len(filled):
        is_quantity = task_of_numbers(column, plain, all_numbers(plain)) is not CLASSIFICATION
    else:
        with_digits = sum(any(map(str.isdigit, text)) for text in strays)
        is_quantity = with_digits > FEW_CLASSES and _task_by_name(column) is REGRESSION
    return next((row for row, text in enumerate(texts) if text in strays), None) if is_quantity else None


def _task_by_name(column: str) -> Task | None:
    """The last telling word decides, as in `age_group` and `species_count`."""
    words = words_in(column)
    if len(words) > 1 and words[0] in COUNTING and words[-1] not in ("id", "class"):
        return REGRESSION
    return next((TASK_BY_WORD[word] for word in reversed(words) if word in TASK_BY_WORD), None)


def _are_class_ids(values: Sequence[int], sizes: np.ndarray, alone: float) -> bool:
    """`sizes` counts the images of each of the ascending `values`, and `alone` is the share that have theirs alone."""
    filled = len(values) / (values[-1] - values[0] + 1)
    is_numbering = values[0] in (0, 1) and filled >= 0.9
    if len(values) <= FEW_CLASSES:
        return alone <= MOST_ALONE or values[-1] <= FEW_CLASSES or np.sum(sizes == 1) < 3
    if sizes.min() > 1 and np.ptp(sizes) <= 1:  # nothing that is measured comes out so even
        return True
    if is_numbering:
        # A measurement has gaps where it is rare, and about as many images at neighbouring values.
        return (alone <= MOST_ALONE or (filled == 1 and alone < 0.5)) and not _is_smooth(sizes)
    is_scattered = filled < 0.25 and math.gcd(*np.diff(values).tolist()) == 1
    return is_scattered and alone <= MOST_ALONE / 5 and not _is_smooth(sizes)


def _is_smooth(sizes: np.ndarray) -> bool:
    """Whether each count is near its neighbour's, other than because the classes were numbered by size."""
    if (np.diff(sizes) <= 0).all():
        return False
    deviations = np.log(sizes) - np.log(sizes).mean()
    return bool(deviations[1:] @ deviations[:-1] > SMOOTH * (deviations @ deviations))
