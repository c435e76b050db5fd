"""The labels that scores take: classes, a matrix of values, or regions of each picture."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from kiteray.errors import InputError, NotApplicable

MAX_LABEL_CELLS = 200_000_000
REGION_COLUMNS = 6  # left, top, right and bottom as shares of the picture, the class, and an edge's offset
BACKGROUND, EDGE, UNUSED = -1, -2, -3  # what a region may have in place of a class


@dataclass(frozen=True)
class Labels:
    """A sample's labels as numbers, with its groups if it has any."""

    values: np.ndarray
    """Class numbers 0..C-1, an n × k matrix for multi-label and regression targets, or for masks and boxes
    n × regions × `REGION_COLUMNS`. In a matrix of zeros and ones, NaN is an unknown tag."""
    groups: np.ndarray | None = None
    """Rows with the same number stay on one side of every held-out score."""

    @classmethod
    def of(cls, labels: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Read names or whole numbers as classes, and fractions or two dimensions as a matrix."""
        values = np.asarray(labels)
        has_regions = values.shape[2:] == (REGION_COLUMNS,) and values.dtype.kind == "f"
        if not (values.ndim in (1, 2) or has_regions) or not values.size:
            raise InputError(f"labels must hold one entry or one row per image, not shape {values.shape}")
        if values.dtype.kind == "f" and not (np.isfinite(values).all() or (values.ndim == 2 and _are_tags(values))):
            raise InputError("labels hold NaN or infinity; only a matrix of zeros and ones may have NaN, for unknown")
        if values.dtype.kind == "O" and not all(isinstance(value, str | Integral) for value in values.flat):
            raise InputError("labels must all be text or whole numbers, and none may be missing")
        if groups is not None and np.shape(groups) != (len(values),):
            raise InputError(f"groups must hold one entry for each of the {len(values)} labels")
        numbered_groups = None if groups is None else _numbered(np.asarray(groups))
        if has_regions:
            return cls(values, numbered_groups)
        if values.shape[1:] == (1,) and values.dtype.kind != "f":
            values = values[:, 0]
        if values.ndim == 1 and (values.dtype.kind != "f" or _are_class_numbers(values)):
            return cls(_numbered(values), numbered_groups)
        if values.dtype.kind not in "biuf":
            raise InputError("a label matrix must hold numbers")
        return cls(values.astype(np.float64).reshape(len(values), -1), numbered_groups)

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: np.ndarray) -> Self:
        return self.of(self.values[rows], None if self.groups is None else self.groups[rows])

    @property
    def has_classes(self) -> bool:
        return self.values.ndim == 1

    @property
    def regions(self) -> np.ndarray | None:
        """For masks and boxes, the corners at which each picture's feature maps are read."""
        return self.values[..., :4].astype(np.float32) if self.values.ndim == 3 else None

    @property
    def units(self) -> np.ndarray:
        """What is held out together: each row's group or, without groups, its own number."""
        return np.arange(len(self)) if self.groups is None else self.groups

    @property
    def classes(self) -> np.ndarray:
        if not self.has_classes:
            raise NotApplicable("needs classes, and this target is multi-label or regression")
        if len(self.counts) < 2:
            raise NotApplicable("needs at least two classes")
        return self.values

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.values)

    @cached_property
    def varies(self) -> np.ndarray:
        """Whether the known values differ, in each column of a matrix."""
        return np.fmax.reduce(self.values) > np.fmin.reduce(self.values)

    @cached_property
    def varying(self) -> np.ndarray:
        return self.values[:, self.varies]

    @cached_property
    def known(self) -> np.ndarray:
        """Which cells of `varying` are known."""
        return ~np.isnan(self.varying)

    @property
    def has_tags(self) -> bool:
        return self.values.ndim == 2 and _are_tags(self.varying)

    @property
    def has_unknown(self) -> bool:
        return self.values.ndim == 2 and not self.known.all()

    @cached_property
    def matrix(self) -> np.ndarray:
        """Y: one-hot for classes, 0/1 for multi-label targets, z-scored for regression.

        An unknown tag has the mean of the known ones, so that it adds nothing once the columns are centred.
        """
        if self.has_classes:
            if len(self) * len(self.counts) > MAX_LABEL_CELLS:
                raise NotApplicable(f"images × classes is past the limit of {MAX_LABEL_CELLS:,}")
            return (self.classes[:, None] == np.arange(len(self.counts))).astype(np.float64)
        varying = self.varying
        if not varying.size:
            raise NotApplicable("the labels are the same for every image")
        if _are_tags(varying):
            return np.where(self.known, varying, np.nanmean(varying, axis=0))
        return (varying - varying.mean(axis=0)) / varying.std(axis=0)

    def class_sums(self, rows: np.ndarray) -> np.ndarray:
        """Yᵀ · rows without building Y."""
        from scipy.sparse import csr_array

        return csr_array((np.ones(len(self), rows.dtype), (self.classes, np.arange(len(self))))) @ rows

    def class_means(self, rows: np.ndarray) -> np.ndarray:
        return self.class_sums(rows) / self.counts[:, None]


def _are_tags(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1) | np.isnan(values)).all())


def _are_class_numbers(values: np.ndarray) -> bool:
    return bool((values == values.round()).all()) and 2 * len(np.unique(values)) <= len(values)


def _numbered(names: np.ndarray) -> np.ndarray:
    """Numbers in order of first appearance, so that renaming cannot move a seeded split or a tie."""
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names.tolist()])
