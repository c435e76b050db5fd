"""What a result says of its target."""

from pydantic import BaseModel, Field

from kiteray.settings import PLAIN, Background, PixelRange, Rendering, TaskName
from kiteray.tasks import TASKS
from kiteray.text import count_of


class Skipped(BaseModel):
    """A file or row that was not used, and the reason."""

    path: str
    reason: str


class Duplicate(BaseModel):
    """Files with the same bytes. More than one label is a conflict."""

    paths: list[str]
    labels: list[str]


class Sizes(BaseModel):
    """Width and height of the images with the fewest, the median and the most pixels."""

    smallest: tuple[int, int]
    median: tuple[int, int]
    largest: tuple[int, int]


class TargetSummary(BaseModel):
    """What was understood of a target. It is the result of `inspect`, and the `target` of a ranking."""

    source: str
    in_memory: bool = False
    """Whether it was an object in Python, so that `source` names only its kind."""
    task: TaskName
    split: str | None
    splits: dict[str, int]
    images: int
    classes: dict[str, int]
    amounts: dict[str, dict[str, int]] = Field(default={}, exclude_if=lambda value: not value)
    """Under `pixels` or `boxes`, how many of those each class has. `classes` counts the pictures that show it."""
    groups: int | None
    probe_size: int
    sizes: Sizes | None
    aspect: float = 1
    """The width over the height that is nearest to 1, of all but the tallest and the widest tenth of the images."""
    skipped: list[Skipped]
    duplicates: list[Duplicate]
    notes: list[str]
    warnings: list[str]
    labels_from: str = ""
    """Where the labels came from, such as `the column breed of train.csv`."""
    left_out: list[str] = []
    """What the target holds besides its images, such as masks, and which images lack a label."""
    limits: list[str] = []
    """What a ranking of this sample cannot give, such as intervals."""
    pixel_range: PixelRange = Field(default=None, exclude_if=lambda value: not value)
    """The values of black and white in images of over 8 bits, unless they are those of the images' type."""
    background: Background = Field(default=PLAIN.background, exclude_if=lambda value: value == PLAIN.background)
    """What transparent images are laid on."""

    @property
    def rendering(self) -> Rendering:
        return Rendering(self.pixel_range, self.background)

    def headline(self) -> str:
        """Describe the target in a phrase, such as `36 images in 3 classes`."""
        labels = TASKS[self.task].describe(len(self.classes))
        return f"{count_of(self.images, 'image')} {labels}" + (f" ({self.split} split)" if self.split else "")
