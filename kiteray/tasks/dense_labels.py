"""The labels of segmentation and detection: one picture's mask, or its boxes. Each holds all that it needs."""

import zlib
from abc import ABC, abstractmethod
from base64 import b64decode, b64encode
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from kiteray.global_state import ignoring_warnings
from kiteray.keys import key_of

VOID = -1
EVERY_CLASS = -1
MOST_DRAWN_MASKS = 8192  # of a few kB each

Size = tuple[int, int]
"""A width and a height."""


@dataclass(eq=False)
class DenseLabel(ABC):
    """A label that says where in its picture each class is. Two with the same content are equal."""

    classes: tuple[str, ...]
    """All the classes of the data set, by number."""
    size: Size | None
    """That of the picture which it was made for, if its file says so."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """Give the label, without its `classes`, in the form that `label_from_json` takes."""

    @abstractmethod
    def amounts(self, size: Size) -> dict[int, int]:
        """Count the pixels or the boxes of each class that occurs, in a picture of this size."""

    def misfit(self, picture: Size) -> str | None:
        """Say why the label cannot be that of a picture of this size. One that was only scaled still fits."""
        if not self.size or abs(self.size[0] * picture[1] - self.size[1] * picture[0]) <= max(*self.size, *picture):
            return None
        return "it is {} × {}, but was annotated at {} × {}".format(*picture, *self.size)

    @cached_property
    def names(self) -> list[str]:
        """The classes that occur in the picture."""
        return [self.classes[number] for number in sorted(self.amounts(self.size or (1000, 1000)))]

    @cached_property
    def key(self) -> str:
        return key_of(self.to_json())

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DenseLabel) and self.key == other.key

    def __str__(self) -> str:
        return f"{' + '.join(self.names) or 'nothing'} ({self.key[:6]})"


class Mask(DenseLabel):
    """A class, or `VOID`, for every pixel."""

    def array(self, size: Size) -> np.ndarray:
        """Give the class numbers at any size, as height × width in int16."""
        return np.frombuffer(bytearray(zlib.decompress(self._compressed(size))), np.int16).reshape(size[::-1])

    @lru_cache(maxsize=MOST_DRAWN_MASKS)  # noqa: B019  # by content, since each call to a worker brings new labels
    def _compressed(self, size: Size) -> bytes:
        return zlib.compress(self._drawn(size).tobytes(), 1)

    @abstractmethod
    def _drawn(self, size: Size) -> np.ndarray:
        """Compute the `array`, which may take the picture's full size."""


@dataclass(eq=False, repr=False)
class PixelMask(Mask):
    """The mask of an image file, as compressed runs along its rows."""

    size: Size
    runs: bytes
    """As `pack_runs` makes them. Their values are positions in `numbers`."""
    numbers: list[int]

    def _drawn(self, size: Size) -> np.ndarray:
        numbers, lengths = self._unpacked()
        return _resized(numbers.repeat(lengths).reshape(self.size[::-1]), size)

    def amounts(self, size: Size) -> dict[int, int]:
        numbers, lengths = self._unpacked()
        counts = np.bincount(numbers - VOID, lengths)[1:]
        return {int(number): int(counts[number]) for number in np.flatnonzero(counts)}

    def misfit(self, picture: Size) -> str | None:
        return None if picture == self.size else "it is {} × {}, but its mask is {} × {}".format(*picture, *self.size)

    def to_json(self) -> dict[str, Any]:
        return {"size": self.size, "runs": b64encode(self.runs).decode(), "numbers": self.numbers}

    def _unpacked(self) -> tuple[np.ndarray, np.ndarray]:
        positions, lengths = np.frombuffer(zlib.decompress(self.runs), "<i4").reshape(2, -1)
        return np.array(self.numbers, np.int16)[positions], lengths.astype(np.int64)


@dataclass(eq=False, repr=False)
class Outlines(Mask):
    """A mask that is given as shapes. The first class is the background, and a smaller shape covers a larger one."""

    shapes: list[tuple[int, Any]]
    """Each class number with its polygons, as lists x, y, x, y in shares of the picture, or with COCO's RLE."""

    def _drawn(self, size: Size) -> np.ndarray:
        from pycocotools import mask as coco

        numbers = np.zeros(size[::-1], np.int16)
        for number, encoded in sorted(self._encoded(size), key=lambda each: -_covered_share(each[1])):
            with ignoring_warnings("pycocotools"):  # it uses a form that NumPy 2 deprecates
                inside = coco.decode(encoded)
            numbers[_resized(inside, size) > 0] = number
        return numbers

    def amounts(self, size: Size) -> dict[int, int]:
        """Pixels where shapes of different classes overlap count for each."""
        shares = Counter[int]()
        for number, encoded in self._encoded(size):
            shares[number] += _covered_share(encoded)
        shares[0] += max(0, 1 - shares.total())
        return {number: round(share * size[0] * size[1]) for number, share in shares.items() if number >= 0 and share}

    @cached_property
    def names(self) -> list[str]:
        return [self.classes[number] for number in sorted({0, *(number for number, _ in self.shapes)} - {VOID})]

    def to_json(self) -> dict[str, Any]:
        return {"size": self.size, "shapes": self.shapes}

    def _encoded(self, size: Size) -> list[tuple[int, Any]]:
        from pycocotools import mask as coco

        def of_polygons(polygons: list[list[float]]) -> Any:
            scaled = [(np.reshape(polygon, (-1, 2)) * size).ravel().tolist() for polygon in polygons]
            return coco.merge(coco.frPyObjects(scaled, size[1], size[0]))

        return [(number, shape if isinstance(shape, dict) else of_polygons(shape)) for number, shape in self.shapes]


@dataclass(eq=False, repr=False)
class Boxes(DenseLabel):
    """The objects of a picture, which may have none."""

    corners: np.ndarray
    """n × 4: left, top, right and bottom, as shares of the picture."""
    numbers: np.ndarray
    ignored: np.ndarray
    """m × 4: crowds and difficult objects, which are neither objects nor background for their own class."""
    ignored_numbers: np.ndarray = field(default_factory=lambda: np.array(EVERY_CLASS))
    """The class of each of those, or `EVERY_CLASS` where it is not known."""
    is_difficult: np.ndarray = field(default_factory=lambda: np.array(False))
    """Which of those are single objects, as in Pascal VOC. The others are crowds, of which any part may be found."""

    def __post_init__(self) -> None:
        self.corners, self.ignored = (
            np.array(each, np.float32).reshape(-1, 4) for each in (self.corners, self.ignored)
        )
        self.numbers = np.array(self.numbers, np.int64)
        self.ignored_numbers = np.full(len(self.ignored), self.ignored_numbers, np.int64)
        self.is_difficult = np.full(len(self.ignored), self.is_difficult, bool)

    def amounts(self, size: Size) -> dict[int, int]:
        return Counter(self.numbers.tolist())

    def to_json(self) -> dict[str, Any]:
        names = ["corners", "numbers", "ignored", *(["ignored_numbers", "is_difficult"] if len(self.ignored) else [])]
        return {"size": self.size} | {name: getattr(self, name).tolist() for name in names}


def _covered_share(encoded: dict[str, Any]) -> Any:
    """Give the share of its picture that an RLE covers. Those of one picture may have different sizes."""
    from pycocotools import mask as coco

    return coco.area(encoded) / np.prod(encoded["size"])


def _resized(mask: np.ndarray, size: Size) -> np.ndarray:
    """Give each pixel of the new size the value that lies under its centre."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(np.int64) for new, old in zip(size[::-1], mask.shape, strict=True)
    )
    return mask[rows][:, columns]


def pack_runs(values: np.ndarray, lengths: np.ndarray) -> bytes:
    return zlib.compress(np.array([values, lengths], "<i4").tobytes(), 1)


def label_from_json(saved: dict[str, Any], classes: tuple[str, ...]) -> DenseLabel:
    size = saved["size"] and tuple(saved["size"])
    if "runs" in saved:
        return PixelMask(classes, size, b64decode(saved["runs"]), saved["numbers"])
    if "shapes" in saved:
        return Outlines(classes, size, saved["shapes"])
    return Boxes(classes, size, **{name: value for name, value in saved.items() if name != "size"})
