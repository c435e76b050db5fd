"""Pictures of red discs and green squares on noise, with their masks and boxes, which a tiny network can learn."""

import json

import numpy as np
from PIL import Image, ImageDraw

from kiteray.tasks.dense_labels import Boxes, PixelMask, pack_runs
from kiteray.tasks.head import Window

SIZE = (96, 72)
OBJECTS = ("disc", "square")


def scene(number):
    """A picture, its mask, and each object's class and corners in pixels. Every tenth has no object."""
    generator = np.random.default_rng(number)
    image, mask = Image.fromarray(generator.integers(0, 90, (*SIZE[::-1], 3), dtype=np.uint8)), Image.new("L", SIZE)
    objects = []
    for left in () if number % 10 == 9 else (0, 48):
        kind, side, x, y = generator.integers([0, 22, left, 0], [2, 34, left + 14, 38]).tolist()
        for canvas, colour in ((image, ("red", "lime")[kind]), (mask, kind + 1)):
            draw = ImageDraw.Draw(canvas)
            (draw.ellipse, draw.rectangle)[kind]((x, y, x + side - 1, y + side - 1), fill=colour)
        objects.append((kind, [x, y, x + side, y + side]))
    return image, np.asarray(mask), objects


def mask_label(numbers, classes=("ground", *OBJECTS)):
    runs = pack_runs(numbers.ravel().astype(int) + 1, np.ones(numbers.size))
    return PixelMask(classes, numbers.shape[::-1], runs, list(range(-1, len(classes))))


def box_label(objects, ignored=()):
    corners = np.reshape([each for _, each in objects], (-1, 4)) / (SIZE * 2)
    return Boxes(OBJECTS, SIZE, corners, [kind for kind, _ in objects], np.reshape(ignored, (-1, 4)) / (SIZE * 2))


def whole_answers(head, label):
    return head.answers([label], [Window()])


def make_masks(root, count=40):
    for folder in ("images", "masks"):
        (root / folder).mkdir(parents=True)
    for number in range(count):
        image, mask, _ = scene(number)
        image.save(root / f"images/{number}.png")
        Image.fromarray(mask).save(root / f"masks/{number}.png")
    return root


def make_boxes(root, count=40):
    (root / "images").mkdir(parents=True)
    images, annotations = [], []
    for number in range(count):
        image, _, objects = scene(number)
        image.save(root / f"images/{number}.png")
        images.append({"id": number, "file_name": f"images/{number}.png", "width": SIZE[0], "height": SIZE[1]})
        for kind, (left, top, right, bottom) in objects:
            box = [left, top, right - left, bottom - top]
            annotations.append({"id": len(annotations) + 1, "image_id": number, "category_id": kind + 1, "bbox": box})
    categories = [{"id": number, "name": name} for number, name in enumerate(OBJECTS, 1)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (root / "annotations.json").write_text(json.dumps(document))
    return root
