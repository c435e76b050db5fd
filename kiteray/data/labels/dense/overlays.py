"""Drawing masks, boxes and single regions over their pictures, so that a misreading shows."""

import io
from base64 import b64encode
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from kiteray.data.images.decode import decode
from kiteray.results.diagnostics import DrawnLabel
from kiteray.settings import Rendering
from kiteray.tasks.dense_labels import VOID, Boxes, DenseLabel, Mask

EXAMPLES = 6
SIDE = 360
REGION_SIDE = 96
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
    image = decode(data, rendering, SIDE)
    image = image.resize([max(1, round(side * SIDE / max(image.size))) for side in image.size])
    colours = [_colour(number) for number in range(len(label.classes))]
    if isinstance(label, Mask):
        numbers = label.array(image.size)
        is_clear = (numbers == VOID) | (np.array(label.classes) == "background")[numbers]
        tinted = Image.blend(image, Image.fromarray(np.array(colours, np.uint8)[numbers]), 0.5)
        pixels = np.where(is_clear[..., None], np.asarray(image), np.asarray(tinted))
        pixels[(numbers == VOID) & (np.indices(numbers.shape).sum(axis=0) % 6 < 2)] = 255
        image = Image.fromarray(pixels)
    elif isinstance(label, Boxes):
        outlines = [*(colours[number] for number in label.numbers), *[(255, 255, 255)] * len(label.ignored)]
        for corners, colour in zip([*label.corners, *label.ignored], outlines, strict=True):
            ImageDraw.Draw(image).rectangle((corners * np.tile(image.size, 2)).tolist(), outline=colour, width=2)
    names = [name for name in label.names if name != "background" or isinstance(label, Boxes)]
    legend = {name: f"#{bytes(colours[label.classes.index(name)]).hex()}" for name in names}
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
