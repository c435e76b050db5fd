"""Drawing a holdout: from a target's own splits without their leaks, or else by setting images aside."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from kiteray.auditing.perceptual_hashes import telling_hashes
from kiteray.data.holdout import Holdout, Part
from kiteray.data.images.image_files import ImageFiles, Span
from kiteray.data.listing import Entry
from kiteray.data.sources.readable import Keep, in_memory
from kiteray.data.splits.assignment import (
    LEAST_HELD_OUT,
    MOST_HELD_OUT,
    PARTS,
    TEST,
    TRAINING,
    VALIDATION,
    Parts,
    can_measure,
)
from kiteray.data.splits.image_groups import Content, find_groups
from kiteray.data.target import Target
from kiteray.errors import InputError
from kiteray.tasks.base import Encoding, Task

SHARES_A_GROUP = "share a group with images that train or choose the model"
WAS_LEARNT = "trained an earlier winner that is among the models"
MOST_SKEW = 0.15
SKEWED_TEST = (
    "The images that are new to the earlier winner have another mix of classes than the target, and so has the test. "
    "Judge the winner by its results for each class."
)
IS_A_COPY = "are copies or near-copies of images that train or choose the model"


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
    usable, parts = target.usable(), _split_by_names(target, sampled, seed)
    kept_for_test = set(parts.entries[TEST])

    # The parts were drawn by names alone, so that only the images in use are read. Their content may move some.
    most = {TRAINING: max(most_training, len(target.strata(usable))), VALIDATION: most_held_out, TEST: most_held_out}
    unused = max(0, len(parts.entries[TRAINING]) - most[TRAINING])
    contents, files = _read(target, parts, most, keep)
    digests, found = {entry: content.digest for entry, content in contents.items()}, find_groups(target, contents)
    parts.groups = _named_groups(digests, found.numbers)
    parts.drop_seen(IS_A_COPY)
    is_settled = parts.is_settled()
    _drop_repeats(parts, digests)
    if not is_settled:
        parts.draw()
    notes = [*parts.notes, *target.group_warnings]
    if target.seen and TEST in parts.drawn and parts.skew(TEST) > MOST_SKEW:
        notes.append(SKEWED_TEST)
    if drawn := [name for name in (TEST, VALIDATION) if name in parts.drawn]:
        notes.append(f"The {' and '.join(drawn)} images were set aside from the rest.")

    labels = [entry.label for entry in parts.entries[TRAINING]]
    encoding = target.task.encoding(labels, target.listing.label_columns) if len(set(labels)) > 1 else None
    if not (encoding and (built := _build(parts, encoding, digests, ImageFiles(files)))):
        raise _too_few(target, parts)
    if seen := sum(entry in sampled for entry in parts.entries[TEST]):
        notes.append(
            f"{seen:,} of the {len(built[2]):,} test images were in the ranking's sample, so they had a say in the "
            "shortlist. A test split or a smaller --probe-size avoids that."
        )
    hashes = telling_hashes(np.array([each.fingerprint for each in contents.values()]), found.numbers.tolist())
    return Holdout(
        target.task.judged_by(metric, encoding, built[0].labels),
        encoding,
        *built,
        notes,
        test_split=frozenset([*(kept_for_test - contents.keys()), *parts.entries[TEST]]),
        drawn=drawn,
        near_copies=int(np.count_nonzero(found.copies.agreement)),
        unreadable=len(target.unreadable()),
        unused=unused,
        learnt=[image for entry, image in digests.items() if entry in target.seen],
        hashes=dict(zip(digests.values(), hashes, strict=False)),
    )


def require_enough_to_hold_out(target: Target, seed: int) -> None:
    """Refuse a target whose names alone show that it is too small to train on. No image is read."""
    parts = _split_by_names(target, (), seed)
    if min(len(parts.entries[VALIDATION]), len(parts.entries[TEST])) < LEAST_HELD_OUT:
        raise _too_few(target, parts)


def _split_by_names(target: Target, sampled: Collection[Entry], seed: int) -> Parts:
    usable = target.usable()
    own = {name: _own_split(target, split, usable) for name, split in ((VALIDATION, "val"), (TEST, "test"))}
    drawn = {name for name in own if not own[name]}
    parts = Parts(target.task, seed, {TRAINING: usable, **own}, drawn, sampled, barred=target.seen)
    if target.seen:
        parts.drop_seen(WAS_LEARNT, target.seen)
    parts.drop_seen(SHARES_A_GROUP)
    parts.draw()
    return parts


def _too_few(target: Target, parts: Parts) -> InputError:
    if target.seen:
        return InputError(
            f"{target.source} has too few images that are new to the earlier winner: a test needs {LEAST_HELD_OUT} or "
            "more, whose labels differ. Add new images of the old classes too, or leave that winner out."
        )
    return InputError(
        f"{target.source} has too few different images or groups to hold {LEAST_HELD_OUT} images out for "
        f"validation and {LEAST_HELD_OUT} more for a test. {' '.join([*target.group_notes, *parts.notes])}".strip()
    )


def regroup(holdout: Holdout, numbers: np.ndarray, seed: int) -> Holdout | None:
    """Draw the parts that were set aside again, around larger groups, or return None if too little is left of one.

    `numbers` has the first row of each image's group, for the images of all parts in turn.
    """
    digests = {entry: image for part in holdout.parts for image, entry in part.entries.items()}
    entries = {name: list(part.entries.values()) for name, part in zip(PARTS, holdout.parts, strict=True)}
    in_pool = {entry for name in (TRAINING, *holdout.drawn) for entry in entries[name]}
    groups = {entry: name for entry, name in _named_groups(digests, numbers).items() if entry in in_pool}
    learnt = set(holdout.learnt)
    barred = {entry for entry, image in digests.items() if image in learnt}
    parts = Parts(holdout.task, seed, entries, set(holdout.drawn), groups=groups, barred=barred)
    parts.draw()
    built = _build(parts, holdout.encoding, digests, ImageFiles.joined(part.files for part in holdout.parts))
    if not built or parts.notes or len(set(built[0].labels.tolist())) < len(holdout.encoding.names):
        return None
    task = holdout.task.judged_by(holdout.task.metric.name, holdout.encoding, built[0].labels)
    return replace(holdout, task=task, training=built[0], validation=built[1], test=built[2])


def _own_split(target: Target, split: str, training: Sequence[Entry]) -> list[Entry]:
    if target.split in (None, split):
        return []
    own = _learnable(target.task, (entry for entry in target.listing.entries if entry.split == split), training)
    return own if can_measure(own) else []


def _learnable(task: Task, entries: Iterable[Entry], training: Iterable[Entry]) -> list[Entry]:
    """Keep the entries that have a label, and whose class occurs in `training`."""
    strata = {task.stratum(entry.label) for entry in training}
    return [entry for entry in entries if entry.label is not None and task.stratum(entry.label) in strata]


def _read(
    target: Target, parts: Parts, most: Mapping[str, int], keep: Keep
) -> tuple[dict[Entry, Content], dict[str, bytes | Span]]:
    """Cut each part down to the readable ones of its first images, and give their contents and their files."""
    contents, files = dict[Entry, Content](), dict[str, bytes | Span]()
    for name in PARTS:
        wanted = parts.ordered(name)[: most[name]]
        for entry, image in target.read(wanted):
            contents[entry], files[image.digest] = Content(image.digest, image.fingerprint), keep(image)
        parts.entries[name] = [entry for entry in wanted if entry in contents]
    return {entry: contents[entry] for name in PARTS for entry in parts.entries[name]}, files


def _named_groups(digests: Mapping[Entry, str], numbers: np.ndarray) -> dict[Entry, str]:
    """Name, by their content, the groups that are larger than the entries' own."""
    members: dict[int, list[Entry]] = {}
    for entry, number in zip(digests, numbers.tolist(), strict=True):
        members.setdefault(number, []).append(entry)
    larger = (own for own in members.values() if len({entry.group or entry for entry in own}) > 1)
    return {entry: name for own in larger for name in [min(map(digests.__getitem__, own))] for entry in own}


def _drop_repeats(parts: Parts, digests: Mapping[Entry, str]) -> None:
    """Keep only the first entry of each file's content, and say so."""
    uses = Counter[str]()
    for name, own in parts.entries.items():
        parts.entries[name] = []
        for entry in own:
            uses[digests[entry]] += 1
            parts.entries[name] += [entry] * (uses[digests[entry]] == 1)
    if repeats := uses.total() - len(uses):
        parts.notes.append(f"Files that repeat the bytes of another were left out: {repeats:,}.")


def _build(
    parts: Parts, encoding: Encoding, digests: Mapping[Entry, str], files: ImageFiles
) -> tuple[Part, Part, Part] | None:
    """Make the three parts, or return None if a held-out one is too small."""

    def part(name: str) -> Part:
        entries = _learnable(parts.task, parts.ordered(name), parts.entries[TRAINING])
        by_digest = {digests[entry]: entry._replace(group=parts.group(entry)) for entry in entries}
        return Part(files.only(by_digest), by_digest, parts.task.encode([entry.label for entry in entries], encoding))

    training, validation, test = map(part, PARTS)
    return (training, validation, test) if min(len(validation), len(test)) >= LEAST_HELD_OUT else None
