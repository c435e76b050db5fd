"""COCO's mean average precision, as pycocotools computes it, from a row of detections for each picture."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from kiteray.batches import batched
from kiteray.keys import digest
from kiteray.tasks.calibration import THRESHOLD, Answers
from kiteray.tasks.dense_labels import EVERY_CLASS, Boxes, Size
from kiteray.tasks.metrics import Counts

USUAL_BOXES = 100  # that are judged of a picture, as in COCO
BOXES_AN_OBJECT = 2  # where that is more, since a limit near the true count would hide a model's misses and extras
CORNERS = ("x_min", "y_min", "x_max", "y_max")

_SILENCING = threading.Lock()


def judged_boxes(label: Boxes) -> int:
    """Give the most detections that count for a picture."""
    return max(USUAL_BOXES, BOXES_AN_OBJECT * len(label.numbers))


def box_row(detections: np.ndarray, loss: float, places: int = USUAL_BOXES) -> np.ndarray:
    """Make a picture's row: its loss, and then the corners, score and class of each detection, padded with zeros."""
    return np.hstack([loss, detections.ravel(), np.zeros(6 * (places - len(detections)))], dtype=np.float32)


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
    """One class's detections, the surest first."""

    pictures: np.ndarray
    scores: np.ndarray
    places: np.ndarray
    """Those of the detections that match a box at some IoU. `right` and `ignored` have a row of them for each IoU."""
    right: np.ndarray
    ignored: np.ndarray
    objects: np.ndarray
    """How many each picture has."""


class BoxEvaluation:
    """Detections that are matched to the true boxes by COCO's rule, at IoUs from 0.5 to 0.95."""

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
                _annotation(picture, corners, number, iscrowd=not is_difficult, difficult=is_difficult)
                for corners, excused, is_difficult in zip(
                    label.ignored.tolist(), label.ignored_numbers, label.is_difficult, strict=True
                )
                for number in {each[5] for each in own}
                if excused in (number, EVERY_CLASS)
            ]
        # pycocotools prints its progress. Redirecting standard output would silence other threads too.
        with (
            _SILENCING,
            mock.patch.object(coco, "print", create=True),
            mock.patch.object(cocoeval, "print", create=True),
        ):
            result = _evaluator(self._data_set(true), self._data_set(found))
            result.params.areaRng, result.params.maxDets = result.params.areaRng[:1], [rows.shape[1] // 6]
            result.evaluate()
            result.accumulate()
        self.by_class: np.ndarray = result.eval["precision"].mean(axis=(0, 1)).ravel()
        """Each class's average precision, or -1 if no picture has it."""
        self.ap50: np.ndarray = result.eval["precision"][0].mean(axis=0).ravel()
        """The same at an IoU of 0.5 alone."""
        self._recalls, thresholds = result.params.recThrs, len(result.params.iouThrs)
        self._matches = [
            self._matches_of(list(filter(None, own)), thresholds) for own in batched(result.evalImgs, len(labels))
        ]

    @property
    def value(self) -> float:
        return _mean(self.by_class[self.by_class >= 0].tolist())

    def counts(self, threshold: float = THRESHOLD) -> Counts:
        """Count each class's true boxes, those predicted at the threshold, and those of them right at IoU 0.5."""
        columns = []
        for each in self._matches:
            sure = each.scores > threshold
            right, ignored = (flags[0, sure[each.places]].sum() for flags in (each.right, each.ignored))
            columns.append((each.objects.sum(), sure.sum() - ignored, right))
        return Counts(*np.array(columns).T)

    def answers(self, threshold: float) -> Answers:
        """List the boxes that are predicted at a threshold and not ignored. One is right at an IoU of 0.5."""
        columns = []
        for each in self._matches:
            is_right, is_kept = np.zeros(len(each.scores), bool), each.scores > threshold
            is_right[each.places], is_kept[each.places[each.ignored[0]]] = each.right[0], False
            columns.append((each.scores[is_kept], is_right[is_kept], each.pictures[is_kept]))
        return Answers(*map(np.concatenate, zip(*columns, strict=True)))

    def count_errors(self) -> np.ndarray:
        """Give each class's mean distance between a picture's true and predicted numbers of boxes."""
        errors = []
        for each in self._matches:
            is_kept = each.scores > THRESHOLD
            is_kept[each.places[each.ignored[0]]] = False
            errors.append(np.abs(np.bincount(each.pictures[is_kept], minlength=self._pictures) - each.objects).mean())
        return np.array(errors)

    def resampled(self, pictures: np.ndarray) -> float:
        """Give the `value` of some pictures, which may repeat. pycocotools would take minutes for a bootstrap.

        A class that these pictures lack keeps its value on all of them.
        """
        if (key := digest(pictures.tobytes())) not in self._resampled:
            weights = np.bincount(pictures, minlength=self._pictures)
            own = [
                self._average_precision(each, weights) if each.objects @ weights else whole
                for each, whole in zip(self._matches, self.by_class, strict=True)
                if whole >= 0
            ]
            self._resampled[key] = _mean(own)
        return self._resampled[key]

    def _average_precision(self, matches: _ClassMatches, weights: np.ndarray) -> float:
        """Precision peaks only at a right detection, so only those places are visited."""
        counted, objects = weights[matches.pictures], matches.objects @ weights
        seen = np.cumsum(counted)[matches.places] - np.cumsum(matches.ignored * counted[matches.places], axis=1)
        right = np.cumsum(matches.right * counted[matches.places], axis=1)
        precision = np.maximum.accumulate((right / np.maximum(seen, 1))[:, ::-1], axis=1)[:, ::-1]
        reached = np.searchsorted(self._recalls, np.arange(objects + 1) / objects, "right")
        return float((precision * np.diff(reached[right], axis=1, prepend=0)).sum(axis=1).mean() / len(self._recalls))

    def _matches_of(self, results: list[dict[str, Any]], thresholds: int) -> _ClassMatches:
        objects, none = np.zeros(self._pictures, int), np.zeros((thresholds, 0))
        for each in results:
            objects[each["image_id"]] = np.sum(each["gtIgnore"] == 0)
        pictures = np.array([each["image_id"] for each in results for _ in each["dtScores"]], int)
        scores = np.array([score for each in results for score in each["dtScores"]])
        order = np.argsort(-scores, kind="stable")
        matched, ignored = (
            np.hstack([none, *(each[name] for each in results)])[:, order] > 0 for name in ("dtMatches", "dtIgnore")
        )
        places = np.flatnonzero(matched.any(axis=0))
        right = (matched & ~ignored)[:, places]
        return _ClassMatches(pictures[order], scores[order], places, right, ignored[:, places], objects)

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


def _evaluator(true: Any, found: Any) -> Any:
    """Make pycocotools' evaluator, with quicker matching and the rule of Pascal VOC's devkit for difficult objects.

    A detection is ignored if the object of its class that it overlaps most, by ordinary IoU, is a difficult one.
    """
    from pycocotools.cocoeval import COCOeval

    class Evaluator(COCOeval):
        def computeIoU(self, imgId: Any, catId: Any) -> Any:
            overlaps: Any = super().computeIoU(imgId, catId)
            objects = self._gts[imgId, catId]
            is_difficult = np.array([each.get("difficult", False) for each in objects], bool)
            if len(overlaps) and is_difficult.any():
                overlaps[is_difficult[overlaps.argmax(axis=1), None] != is_difficult] = 0
                for each in compress(objects, is_difficult):  # as a crowd does, it may now excuse several detections
                    each.update(iscrowd=1, ignore=1)
            return overlaps

        def evaluateImg(self, imgId: Any, catId: Any, aRng: Any, maxDet: Any) -> Any:
            """Match as pycocotools does, whose own loop is ten times as slow on a picture of 300 objects."""
            objects, own = self._gts[imgId, catId], self._dts[imgId, catId]
            if not (objects or own):
                return None
            is_crowd, thresholds = np.array([each["iscrowd"] for each in objects], bool), self.params.iouThrs
            overlaps = np.reshape(self.ious[imgId, catId], (len(own), len(objects)))
            is_right = _matched(overlaps[:, ~is_crowd], thresholds)
            is_excused = overlaps[:, is_crowd].max(axis=1, initial=0) >= thresholds[:, None]
            return {
                "image_id": imgId,
                "dtScores": sorted((each["score"] for each in own), reverse=True),
                "dtMatches": is_right | is_excused,
                "dtIgnore": is_excused & ~is_right,
                "gtIgnore": is_crowd,
            }

    return Evaluator(true, found, "bbox")


def _matched(overlaps: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Mark, for each threshold, the detections that get an object, if each in turn takes its best free one."""
    is_right, is_taken = (np.zeros((len(thresholds), count), bool) for count in overlaps.shape)
    for detection in np.flatnonzero(overlaps.max(axis=1, initial=0) >= thresholds[0]):
        free = np.where(is_taken, 0, overlaps[detection, ::-1])  # of equal overlaps, COCO takes the last
        is_right[:, detection] = free.max(axis=1) >= thresholds
        is_taken[np.arange(len(thresholds)), free.argmax(axis=1)] |= is_right[:, detection]
    return is_right


def evaluation_of(rows: np.ndarray, labels: np.ndarray) -> BoxEvaluation:
    """Match the rows' detections, unless that was done lately, as it is for a value, its interval and its leads."""
    return _evaluation_of(rows.astype(np.float32).tobytes(), tuple(labels), labels[0].classes)


@lru_cache(maxsize=16)
def _evaluation_of(rows: bytes, labels: tuple[Boxes, ...], classes: tuple[str, ...]) -> BoxEvaluation:
    """`classes` is part of the key, since labels are equal whatever theirs are."""
    return BoxEvaluation(np.frombuffer(rows, np.float32).reshape(len(labels), -1), labels)


def _annotation(picture: int, corners: Sequence[float], number: float, **more: float) -> dict[str, Any]:
    left, top, right, bottom = corners
    box = [left, top, right - left, bottom - top]
    return {"image_id": picture, "category_id": int(number), "bbox": box, "area": box[2] * box[3], "iscrowd": 0} | more


def _mean(values: Sequence[float]) -> float:
    return float(np.mean(values)) if values else 0.0
