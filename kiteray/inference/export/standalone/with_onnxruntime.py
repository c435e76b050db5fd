"""Load an ONNX export with onnxruntime, NumPy and Pillow."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def load(file: str) -> tuple[Any, Any]:
    """Return the transform of one PIL image, and the model, which takes a batch of those."""
    return _open(file)[:2]


def load_detector(file: str) -> Callable[[Image.Image], list[dict[str, Any]]]:
    """Return the function that gives a PIL image's boxes as `kiteray predict` does, in upright pixels."""
    transform, model, about = _open(file)
    classes, threshold = json.loads(about["classes"]), json.loads(about["threshold"])

    def detect(image: Image.Image) -> list[dict[str, Any]]:
        upright = ImageOps.exif_transpose(image)
        rows = boxes_of(model(transform(upright)[None])[0], upright.size, threshold).tolist()
        names = "x_min", "y_min", "x_max", "y_max", "probability"
        return [dict(zip(names, own, strict=True), label=classes[int(number)]) for *own, number in rows]

    return detect


def _open(file: str) -> tuple[Any, Any, dict[str, str]]:
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    about = session.get_modelmeta().custom_metadata_map
    steps = json.loads(about["preprocessing"])
    size, resize = steps["size"], steps["resize"]

    def offset(margin: int) -> int:
        return -margin // 2 if margin < 0 else -(margin // 2 if steps["crop_rounds_down"] else round(margin / 2))

    def transform(image: Image.Image) -> np.ndarray:
        width, height = {
            "center": [int(resize * side / min(image.size)) for side in image.size],
            "border": [max(1, round(resize * side / max(image.size))) for side in image.size],
            "squash": [resize, resize],
        }[steps["mode"]]
        canvas = Image.new("RGB", (size, size), tuple(steps["fill"]))
        resized = image.convert("RGB").resize((width, height), Image.Resampling[steps["interpolation"].upper()])
        canvas.paste(resized, (offset(width - size), offset(height - size)))
        return np.asarray(canvas, np.float32).transpose(2, 0, 1) / 255

    def model(pixels: np.ndarray) -> np.ndarray:
        """Give the logits, or for a detector each candidate's four corners and then its scores."""
        return np.concatenate(session.run(None, {"pixels": np.asarray(pixels)}), axis=-1)

    return transform, model, about


def boxes_of(outputs: np.ndarray, size: tuple[int, int], threshold: float, most_overlap: float = 0.6) -> np.ndarray:
    """Turn a detector's outputs for one picture of this width and height into its boxes, the surest first.

    A row has the left, top, right and bottom in pixels, the probability and the class's number.
    """
    places, classes = np.nonzero(outputs[:, 4:] >= threshold)
    rows = np.c_[outputs[places, :4] * (size * 2), outputs[places, 4 + classes], classes]
    rows, kept = rows[np.argsort(-rows[:, 4], kind="stable")], []
    while len(rows):
        kept.append(best := rows[0])
        shared = (np.minimum(rows[:, 2:4], best[2:4]) - np.maximum(rows[:, :2], best[:2])).clip(0).prod(axis=1)
        areas = (rows[:, 2:4] - rows[:, :2]).prod(axis=1)
        rows = rows[1:][((shared <= most_overlap * (areas + areas[0] - shared)) | (rows[:, 5] != best[5]))[1:]]
    return np.array(kept).reshape(-1, 6)
