"""COCO's mean average precision, by pycocotools, from a row of detections for each picture."""

import threading
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from kiteray.keys import digest
from kiteray.tasks.dense_labels import Boxes, Size
from kiteray.tasks.metrics import Counts

MOST_BOXES = 100  # of a picture, as in COCO
THRESHOLD = 0.5
"""The score from which a box is predicted. Mean average precision does not depend on it."""
CORNERS = ("x_min", "y_min", "x_max", "y_max")

_SILENCING = threading.Lock()


def box_row(detections: np.ndarray, loss: float) -> np.ndarray:
    """Make a picture's row: its loss, and then the corners, score and class of each detection, padded with zeros."""
    return np.hstack([loss, detections.ravel(), np.zeros(6 * (MOST_BOXES - len(detections)))], dtype=np.float32)


def detections_in(row: np.ndarray, threshold: float = 0) -> np.ndarray:
    found = row[1:].reshape(-1, 6)
    return found[found[:, 4] > threshold]


def named_boxes(detections: np.ndarray, names: Sequence[str], size: Size | None = None) -> list[dict[str, Any]]:
    """Describe detections, in the pixels of a picture of this size, or else in shares of the picture."""
    corners = (detections[:, :4].astype(float) * np.tile(size or (1, 1), 2)).round(1 if size else 4).tolist()
    return [
        {"label": names[int(number)], "probability": round(score, 4), **dict(zip(CORNERS, own, strict=True))}
        for own, (score, number) in zip(corners, detections[:, 4:].tolist(), strict=True)
    ]


class _ClassMatches(NamedTuple):
    """One class's detections, the surest first. `right` and `wrong` have a row for each IoU threshold."""

    pictures: np.ndarray
    scores: np.ndarray
    right: np.ndarray
    wrong: np.ndarray
    objects: np.ndarray
    """How many each picture has."""


class Evaluation:
    """Detections that pycocotools has matched to the true boxes, at IoUs from 0.5 to 0.95."""

    def __init__(self, rows: np.ndarray, labels: Sequence[Boxes]) -> None:
        from pycocotools import coco, cocoeval

        self._pictures, self._classes = len(labels), len(labels[0].classes)
        self._resampled: dict[str, float] = {}
        true, found = [], []
        for picture, (row, label) in enumerate(zip(rows, labels, strict=True)):
            own = detections_in(row).tolist()
            found += [_annotation(picture, each[:4], each[5], score=each[4]) for each in own]
            true += [_annotation(picture, *each) for each in zip(label.corners.tolist(), label.numbers, strict=True)]
            true += [
                _annotation(picture, corners, number, iscrowd=1)
                for corners in label.ignored.tolist()
                for number in {each[5] for each in own}
            ]
        # pycocotools prints its progress. Redirecting standard output would silence other threads too.
        with (
            _SILENCING,
            mock.patch.object(coco, "print", create=True),
            mock.patch.object(cocoeval, "print", create=True),
        ):
            self._coco = cocoeval.COCOeval(self._data_set(true), self._data_set(found), "bbox")
            self._coco.params.areaRng, self._coco.params.maxDets = self._coco.params.areaRng[:1], [MOST_BOXES]
            self._coco.evaluate()
            self._coco.accumulate()
        self.by_class: np.ndarray = self._coco.eval["precision"].mean(axis=(0, 1)).ravel()
        """Each class's average precision, or -1 if no picture has it."""

    @property
    def value(self) -> float:
        return _mean(self.by_class[self.by_class >= 0].tolist())

    def counts(self) -> Counts:
        """Count each class's true boxes, those predicted at the `THRESHOLD`, and those of them right at IoU 0.5."""
        columns = []
        for each in self._matches:
            right, wrong = (flags[0, each.scores > THRESHOLD].sum() for flags in (each.right, each.wrong))
            columns.append((each.objects.sum(), right + wrong, right))
        return Counts(*np.array(columns).T)

    def resampled(self, pictures: np.ndarray) -> float:
        """Give the `value` of some pictures, which may repeat. pycocotools would take minutes for a bootstrap."""
        if (key := digest(pictures.tobytes())) not in self._resampled:
            weights = np.bincount(pictures, minlength=self._pictures)
            own = [self._average_precision(each, weights) for each in self._matches if each.objects @ weights]
            self._resampled[key] = _mean(own)
        return self._resampled[key]

    def _average_precision(self, matches: _ClassMatches, weights: np.ndarray) -> float:
        right, wrong = (np.cumsum(each * weights[matches.pictures], axis=1) for each in (matches.right, matches.wrong))
        precision = np.maximum.accumulate((right / np.maximum(right + wrong, 1))[:, ::-1], axis=1)[:, ::-1]
        recalls = self._coco.params.recThrs
        reached = np.searchsorted(recalls, np.arange((objects := matches.objects @ weights) + 1) / objects, "right")
        return float((precision * np.diff(reached[right], axis=1, prepend=0)).sum(axis=1).mean() / len(recalls))

    @cached_property
    def _matches(self) -> list[_ClassMatches]:
        return [
            self._matches_of([each for each in self._coco.evalImgs[start : start + self._pictures] if each])
            for start in range(0, self._classes * self._pictures, self._pictures)
        ]

    def _matches_of(self, results: list[dict[str, Any]]) -> _ClassMatches:
        objects, none = np.zeros(self._pictures, int), np.zeros((len(self._coco.params.iouThrs), 0))
        for each in results:
            objects[each["image_id"]] = np.sum(each["gtIgnore"] == 0)
        pictures = np.array([each["image_id"] for each in results for _ in each["dtScores"]], int)
        scores = np.array([score for each in results for score in each["dtScores"]])
        order = np.argsort(-scores, kind="stable")
        matched, ignored = (
            np.hstack([none, *(each[name] for each in results)])[:, order] > 0 for name in ("dtMatches", "dtIgnore")
        )
        return _ClassMatches(pictures[order], scores[order], matched & ~ignored, ~matched & ~ignored, objects)

    def _data_set(self, annotations: list[dict[str, Any]]) -> Any:
        from pycocotools.coco import COCO

        data = COCO()
        data.dataset = {
            "images": [{"id": number} for number in range(self._pictures)],
            "categories": [{"id": number} for number in range(self._classes)],
            "annotations": [each | {"id": number} for number, each in enumerate(annotations, 1)],  # 0 means no match
        }
        data.createIndex()
        return data


def evaluation_of(rows: np.ndarray, labels: np.ndarray) -> Evaluation:
    """Match the rows' detections, unless that was done lately, as it is for a value, its interval and its leads."""
    return _evaluation_of(rows.astype(np.float32).tobytes(), tuple(labels), labels[0].classes)


@lru_cache(maxsize=4)
def _evaluation_of(rows: bytes, labels: tuple[Boxes, ...], classes: tuple[str, ...]) -> Evaluation:
    """`classes` is part of the key, since labels are equal whatever theirs are."""
    return Evaluation(np.frombuffer(rows, np.float32).reshape(len(labels), -1), labels)


def _annotation(picture: int, corners: Sequence[float], number: float, **more: float) -> dict[str, Any]:
    left, top, right, bottom = corners
    box = [left, top, right - left, bottom - top]
    return {"image_id": picture, "category_id": int(number), "bbox": box, "area": box[2] * box[3], "iscrowd": 0} | more


def _mean(values: Sequence[float]) -> float:
    return float(np.mean(values)) if values else 0.0
