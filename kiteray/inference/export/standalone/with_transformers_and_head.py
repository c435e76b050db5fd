"""Load this model with transformers, which has no classifier that reads its pooled output. The head is a file apart."""

from typing import Any

from safetensors.torch import load_file
from torch.nn.functional import linear
from transformers import AutoImageProcessor, AutoModel


def load(folder: str) -> tuple[Any, Any]:
    """Return the transform of one PIL image, and the model, which takes a batch of those."""
    processor = AutoImageProcessor.from_pretrained(folder, backend="pil")  # it was trained on Pillow's resizing
    body, head = AutoModel.from_pretrained(folder, use_kernels=False), load_file(f"{folder}/head.safetensors")
    return (
        lambda image: processor(image, return_tensors="pt").pixel_values[0],
        lambda pixels: linear(body(pixels).pooler_output.flatten(1), head["weight"], head["bias"]),
    )
