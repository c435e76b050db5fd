"""Drawing the sample: seeded, balanced, and reading only the images that it takes."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from kiteray.data.images.image_files import ImageFiles, Span
from kiteray.data.listing import Entry, readable_name
from kiteray.data.sources.readable import Keep, in_memory
from kiteray.data.splits.image_groups import Content, find_groups
from kiteray.data.target import LEAST_IMAGES, Target
from kiteray.errors import abbreviate
from kiteray.keys import key_of
from kiteray.scores.halves import why_no_halves
from kiteray.scores.labels import Labels
from kiteray.tasks.base import Label, Task
from kiteray.tasks.classification.task import LEAST_PER_CLASS

DEFAULT_SIZE = 500
DEFAULT_PER_CLASS = 5

SampleSize = int | Literal["all"] | None


class _Read(NamedTuple):
    digest: str
    content: bytes | Span
    fingerprint: np.ndarray


@dataclass
class Sample:
    """The images that models are scored on, with their labels."""

    seed: int
    files: Mapping[str, bytes]
    """The images' bytes by their digests, in the order of the labels. Looking one up may read it from disk."""
    labels: Labels
    names: list[str] = field(default_factory=list)
    """The names of the classes by number, or of a multi-label target's columns."""
    entries: list[Entry] = field(default_factory=list)
    """The target's entries for the images. A sample that is sent to a cluster has none."""
    paths: list[str] = field(default_factory=list)
    """The names of the images' files, which do travel to a cluster."""

    def __len__(self) -> int:
        return len(self.files)

    def prefix(self, size: int) -> "Sample":
        if size >= len(self):
            return self
        files = ImageFiles(self.files).only(islice(self.files, size))
        labels = self.labels.take(np.arange(size))
        return Sample(self.seed, files, labels, self.names, self.entries[:size], self.paths[:size])

    @property
    def digests(self) -> list[str]:
        return list(self.files)

    @property
    def regions(self) -> dict[str, np.ndarray]:
        """For masks and boxes, by each picture's digest, the corners at which its feature maps are read."""
        corners = self.labels.regions
        return {} if corners is None else dict(zip(self.files, corners, strict=True))

    @cached_property
    def key(self) -> str:
        """The sample's cache key: its images, labels and groups, but not their names."""
        groups = self.labels.groups
        return key_of(self.digests, self.labels.values.tolist(), None if groups is None else groups.tolist())


def default_size(classes: int) -> int:
    return max(DEFAULT_SIZE, DEFAULT_PER_CLASS * classes)


def known_limits(samples: Iterable[Labels]) -> list[str]:
    """What a ranking on samples with these labels cannot give."""
    reasons = filter(None, map(why_no_halves, samples))
    return [f"The scores will have no intervals: {reason}." for reason in islice(reasons, 1)]


def labels_of(task: Task, entries: Sequence[Entry], groups: np.ndarray | None = None) -> Labels:
    """Number some entries' labels. Without `groups`, the entries' own are used."""
    if groups is None and entries[0].group is not None:
        groups = np.array([entry.group for entry in entries], dtype=object)
    return Labels.of(task.sample_labels([entry.label for entry in entries]), groups)


def names_in_order(task: Task, labels: Iterable[Label | None]) -> list[str]:
    """List the classes or tags in these labels as `labels_of` numbers them."""
    return list(dict.fromkeys(name for label in labels for name in task.names_in(label)))


def draw_samples(
    target: Target,
    size: SampleSize,
    seeds: Iterable[int],
    avoided: Collection[Entry] = (),
    keep: Keep = in_memory,
    most_classes: int | None = None,
) -> list[Sample]:
    """Draw one sample for each seed, with none of the `avoided` images."""
    images: dict[Entry, _Read | None] = {}  # shared, so that an image in several samples is read once
    return [_draw(target, size, seed, images, avoided, keep, most_classes) for seed in seeds]


def can_sample(target: Target, avoided: Collection[Entry]) -> bool:
    """Whether enough images are left for a sample without the `avoided`."""
    left = [entry for queue in _without(_queues(target, 0), avoided) for entry in queue]
    return len(left) >= LEAST_IMAGES and len({entry.label for entry in left}) > 1


def _draw(
    target: Target,
    size: SampleSize,
    seed: int,
    images: dict[Entry, _Read | None],
    avoided: Collection[Entry],
    keep: Keep,
    most_classes: int | None,
) -> Sample:
    queues = _without(_queues(target, seed), avoided) if avoided else _queues(target, seed)
    queues, spared = queues[:most_classes], queues[most_classes or len(queues) :]
    while True:
        available = sum(map(len, queues))
        most = available if size == "all" else size or default_size(len(queues))
        if size != "all" and most < LEAST_PER_CLASS * len(queues):
            most -= most % LEAST_PER_CLASS
        drawn = list(islice(_round_robin(queues), min(most, available)))
        unread = [entry for entry in drawn if entry not in images]
        images |= dict.fromkeys(unread)
        images |= {entry: _Read(image.digest, keep(image), image.fingerprint) for entry, image in target.read(unread)}
        first_with = {image.digest: entry for entry in reversed(drawn) if (image := images[entry])}
        if len(first_with) == len(drawn):
            break
        # Unreadable images and repeats leave their queues, and the draw starts again.
        queues = _without(queues, set(drawn) - set(first_with.values()))

    target.require_enough(drawn)
    classes = target.strata(target.usable())
    if spared:
        target.notes.append(f"To save time, models are scored on {len(queues):,} of the {len(classes):,} classes.")
    elif left_out := classes - target.strata(drawn):
        target.notes.append(
            f"The sample holds {len(classes) - len(left_out):,} of the {len(classes):,} classes, since each "
            f"needs two different images. Left out: {abbreviate(sorted(map(str, left_out)))}."
        )
    read = {entry: image for entry in drawn if (image := images[entry])}
    files = ImageFiles({image.digest: image.content for image in read.values()})
    groups = find_groups(target, {entry: Content(image.digest, image.fingerprint) for entry, image in read.items()})
    names = names_in_order(target.task, [entry.label for entry in drawn])
    numbered = labels_of(target.task, drawn, groups.numbers if groups.has_any else None)
    return Sample(seed, files, numbered, names, drawn, [readable_name(entry.path) for entry in drawn])


def _queues(target: Target, seed: int) -> list[list[Entry]]:
    """Each class's images in the order that they are taken; one queue where there are no classes."""

    def order(entry: Entry) -> tuple[bytes, str]:
        return hashlib.sha256(f"{seed}/{entry.draw_key}".encode()).digest(), entry.path

    by_class: dict[object, list[Entry]] = {}
    for entry in dict.fromkeys(target.usable()):
        by_class.setdefault(target.stratum(entry), []).append(entry)
    # Classes take turns in the order of their first images, which renaming them does not change.
    return sorted((sorted(queue, key=order) for queue in by_class.values()), key=lambda queue: order(queue[0]))


def _without(queues: list[list[Entry]], entries: Collection[Entry]) -> list[list[Entry]]:
    remaining = ([entry for entry in queue if entry not in entries] for queue in queues)
    return [queue for queue in remaining if len(queue) >= LEAST_PER_CLASS]


def _round_robin(queues: list[list[Entry]]) -> Iterator[Entry]:
    """Take two images of each class, then one at a time, so that a smaller sample is a prefix of a larger one."""
    for queue in queues:
        yield from queue[:LEAST_PER_CLASS]
    turn = LEAST_PER_CLASS
    while queues := [queue for queue in queues if len(queue) > turn]:
        yield from (queue[turn] for queue in queues)
        turn += 1
