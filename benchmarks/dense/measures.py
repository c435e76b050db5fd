"""Mean IoU and mean average precision of predictions for whole pictures, by code that kiteray does not use."""

import contextlib
import io

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def iou_by_class(masks, labels) -> np.ndarray:
    """At each mask's own size, for the classes that occur."""
    classes = len(labels[0].classes)
    confusion = np.zeros(classes**2)
    for found, label in zip(masks, labels, strict=True):
        true = label.array(found.shape[::-1]).astype(int)
        confusion += np.bincount((true * classes + found)[true >= 0], minlength=classes**2)
    confusion = confusion.reshape(classes, -1)
    both, true, found = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    return both[true > 0] / (true + found - both)[true > 0]


def precision_by_class(detections, labels) -> np.ndarray:
    """COCO's average precision. A picture's detections are rows of corners in shares of it, a score and a class."""

    def annotation(picture, corners, number, **more):
        left, top, right, bottom = (1000 * float(each) for each in corners)
        box = [left, top, right - left, bottom - top]
        return {"image_id": picture, "category_id": int(number), "bbox": box, "area": box[2] * box[3], **more}

    true, found = [], []
    for picture, (rows, label) in enumerate(zip(detections, labels, strict=True)):
        found += [annotation(picture, corners, number, score=float(score)) for *corners, score, number in rows]
        true += [annotation(picture, *each, iscrowd=0) for each in zip(label.corners, label.numbers, strict=True)]
        crowds = zip(label.ignored, label.ignored_numbers, strict=True)
        true += [annotation(picture, *each, iscrowd=1) for each in crowds]
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [{"id": number} for number in range(len(labels))],
            "categories": [{"id": number} for number in range(len(labels[0].classes))],
            "annotations": [each | {"id": number} for number, each in enumerate(true, 1)],
        }
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
    values = evaluation.eval["precision"][..., 0, -1].mean(axis=(0, 1))  # every area, and 100 boxes a picture
    return values[values >= 0]
