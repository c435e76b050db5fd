"""The groups of images that must stay on one side of every split: named ones, near-copies, and frames of a clip."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kiteray.auditing import near_copies
from kiteray.auditing.near_copies import NearCopies, find_near_copies
from kiteray.data.labels.groups.named import join_groups
from kiteray.data.listing import Entry
from kiteray.data.sources import readable
from kiteray.data.sources.folders import stem_of
from kiteray.data.target import Target
from kiteray.errors import abbreviate
from kiteray.keys import key_of

FRAME_NUMBER = re.compile(r"(?<!\d)\d+\D*$")
LEAST_SETS, LEAST_COPIES = 5, 0.05
LEAST_EXPLAINED, MOST_BY_CHANCE = 0.75, 0.35


class Content(NamedTuple):
    """What near-copies are found by."""

    digest: str
    fingerprint: np.ndarray


@dataclass(frozen=True)
class Groups:
    """Some images' groups, in the images' order."""

    numbers: np.ndarray
    """The first row of each row's group."""
    copies: NearCopies
    """The sets of exact and near-copies alone."""

    @property
    def has_any(self) -> bool:
        return len(set(self.numbers)) < len(self.numbers)


def find_groups(target: Target, images: Mapping[Entry, Content]) -> Groups:
    """Group images by the target's own groups, by their content, and by their names if those prove to name clips."""
    entries = list(images)
    copies = find_copies(target, images)
    clips = _clips(target, entries, copies.sets)
    target.note_groups(len(entries), list(_notes(images, copies.sets, clips)), single_scenes(entries, copies))
    return Groups(join_groups(copies.sets.tolist(), clips, [entry.group for entry in entries]), copies)


def find_copies(target: Target, images: Mapping[Entry, Content]) -> NearCopies:
    """Find the sets of exact and near-copies, whatever the images' names and order."""
    entry_of = {content.digest: entry for entry, content in reversed(list(images.items()))}
    digests, numbers = sorted(entry_of), dict[Hashable, int]()
    task = target.task  # no two masks are equal, so theirs all count as one label
    labels = [numbers.setdefault(None if task.reads_maps else entry_of[each].label, len(numbers)) for each in digests]
    key = key_of("near-copies", near_copies.REVISION, readable.REVISION, digests, labels, task.has_classes)
    if not (known := target.cache and target.cache.get(key)):
        fingerprints = np.array([images[entry_of[digest]].fingerprint for digest in digests])
        known = [each.tolist() for each in find_near_copies(fingerprints, np.array(labels), task.has_classes)]
        if target.cache:
            target.cache.put(key, known)
    rows = np.searchsorted(digests, [content.digest for content in images.values()])
    sets, agreement, is_whole_class = (np.array(each)[rows] for each in known)
    return NearCopies(join_groups(sets.tolist()), np.where(np.bincount(rows)[rows] > 1, 1, agreement), is_whole_class)


def single_scenes(entries: Sequence[Entry], copies: NearCopies) -> list[str]:
    """Warn of the classes of which nothing unseen can be held out."""
    names = sorted({str(entries[row].label) for row in np.flatnonzero(copies.is_whole_class).tolist()})
    warning = (
        f"Nearly all the images of each of these classes show one scene: {abbreviate(names)}. Their held-out "
        "images are near-copies of training images, so the results say nothing of other scenes."
    )
    return [warning] if names else []


def _clips(target: Target, entries: Sequence[Entry], sets: np.ndarray) -> Sequence[Hashable]:
    """Name each image's clip, if the near-copies show that folders or the starts of names stand for clips.

    The first and the last frame of a clip may look quite unlike, so content alone finds only some of its frames.
    """

    def start(entry: Entry) -> str | None:
        return _numbered(FRAME_NUMBER.sub("", stem_of(entry.path)))

    def folder(entry: Entry) -> str | None:
        path = posixpath.dirname(entry.path)
        return _numbered(posixpath.basename(path)) and path

    namings: tuple[Callable[[Entry], Hashable], ...] = (
        lambda entry: start(entry) and (posixpath.dirname(entry.path), start(entry)),
        lambda entry: start(entry) and (target.stratum(entry), start(entry)),
        start,
        folder,
    )
    copies = np.flatnonzero(np.bincount(sets)[sets] > 1)
    if len(copies) >= LEAST_COPIES * len(entries):
        strata = list(map(target.stratum, entries))
        for naming in namings:
            names, in_set = list(map(naming, entries)), defaultdict[int, set[Hashable]](set)
            for row in copies:
                in_set[sets[row]].add(names[row])
            explained = [len(own) == 1 for own in in_set.values() if any(own)]
            if sum(explained) >= max(LEAST_SETS, LEAST_EXPLAINED * len(explained)) and _are_small(names, strata):
                return names
    return [None] * len(entries)


def _numbered(name: str) -> str | None:
    """A name if it holds a number, as that of a clip does and that of a breed does not."""
    return name if any(map(str.isdigit, name)) else None


def _are_small(names: Sequence[Hashable], strata: Sequence[Hashable]) -> bool:
    """Whether two images of a class seldom share a name by chance."""
    of_class, of_name = Counter(strata), Counter(zip(strata, names, strict=True))
    shares = [size * size / of_class[stratum] for (stratum, name), size in of_name.items() if name]
    return sum(shares) <= MOST_BY_CHANCE * sum(map(bool, names))


def _notes(images: Mapping[Entry, Content], sets: np.ndarray, clips: Sequence[Hashable]) -> Iterator[str]:
    paths, digests = [entry.path for entry in images], [content.digest for content in images.values()]
    near = [row for row, first in enumerate(sets) if digests[row] != digests[first]]
    if near:
        example = min(near, key=paths.__getitem__)
        yield (
            f"Of {len(paths):,} images that were compared, {np.isin(sets, sets[near]).sum():,} are near-copies of "
            f"another, such as {paths[example]} and {paths[sets[example]]}. Each set of them is held out together."
        )
    if named := [clip for clip in clips if clip]:
        yield (
            f"Near-copies nearly always share a folder or the start of their names, so those are taken to name "
            f"{len(set(named)):,} clips, and each clip is held out together."
        )
