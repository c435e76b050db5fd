"""Load this model with transformers."""

from typing import Any

from transformers import AutoImageProcessor, AutoModelForImageClassification


def load(folder: str) -> tuple[Any, Any]:
    """Return the transform of one PIL image, and the model, which takes a batch of those."""
    processor = AutoImageProcessor.from_pretrained(folder, backend="pil")  # it was trained on Pillow's resizing
    model = AutoModelForImageClassification.from_pretrained(folder, use_kernels=False)
    return lambda image: processor(image, return_tensors="pt").pixel_values[0], lambda pixels: model(pixels).logits
