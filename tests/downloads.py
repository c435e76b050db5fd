"""Small data sets, laid out as downloads are."""

import io
import zlib

import numpy as np
from PIL import Image

from kiteray.data.target import Target
from kiteray.settings import TargetSettings

KINDS = ("owl", "fox", "elk")
NUMBERS = range(12)
FOUR_EACH = dict.fromkeys(KINDS, 4)
PHOTO, MASK = object(), object()


def kind(number):
    return KINDS[number % 3]


def fill(pattern, number):
    return pattern.format(n=number, kind=kind(number), k=number % 3)


def files(pattern, numbers=NUMBERS, content=PHOTO):
    """Files named by `pattern`, in which {n} is a number, {kind} its class and {k} that class's number."""
    return {fill(pattern, n): fill(content, n) if isinstance(content, str) else content for n in numbers}


def rows(header, pattern, numbers=NUMBERS):
    return "".join(f"{line}\n" for line in [header, *(fill(pattern, n) for n in numbers)] if line)


def photo(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (16, 16, 3), np.uint8))


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def write(root, *parts):
    for path, content in (item for part in parts for item in part.items()):
        seed = zlib.crc32(path.encode())
        if content is MASK:
            mask = Image.new("L", (16, 16))
            mask.paste(255, (seed % 5, seed % 7, 12, 12))
            content = encoded(mask)
        elif content is PHOTO:
            content = encoded(photo(seed))
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def labels_by_path(target, **settings):
    """The label of each image that would be ranked."""
    return {entry.path: entry.label for entry in Target(target, TargetSettings.of(settings)).usable()}


def expected(pattern, label="{kind}", numbers=NUMBERS):
    return files(pattern, numbers, label)
