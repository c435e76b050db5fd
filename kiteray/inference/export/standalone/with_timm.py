"""Load this model with timm."""

from typing import Any

import timm


def load(folder: str) -> tuple[Any, Any]:
    """Return the transform of one PIL image, and the model, which takes a batch of those."""
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    return timm.data.create_transform(**timm.data.resolve_model_data_config(model)), model
