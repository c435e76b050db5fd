"""Checking an export against the original, by loading it as its user would."""

from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from kiteray.errors import ModelError
from kiteray.inference.export import standalone
from kiteray.inference.export.trained import TrainedModel, Written

TOLERANCE = 0.005
"""The largest difference allowed in any output, as a share of the largest output."""
# Wide and tall by whole multiples, so that an odd margin, which libraries round differently, is rare.
SHAPES = ((300, 300), (600, 300), (200, 400), (61, 61), (450, 450))


def check(model: TrainedModel, written: Written, path: Path) -> float:
    """Run the export, with its own preprocessing, and return how far its outputs are from the original's."""
    transform, run = import_module(f"{standalone.__name__}.{written.loader}").load(str(path))
    images = [_pattern(shape, seed) for seed, shape in enumerate(SHAPES)]
    pixels = torch.stack([torch.as_tensor(transform(image)) for image in images])
    with torch.no_grad():  # two batch sizes, of which a trace may have fixed one
        found = np.concatenate([np.asarray(run(batch)) for batch in (pixels[:1], pixels[1:])])
    expected = torch.cat(model.predictor.exact(model.predictor.preprocess(images)), dim=-1).numpy()
    head = model.predictor.head
    found = head.in_order_of(expected, found)
    # A regression's columns have units of their own, and float32 rounds each by its size.
    deviation, mean = map(np.array, head.scaling) if head.as_one_layer() else (1, 0)
    errors = np.maximum(np.abs(found - expected) - 2 * np.spacing(np.abs(found)), 0) / deviation
    difference = float(errors.max() / max(np.abs((expected - mean) / deviation).max(), 1e-6))
    if not difference <= TOLERANCE:
        raise ModelError(f"under {written.library} its outputs differ from the original's by {difference:.1%}")
    return difference


def _pattern(shape: tuple[int, int], seed: int) -> Image.Image:
    """Make a picture with both broad colours and fine grain, which a wrong crop or a wrong filter changes."""
    generator = np.random.default_rng(seed)
    broad = Image.fromarray(generator.integers(256, size=(6, 6, 3), dtype=np.uint8)).resize(shape)
    return Image.blend(broad, Image.fromarray(generator.integers(256, size=(*shape[::-1], 3), dtype=np.uint8)), 0.2)
