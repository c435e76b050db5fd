"""A transformers image processor, restated as plain preprocessing and checked against the original."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from transformers import AutoImageProcessor

from kiteray.data.images.preprocessing import Geometry, Preprocessing
from kiteray.data.images.resizing import fit
from kiteray.errors import ModelError

CONVNEXT_SQUASHES_FROM = 384
TOLERATED_GREY_LEVELS = 1.5


def read_preprocessing(folder: str | Path) -> Preprocessing:
    """Work out what the image processor in `folder` does, by running it on a few plain images."""
    processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)

    def processed(image: Image.Image) -> np.ndarray:
        return np.moveaxis(processor(image, return_tensors="pt")["pixel_values"][0].double().numpy(), 0, -1)

    # Processors rescale, shift and reorder in many ways. Three flat colours show what the sum of it is.
    black, white, red = (processed(Image.new("RGB", (32, 32), colour)) for colour in ("black", "white", "red"))
    if black.shape != (len(black), len(black), 3):
        raise ModelError(f"its processor gives {black.shape}, and only square RGB input is supported")
    std = 1 / (white[0, 0] - black[0, 0])
    mean = -black[0, 0] * std
    bgr = bool((red[0, 0] * std + mean).argmax() == 2)
    geometry = _geometry(processor, len(black))

    ramp = Image.linear_gradient("L").convert("RGB")
    if np.abs((processed(ramp) * std + mean) * 255 - np.asarray(fit(ramp, geometry))).mean() > TOLERATED_GREY_LEVELS:
        raise ModelError(
            f"the resizing of {type(processor).__name__} is not supported; wrap the model in a python: factory"
        )
    return Preprocessing(geometry, tuple(mean.round(5).tolist()), tuple(std.round(5).tolist()), bgr)


def _geometry(processor: Any, size: int) -> Geometry:
    settings = processor.to_dict()
    sizes = settings.get("size") or {}
    shortest, crop_share = sizes.get("shortest_edge"), settings.get("crop_pct")
    resize, mode = shortest or sizes.get("height") or size, "center" if shortest else "squash"
    if crop_share and type(processor).__name__.startswith("ConvNext") and resize >= CONVNEXT_SQUASHES_FROM:
        mode = "squash"
    elif crop_share:
        resize = int(resize / crop_share)
    interpolation = Image.Resampling(settings.get("resample", Image.Resampling.BILINEAR)).name.lower()
    return Geometry(size, resize, mode, interpolation, crop_rounds_down=True)  # type: ignore[arg-type]
