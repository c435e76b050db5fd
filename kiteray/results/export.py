"""What `export` returns."""

from pydantic import BaseModel

from kiteray.text import byte_size, sections


class Export(BaseModel):
    """A model that was exported and checked.

    Attributes:
        path: The file or the folder.
        library: What runs it: `onnxruntime`, `timm`, `transformers` or `torchvision`.
        task, classes: The kind of task, and the names of the outputs in order.
        licence: The licence of the weights that training started from, or None if it is unknown.
        size: The bytes written.
        difference: The largest difference from the original's outputs before quantising, as a share of the largest.
        quantize: How its weights are stored, if not as float32.
        loss: For a quantised export, the points of its metric that it loses on real images.
        notes: What to know before running it.
    """

    path: str
    library: str
    task: str
    classes: list[str]
    licence: str | None
    size: int
    difference: float
    notes: list[str]
    quantize: str | None = None
    loss: float | None = None

    def __str__(self) -> str:
        when = "Before it was quantised, its outputs were" if self.quantize else "Loaded that way, its outputs are"
        return sections(
            [
                f"Wrote {self.path} ({byte_size(self.size)}), which {self.library} runs without kiteray. "
                f"{when} within {max(self.difference, 1e-4):.2%} of the original's.",
                f"The licence of the weights that it started from is {self.licence or 'unknown'}.",
                *self.notes,
            ]
        )
