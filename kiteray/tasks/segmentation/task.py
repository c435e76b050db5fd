"""Segmentation: each pixel has one class, or is void."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kiteray.tasks.base import SaveMask
from kiteray.tasks.calibration import THRESHOLD, Scaling
from kiteray.tasks.dense.task import REGIONS, DenseTask, Region, dealt_over_classes
from kiteray.tasks.dense_labels import VOID, Mask
from kiteray.tasks.metrics import MEAN_IOU, Counts
from kiteray.tasks.segmentation import mask_metrics

GRID = 256  # points are the centres of so many cells a side
MEASURED_MASKS, MEASURING_GRID = 64, 512  # for the width of each class's regions


class Segmentation(DenseTask):
    name = "segmentation"
    metrics = (MEAN_IOU,)
    annotation_formats = ("coco", "pictures")
    least_side = 4  # the stride of its logits
    answers_per_image = 2  # a few regions of a rare class move the mean IoU
    amount_noun = "pixels"
    region_noun = "points"

    def new_head(self, widths: Sequence[int], outputs: int, size: int) -> Any:
        from kiteray.tasks.segmentation.head import MaskHead

        return MaskHead(widths, outputs, size)

    def whole_head(self, outputs: int, size: int) -> Any:
        from kiteray.tasks.segmentation.head import WholeMaskHead

        return WholeMaskHead(outputs, size)

    def describe(self, names: int) -> str:
        return f"with masks of {names:,} classes"

    def draw_regions(self, label: Mask, generator: np.random.Generator) -> Iterator[Region]:
        """Draw points, as evenly over the picture's classes as can be."""
        numbers = label.array((GRID, GRID)).ravel()
        for cell in dealt_over_classes(numbers, REGIONS, generator):
            x, y = (cell % GRID + 0.5) / GRID, (cell // GRID + 0.5) / GRID
            yield x, y, x, y, numbers[cell], 0

    def measure(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        counts = self.counts(outputs, labels)
        return counts.macro(mask_metrics.iou(counts))

    def log_likelihood(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        return -mask_metrics.mean_loss(outputs)

    def resampled(self, outputs: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], float]:
        return mask_metrics.resampled_mean_iou(outputs)

    def counts(self, outputs: np.ndarray, labels: np.ndarray) -> Counts:
        return mask_metrics.total_counts(outputs)

    def by_class(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = mask_metrics.iou(self.counts(outputs, labels))
        return np.bincount(self.occurrences(outputs, labels)[1], minlength=len(values)), values

    def object_sides(self, labels: np.ndarray) -> dict[str, float]:
        """Give the mean length of a class's runs of pixels, along rows and columns."""
        classes = labels[0].classes
        pixels, runs = np.zeros((2, len(classes) + 1))
        for label in labels[:MEASURED_MASKS]:
            numbers = label.array((MEASURING_GRID, MEASURING_GRID)) - VOID
            for lines in (numbers, numbers.T):
                pixels += np.bincount(lines.ravel(), minlength=len(pixels))
                runs += np.bincount(lines[np.diff(lines, prepend=-1) != 0], minlength=len(runs))
        own = zip(classes, pixels[1:].tolist(), runs[1:].tolist(), strict=True)
        return {name: amount / count / MEASURING_GRID for name, amount, count in own if count}

    def occurrences(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Go by the pixels that were compared, which a tiny object may not be among."""
        rows, classes = np.nonzero([mask_metrics.total_counts(row[None]).true for row in outputs])
        return rows, classes

    def badness(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.array([1 - self.measure(row[None], labels) for row in outputs])

    def calibration(self, outputs: np.ndarray, labels: np.ndarray) -> Scaling:
        return Scaling(mask_metrics.best_gain(outputs))

    def rescaled(self, outputs: np.ndarray, scaling: Scaling) -> np.ndarray:
        """No temperature changes a pixel's class."""
        return outputs

    def decode(self, outputs: np.ndarray, names: Sequence[str], threshold: float = THRESHOLD) -> list[Any]:
        return [_shares(mask_metrics.total_counts(row[None]).predicted, names) for row in outputs]

    def coco_objects(self, prediction: Any, names: Sequence[str]) -> list[dict[str, Any]]:
        """Give one object for each class in a mask but the background, as run lengths."""
        from pycocotools import mask as coco

        def annotation(number: int) -> dict[str, Any]:
            runs: Any = coco.encode(np.asfortranarray(prediction == number, np.uint8))
            place = {"bbox": coco.toBbox(runs).tolist(), "area": int(coco.area(runs))}
            return {"category_id": number + 1, "segmentation": runs | {"counts": runs["counts"].decode()}, **place}

        return [annotation(each) for each in np.unique(prediction).tolist() if names[each] != "background"]

    def plain(self, label: Mask) -> dict[str, float]:
        numbers = label.array((mask_metrics.GRID, mask_metrics.GRID))
        return _shares(np.bincount(numbers[numbers >= 0]), label.classes)

    def prediction_columns(
        self, paths: Sequence[str], predictions: Any, names: Sequence[str], threshold: float, save_mask: SaveMask
    ) -> tuple[dict[str, Any], Sequence[float | None]]:
        """Give a row for each picture: its mask's file, its classes and their shares of it."""
        masks = zip(paths, predictions, strict=True)
        rows = [(save_mask(path, mask), _shares(np.bincount(mask.ravel()), names)) for path, mask in masks]
        files, shares = zip(*rows, strict=True)
        columns = {
            "path": paths,
            "mask": pa.array(files, pa.string()),
            "label": [list(each) for each in shares],
            "share": [list(each.values()) for each in shares],
        }
        return columns, [None] * len(paths)


def _shares(pixels: np.ndarray, names: Sequence[str]) -> dict[str, float]:
    return {name: round(float(own / pixels.sum()), 6) for name, own in zip(names, pixels, strict=False) if own}


SEGMENTATION = Segmentation()
