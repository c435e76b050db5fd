"""Training, validation and test images that share no picture and no group."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import numpy as np

from kiteray.data.image_files import ImageFiles, Span
from kiteray.data.listing import Entry
from kiteray.data.reading import Keep, in_memory
from kiteray.data.target import Target
from kiteray.errors import InputError
from kiteray.keys import key_of
from kiteray.results.target import TargetSummary
from kiteray.tasks.base import Encoding, Task

HELD_OUT_SHARE = 0.2
MOST_HELD_OUT = 1000
LEAST_HELD_OUT = 4
LEAST_TEST_GROUPS = 8

Order = Callable[[Entry], str]


@dataclass
class Part:
    """The training, the validation or the test images."""

    files: ImageFiles
    entries: dict[str, Entry]
    """By their images' digests, in the order of the files."""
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

    @property
    def parts(self) -> tuple[Part, Part, Part]:
        return self.training, self.validation, self.test

    def epochs(self, steps: int) -> float:
        return steps * self.task.batch / len(self.training)

    def __str__(self) -> str:
        return "{:,} to train on, {:,} to choose on and {:,} to test on".format(*map(len, self.parts))


def draw_holdout(
    target: Target,
    sampled: Collection[Entry],
    most_training: int,
    seed: int,
    metric: str | None = None,
    most_held_out: int = MOST_HELD_OUT,
    keep: Keep = in_memory,
) -> Holdout:
    """Split a target, by its own splits where it has them. A test split that is set aside avoids the `sampled`."""

    def order(entry: Entry) -> str:
        return key_of("holdout", seed, entry.group or entry.draw_key)

    rest, lacking = target.usable(), []
    held_out: dict[str, list[Entry]] = {}
    for split, avoided in (("test", sampled), ("val", ())):
        held_out[split] = _own_split(target, split, [*rest, *held_out.get("test", ())])
        if not held_out[split]:
            held_out[split], rest = _set_aside(target, rest, avoided, order)
            lacking.append("test" if split == "test" else "validation")
    notes = [f"The {' and '.join(lacking)} images were set aside from the rest."] if lacking else []

    contents: dict[str, bytes | Span] = {}

    def read(entries: Sequence[Entry], most: int) -> dict[str, Entry]:
        return _read(target, _in_proportion(target, entries, order)[:most], contents, keep)

    training = read(rest, max(most_training, len(target.strata(rest))))
    task, labels = target.task, [entry.label for entry in training.values()]
    encoding = task.encoding(labels, target.listing.label_columns)

    def part(entries: dict[str, Entry]) -> Part:
        learnable = set(_learnable(target, entries.values(), training.values()))
        known = {image: entry for image, entry in entries.items() if entry in learnable}
        encoded = task.encode([entry.label for entry in known.values()], encoding)
        return Part(ImageFiles(contents).only(known), known, encoded)

    validation, test = (part(read(held_out[split], most_held_out)) for split in ("val", "test"))
    if len(set(labels)) < 2 or min(len(validation), len(test)) < LEAST_HELD_OUT:
        raise InputError(
            f"{target.source} has too few different images or groups to hold {LEAST_HELD_OUT} images out for "
            f"validation and {LEAST_HELD_OUT} more for a test"
        )
    if (groups := len(set(test.groups))) < min(LEAST_TEST_GROUPS, len(test)):
        notes.append(f"The test images are from too few groups ({groups}) for intervals to cover how groups differ.")
    if seen := sum(entry in sampled for entry in test.entries.values()):
        notes.append(
            f"{seen:,} of the {len(test):,} test images were in the ranking's sample, so they had a say in the "
            "shortlist. A test split or a smaller --probe-size avoids that."
        )
    trained_on = part(training)
    judged = task.judged_by(metric, encoding, trained_on.labels)
    return Holdout(judged, encoding, trained_on, validation, test, notes, test_split=frozenset(held_out["test"]))


def _own_split(target: Target, split: str, others: Sequence[Entry]) -> list[Entry]:
    if target.split in (None, split):
        return []
    groups = {entry.group for entry in others} - {None}
    entries = (entry for entry in target.listing.entries if entry.split == split and entry.group not in groups)
    own = _learnable(target, entries, others)
    # Labels that are all the same, such as a competition's blanks or zeros, can measure nothing.
    return own if len({entry.label for entry in own}) > 1 else []


def _learnable(target: Target, entries: Iterable[Entry], training: Iterable[Entry]) -> list[Entry]:
    """Keep the entries that have a label, and whose class occurs in `training`."""
    strata = set(map(target.stratum, training))
    return [entry for entry in entries if entry.label is not None and target.stratum(entry) in strata]


def _set_aside(
    target: Target, entries: Sequence[Entry], avoided: Collection[Entry], order: Order
) -> tuple[list[Entry], list[Entry]]:
    """Split off a share of each class, in whole groups. Return it and the rest."""
    groups: dict[object, list[Entry]] = {}
    for entry in sorted(entries, key=order):
        groups.setdefault(entry.group or entry, []).append(entry)
    by_class: dict[object, list[list[Entry]]] = {}
    for group in sorted(groups.values(), key=lambda group: any(entry in avoided for entry in group)):
        by_class.setdefault(target.stratum(group[0]), []).append(group)
    share = min(HELD_OUT_SHARE, MOST_HELD_OUT / len(entries))
    aside: list[Entry] = []
    rest: list[Entry] = []
    for own in by_class.values():
        count = min(len(own) - 1, max(1, round(share * len(own))))
        for index, group in enumerate(own):
            (aside if index < count else rest).extend(group)
    return aside, rest


def _in_proportion(target: Target, entries: Sequence[Entry], order: Order) -> list[Entry]:
    """Order entries so that any prefix has the classes in their proportions, starting with one of each."""
    by_class: dict[object, list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: (key_of(order(entry), entry.draw_key), entry.path)):
        by_class.setdefault(target.stratum(entry), []).append(entry)
    places = {entry: index / len(own) for own in by_class.values() for index, entry in enumerate(own)}
    return sorted(places, key=places.__getitem__)


def _read(target: Target, entries: Sequence[Entry], taken: dict[str, bytes | Span], keep: Keep) -> dict[str, Entry]:
    """Keep the readable entries whose images are not yet `taken`, and add those to it."""
    earlier, digests = set(taken), {}
    for entry, picture in target.read(entries):
        if picture.digest not in earlier:
            digests[entry], taken[picture.digest] = picture.digest, keep(picture)
    return {digests[entry]: entry for entry in entries if entry in digests}
