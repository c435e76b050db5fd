"""Detection: each image has any number of boxes, each with one class."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kiteray.scores.labels import BACKGROUND, EDGE
from kiteray.tasks.base import SaveMask
from kiteray.tasks.calibration import THRESHOLD, Answers, Scaling, best_cut, fit_platt, logit, sigmoid
from kiteray.tasks.dense.task import DenseTask, Region, dealt_over_classes
from kiteray.tasks.dense_labels import Boxes
from kiteray.tasks.detection.box_metrics import CORNERS, detections_in, evaluation_of, named_boxes
from kiteray.tasks.metrics import MEAN_AVERAGE_PRECISION, Counts

OBJECTS, BACKGROUNDS, EDGES = 5, 3, 4  # of each picture's regions
TRIES = 50
MOST_BACKGROUND_IOU = 0.3
MOST_OFFSET = 0.3  # of the box's side
EDGE_WIDTH = 0.3
UNCUT_SHARE = 0.95  # of each class's objects, which some tile shows whole


class Detection(DenseTask):
    name = "detection"
    metrics = (MEAN_AVERAGE_PRECISION,)
    has_threshold = True
    annotation_formats = ("coco", "yolo", "pictures")
    least_side = 8  # the head's finest stride
    judging_seconds = 0.015
    amount_noun = "boxes"
    region_noun = "boxes"
    own_scores = ("probe-offset",)

    def new_head(self, widths: Sequence[int], outputs: int, size: int) -> Any:
        from kiteray.tasks.detection.head import BoxHead

        return BoxHead(widths, outputs, size)

    def whole_head(self, outputs: int, size: int) -> Any:
        from kiteray.tasks.detection.head import WholeBoxHead

        return WholeBoxHead(outputs, size)

    def describe(self, names: int) -> str:
        return f"with boxes of {names:,} {'class' if names == 1 else 'classes'}"

    def draw_regions(self, label: Boxes, generator: np.random.Generator) -> Iterator[Region]:
        """Draw objects, background boxes, and strips along edges that were moved off their objects."""
        chosen = dealt_over_classes(label.numbers, OBJECTS, generator)
        for index in chosen:
            yield (*label.corners[index], label.numbers[index], 0)
        for corners in _background_boxes(label, generator)[:BACKGROUNDS]:
            yield *corners, BACKGROUND, 0
        for index, side in zip(np.resize(chosen, EDGES if len(chosen) else 0), generator.permutation(4), strict=False):
            yield _moved_edge(label.corners[index], side, generator.uniform(-MOST_OFFSET, MOST_OFFSET))

    def measure(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        return evaluation_of(outputs, labels).value

    def log_likelihood(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        """A detector has none, so its loss breaks ties."""
        return -float(outputs[:, 0].mean())

    def resampled(self, outputs: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], float]:
        return evaluation_of(outputs, labels).resampled

    def counts(self, outputs: np.ndarray, labels: np.ndarray) -> Counts:
        return evaluation_of(outputs, labels).counts()

    def by_class(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = evaluation_of(outputs, labels).by_class
        return np.bincount(np.hstack([np.unique(each.numbers) for each in labels]), minlength=len(values)), values

    def class_details(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
        evaluation = evaluation_of(outputs, labels)
        return {"ap50": evaluation.ap50, "count_error": evaluation.count_errors()}

    def object_sides(self, labels: np.ndarray) -> dict[str, float]:
        return {name: float(np.median(own.prod(axis=1) ** 0.5)) for name, own in _extents_by_class(labels).items()}

    def uncut_extent(self, labels: np.ndarray) -> np.ndarray:
        large = [np.quantile(own, UNCUT_SHARE, axis=0) for own in _extents_by_class(labels).values()]
        return np.max([np.zeros(2), *large], axis=0)

    def coco_objects(self, prediction: Any, names: Sequence[str]) -> list[dict[str, Any]]:
        def annotation(box: dict[str, Any]) -> dict[str, Any]:
            left, top, right, bottom = (box[name] for name in CORNERS)
            width, height = round(right - left, 1), round(bottom - top, 1)
            place = {"bbox": [left, top, width, height], "area": round(width * height, 2)}
            return {"category_id": names.index(box["label"]) + 1, "score": box["probability"], **place}

        return [each for each in map(annotation, prediction) if each["area"]]

    def badness(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Give one less each picture's F1."""
        found, true = self.answers(outputs, labels), np.array([len(label.numbers) for label in labels])
        predicted, right = (np.bincount(found.rows, weights, len(labels)) for weights in (None, found.is_right))
        return (true + predicted - 2 * right) / np.maximum(true + predicted, 1)

    def calibration(self, outputs: np.ndarray, labels: np.ndarray) -> Scaling:
        found = evaluation_of(outputs, labels).answers(0)
        return fit_platt(logit(found.confidence), found.is_right)

    def choose_cut(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        evaluation = evaluation_of(outputs, labels)
        return best_cut(lambda cut: (counts := evaluation.counts(sigmoid(cut))).macro(counts.f1))

    def rescaled(self, outputs: np.ndarray, scaling: Scaling) -> np.ndarray:
        rows = outputs.copy()
        scores = rows[:, 5::6]
        scores[scores > 0] = sigmoid(scaling(logit(scores[scores > 0])))
        return rows

    def answers(self, outputs: np.ndarray, labels: np.ndarray, threshold: float = THRESHOLD) -> Answers:
        return evaluation_of(outputs, labels).answers(threshold)

    def decode(self, outputs: np.ndarray, names: Sequence[str], threshold: float = THRESHOLD) -> list[Any]:
        return [named_boxes(detections_in(row, threshold), names) for row in outputs]

    def plain(self, label: Boxes) -> list[dict[str, Any]]:
        return named_boxes(np.c_[label.corners, np.ones(len(label.numbers)), label.numbers], label.classes)

    def prediction_columns(
        self, paths: Sequence[str], predictions: Any, names: Sequence[str], threshold: float, save_mask: SaveMask
    ) -> tuple[dict[str, Any], Sequence[float | None]]:
        """Give a row for each box, and one with a path alone for a picture that has none."""
        rows = [{"path": path} | box for path, boxes in zip(paths, predictions, strict=True) for box in boxes or [{}]]
        types = dict.fromkeys(("path", "label"), pa.string()) | dict.fromkeys(("probability", *CORNERS), pa.float64())
        columns = {name: pa.array([row.get(name) for row in rows], kind) for name, kind in types.items()}
        return columns, [row.get("probability") for row in rows]


def _extents_by_class(labels: np.ndarray) -> dict[str, np.ndarray]:
    """Give the widths and the heights of the boxes of each class that occurs."""
    extents = np.concatenate([each.corners[:, 2:] - each.corners[:, :2] for each in labels])
    numbers = np.concatenate([each.numbers for each in labels])
    return {labels[0].classes[each]: extents[numbers == each] for each in np.unique(numbers)}


def _background_boxes(label: Boxes, generator: np.random.Generator) -> np.ndarray:
    """Boxes that match no object. They have the objects' sizes, so that size does not give them away."""
    from pycocotools import mask as coco

    def with_sizes(corners: np.ndarray) -> np.ndarray:
        return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).astype(float)

    objects = with_sizes(label.corners)
    sizes = generator.choice(objects[:, 2:], TRIES) if len(objects) else generator.uniform(0.05, 0.4, (TRIES, 2))
    sizes *= np.linspace(1, 0.3, TRIES)[:, None]  # a crowded picture has room only for smaller ones
    tried = np.hstack([generator.random((TRIES, 2)) * (1 - sizes), sizes])
    if len(taken := np.vstack([objects, with_sizes(label.ignored)])):
        is_crowd = np.r_[np.zeros(len(objects)), ~label.is_difficult]  # any part of a crowd counts as a match
        tried = tried[coco.iou(tried, taken, is_crowd.astype(np.uint8)).max(axis=1) < MOST_BACKGROUND_IOU]
    return np.hstack([tried[:, :2], tried[:, :2] + tried[:, 2:]])


def _moved_edge(corners: np.ndarray, side: int, offset: float) -> Region:
    """The strip along one side of a box, after that side has moved outwards by `offset` of the box's length."""
    axis, strip = side % 2, corners.astype(float)
    length = strip[axis + 2] - strip[axis]
    edge = strip[side] + (1 if side > 1 else -1) * offset * length
    strip[[axis, axis + 2]] = edge - EDGE_WIDTH * length / 2, edge + EDGE_WIDTH * length / 2
    left, top, right, bottom = strip.clip(0, 1)
    return left, top, right, bottom, EDGE, offset


DETECTION = Detection()
