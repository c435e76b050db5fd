"""Drawing masks, boxes, heat maps and single regions over their pictures, so that a misreading shows."""

import io
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from kiteray.data.images.decode import decode
from kiteray.data.labels.dense.coco_boxes import BoxForm
from kiteray.data.labels.dense.geometry import shares
from kiteray.results.diagnostics import DrawnLabel
from kiteray.settings import Rendering
from kiteray.tasks.dense_labels import VOID, Boxes, DenseLabel, Mask, Outlines, Size
from kiteray.tasks.detection.box_metrics import CORNERS

EXAMPLES = 6
SIDE, LARGE_SIDE = 360, 1024
REGION_SIDE, HEAT_SIDE = 96, 160
HOT, MOST_TINT = (255, 30, 0), 0.7
LONGEST_NAME = 16
CONTEXT = 0.08  # of the picture, on each side of a region
COLOURS = """dodgerblue red lime yellow magenta cyan orange blueviolet teal pink saddlebrown olive navy tan
    maroon""".split()  # noqa: SIM905


def choose_examples(labels: Sequence[DenseLabel]) -> list[int]:
    """Choose a few labels, each with the most classes that those before it lack, and then with the most."""
    chosen: list[int] = []
    for _ in range(min(EXAMPLES, len(labels))):
        shown = {name for index in chosen for name in labels[index].names}
        others = (index for index in range(len(labels)) if index not in chosen)
        chosen.append(max(others, key=lambda each: (len(set(labels[each].names) - shown), len(labels[each].names))))
    return chosen


def draw_label(path: str, data: bytes, label: DenseLabel, rendering: Rendering) -> DrawnLabel:
    image = _reduced(data, rendering)
    if isinstance(label, Mask):
        return _with_mask(path, image, label.array(image.size), label.classes)
    assert isinstance(label, Boxes)
    for corners in label.ignored:
        ImageDraw.Draw(image).rectangle((corners * np.tile(image.size, 2)).tolist(), outline="white", width=2)
    return _with_boxes(path, image, zip(label.corners, label.numbers.tolist(), strict=True), label.classes)


def draw_prediction(
    path: str, data: bytes, label: DenseLabel, predicted: Any, mask: np.ndarray | None, rendering: Rendering
) -> DrawnLabel | None:
    """Draw a picture's predicted `mask`, or its `predicted` boxes, in the colours of its label."""
    image = _reduced(data, rendering)
    if isinstance(label, Boxes):
        boxes = ((np.array([box[name] for name in CORNERS]), label.classes.index(box["label"])) for box in predicted)
        return _with_boxes(path, image, boxes, label.classes)
    if mask is None:
        return None
    numbers = Image.fromarray(mask.astype(np.int32)).resize(image.size, Image.Resampling.NEAREST)
    return _with_mask(path, image, np.asarray(numbers), label.classes)


def draw_objects(
    data: bytes, size: Size, objects: Sequence[dict[str, Any]], classes: Sequence[str], rendering: Rendering
) -> bytes:
    """Give a JPEG of a picture of this size with COCO's annotations drawn on it, whose categories count from 1."""
    image = _reduced(data, rendering, max(SIDE, min(max(size), LARGE_SIDE)))
    if shapes := [(each["category_id"], each["segmentation"]) for each in objects if "segmentation" in each]:
        numbers = Outlines(("background", *classes), size, shapes).array(image.size) - 1
        colours = np.array([_colour(number) for number in range(len(classes))], np.uint8)
        tinted = Image.blend(image, Image.fromarray(colours[numbers]), 0.5)
        image = Image.composite(tinted, image, Image.fromarray(numbers >= 0))
    boxes = ((BoxForm.COCO.corners(shares(each["bbox"], size)), each["category_id"] - 1) for each in objects)
    return b64decode(_with_boxes("", image, ((np.array(own), number) for own, number in boxes), classes).jpeg)


def draw_heat(path: str, pixels: np.ndarray, heat: np.ndarray | None = None) -> DrawnLabel:
    """Show a network's input. With a coarse `heat` map, it is grey where that is lowest and red where it is highest."""
    image = Image.fromarray(pixels).resize((HEAT_SIDE, HEAT_SIDE), Image.Resampling.BICUBIC)
    if heat is not None:
        scaled = Image.fromarray(((heat - heat.min()) / (np.ptp(heat) or 1)).astype(np.float32))
        share = np.asarray(scaled.resize(image.size, Image.Resampling.BICUBIC)).clip(0, 1)[..., None] ** 2 * MOST_TINT
        image = Image.fromarray(
            (np.asarray(image.convert("L"))[..., None] * (1 - share) + share * HOT).astype(np.uint8)
        )
    return DrawnLabel(path=path, jpeg=b64encode(_jpeg(image)).decode(), legend={})


def _reduced(data: bytes, rendering: Rendering, longest: int = SIDE) -> Image.Image:
    image = decode(data, rendering, longest)
    return image.resize([max(1, round(side * longest / max(image.size))) for side in image.size])


def _with_mask(path: str, image: Image.Image, numbers: np.ndarray, classes: Sequence[str]) -> DrawnLabel:
    colours = np.array([_colour(number) for number in range(len(classes))], np.uint8)
    is_clear = (numbers == VOID) | (np.array(classes) == "background")[numbers]
    tinted = Image.blend(image, Image.fromarray(colours[numbers]), 0.5)
    pixels = np.where(is_clear[..., None], np.asarray(image), np.asarray(tinted))
    pixels[(numbers == VOID) & (np.indices(numbers.shape).sum(axis=0) % 6 < 2)] = 255
    return _drawn(path, Image.fromarray(pixels), np.unique(numbers[~is_clear]).tolist(), classes)


def _with_boxes(
    path: str, image: Image.Image, boxes: Iterable[tuple[np.ndarray, int]], classes: Sequence[str]
) -> DrawnLabel:
    pen, placed = (
        ImageDraw.Draw(image),
        [((corners * np.tile(image.size, 2)).tolist(), number) for corners, number in boxes],
    )
    for corners, number in placed:
        pen.rectangle(corners, outline=_colour(number), width=2)
    for (left, top, *_), number in placed:  # afterwards, so that no outline crosses a name
        name, colour = " ".join(classes[number].split())[:LONGEST_NAME], _colour(number)
        place = max(0, min(left, image.width - pen.textlength(name))), max(0, top - 12)
        pen.rectangle(pen.textbbox(place, name), fill=colour)
        pen.text(place, name, "black" if np.dot(colour, [0.3, 0.6, 0.1]) > 110 else "white")
    return _drawn(path, image, sorted({number for _, number in placed}), classes)


def _drawn(path: str, image: Image.Image, numbers: Sequence[int], classes: Sequence[str]) -> DrawnLabel:
    legend = {classes[number]: f"#{bytes(_colour(number)).hex()}" for number in numbers}
    return DrawnLabel(path=path, jpeg=b64encode(_jpeg(image)).decode(), legend=legend)


def region_thumbnail(data: bytes, corners: Sequence[float], rendering: Rendering) -> bytes:
    """A small JPEG of a box or a point, which is marked, with some of its surroundings."""
    image, region = decode(data, rendering, SIDE), np.reshape(corners, (2, 2))
    window = (region + np.array([[-CONTEXT], [CONTEXT]])).clip(0, 1)
    small = image.resize((REGION_SIDE, REGION_SIDE), box=tuple((window * image.size).ravel()))
    marked = (region - window[0]) / (window[1] - window[0]) * REGION_SIDE + np.array([[-3], [3]])
    ImageDraw.Draw(small).rectangle(marked.ravel().tolist(), outline="yellow", width=2)
    return _jpeg(small)


def _colour(number: int) -> tuple[int, ...]:
    """Past the end of the list, the colours come again in other shades."""
    turn, place = divmod(number, len(COLOURS))
    return tuple((value + 85 * turn * (axis + 1)) % 256 for axis, value in enumerate(ImageColor.getrgb(COLOURS[place])))


def _jpeg(image: Image.Image) -> bytes:
    file = io.BytesIO()
    Image.fromarray(np.asarray(image)).save(file, "JPEG", quality=85)  # the pixels, without the file's metadata
    return file.getvalue()
