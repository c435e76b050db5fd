"""Pictures that have detail at every scale, as photographs do, and the copies and frames that are made of them."""

import io

import numpy as np
from PIL import Image, ImageEnhance

from samples import encoded

TINTS = {"red": (70, 0, 0), "green": (0, 70, 0), "blue": (0, 0, 70)}


def photograph(number, size=(96, 96), tint=(0, 0, 0)):
    generator = np.random.default_rng([7, number])
    layers = (Image.fromarray(generator.integers(186, size=(n, n, 3), dtype=np.uint8)) for n in (3, 6, 12, 24))
    mean = np.mean([np.asarray(layer.resize(size, Image.Resampling.BICUBIC)) for layer in layers], axis=0)
    return Image.fromarray(((mean - 93) * 1.8 + 93 + tint).clip(0, 255).astype(np.uint8))


def resaved(image, quality=70):
    return Image.open(io.BytesIO(encoded(image, "JPEG", quality=quality)))


def frame(number, moment):
    """A camera pans across a scene, and the light changes."""
    scene, left = photograph(number, (192, 192)), 4 * moment
    view = scene.rotate(moment / 2, Image.Resampling.BICUBIC).crop((10 + left, 24, 138 + left, 152))
    return resaved(ImageEnhance.Brightness(view).enhance(1 + moment / 50), 85)


def save_all(root, images):
    """Save images by their relative paths."""
    for path, image in images.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / path)
    return root
