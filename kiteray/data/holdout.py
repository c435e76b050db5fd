"""Training, validation and test images that share no picture and no group."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np

from kiteray.data.images.image_files import ImageFiles
from kiteray.data.listing import Entry
from kiteray.errors import abbreviate
from kiteray.keys import key_of
from kiteray.results.target import TargetSummary
from kiteray.tasks.base import Encoding, Task
from kiteray.tasks.linear.task import LinearTask

LEAST_TEST_GROUPS = 8


@dataclass
class Part:
    """The training, the validation or the test images."""

    files: ImageFiles
    entries: dict[str, Entry]
    """By their images' digests, in the order of the files. Their groups include the near-copies that were found."""
    labels: np.ndarray
    """As the task encodes them: numbers, or objects that have a `key`."""

    def __len__(self) -> int:
        return len(self.entries)

    @cached_property
    def key(self) -> str:
        labels = [each.key for each in self.labels] if self.labels.dtype == object else self.labels.tolist()
        return key_of(list(self.entries), labels)

    @property
    def groups(self) -> list[str]:
        return [entry.group or image for image, entry in self.entries.items()]

    def prefix(self, size: int) -> "Part":
        """Take the first images, which have every class in its proportion."""
        entries = dict(islice(self.entries.items(), size))
        return Part(self.files.only(entries), entries, self.labels[:size])

    def take(self, rows: np.ndarray) -> "Part":
        images = list(self.entries)
        entries = {images[row]: self.entries[images[row]] for row in rows.tolist()}
        return Part(self.files.only(entries), entries, self.labels[rows])

    @classmethod
    def joined(cls, parts: Sequence["Part"]) -> "Part":
        entries = {image: entry for part in parts for image, entry in part.entries.items()}
        files = ImageFiles.joined(part.files for part in parts)
        return cls(files, entries, np.concatenate([part.labels for part in parts]))


@dataclass
class Holdout:
    """A target in three parts, with the encoding of its labels."""

    task: Task
    encoding: Encoding
    training: Part
    validation: Part
    test: Part
    notes: list[str] = field(default_factory=list)
    summary: TargetSummary | None = None
    """How the target was read, for the verification's record."""
    test_split: frozenset[Entry] = frozenset()
    """All the images that were kept for testing, of which `test` may hold only some."""
    drawn: Sequence[str] = ()
    """The held-out parts that are not the target's own splits, and so may be drawn anew."""
    near_copies: int = 0
    """How many of the images that were read are copies or near-copies of another."""
    unreadable: int = 0
    """How many could not be read."""
    unused: int = 0
    """How many more training images the target has, which a limit or the time has left out."""
    seen_before: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The marks of the images that the winners among the run's models have learnt from."""
    learnt: Sequence[str] = ()
    """The digests of the images here that those winners have learnt from, with their groups."""
    hashes: Mapping[str, int] = field(default_factory=dict)
    """By their digests, the images' perceptual hashes, if those tell them apart."""
    taught: Mapping[str, np.ndarray] = field(default_factory=dict)
    """By their images' digests, the soft labels that a teacher has given."""

    @property
    def parts(self) -> tuple[Part, Part, Part]:
        return self.training, self.validation, self.test

    def training_labels(self, part: Part) -> np.ndarray:
        """Give what a network learns of a part's images: their labels, or soft ones if there is a teacher."""
        if not self.taught:
            return part.labels
        assert isinstance(self.task, LinearTask)
        own = self.task.soft_labels(part.labels, len(self.encoding.names))
        return np.array([self.taught.get(image, row) for image, row in zip(part.entries, own, strict=True)], np.float32)

    def unlearnt(self, part: Part) -> Part:
        """Leave out of a part the images that an earlier winner has learnt from."""
        learnt = set(self.learnt)
        return part.take(np.flatnonzero([image not in learnt for image in part.entries])) if learnt else part

    def shortened(self, training_images: int) -> "Holdout":
        """Keep only the first training images."""
        training = self.training.prefix(training_images)
        return replace(self, training=training, unused=self.unused + len(self.training) - len(training))

    def caveats(self) -> Iterator[str]:
        """Say what the test images cannot show."""
        if (groups := len(set(self.test.groups))) < min(LEAST_TEST_GROUPS, len(self.test)):
            yield f"The test images are from too few groups ({groups}) for intervals to cover how groups differ."
        tested = {entry.label for entry in self.test.entries.values()}
        if self.task.has_classes and (untested := [name for name in self.encoding.names if name not in tested]):
            yield (
                f"No test image is of {len(untested):,} of the {len(self.encoding.names):,} classes, so the figures "
                f"leave those out: {abbreviate(untested)}."
            )

    def __str__(self) -> str:
        return "{:,} to train on, {:,} to choose on and {:,} to test on".format(*map(len, self.parts))
