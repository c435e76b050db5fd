"""A target: its listing, the split in use, and what reading its images has shown so far."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from difflib import get_close_matches
from typing import Any

import numpy as np

from kiteray.auditing.perceptual_hashes import hashes_near
from kiteray.data.formats.dispatch import is_named, list_target, source_name
from kiteray.data.images.bands import BandWarnings
from kiteray.data.images.exposure import choose_background, choose_range, exposure_warning
from kiteray.data.labels.dense.sizes import exif_notes, is_sideways, may_ignore_exif, upright_size
from kiteray.data.labels.groups.augmented import group_copies
from kiteray.data.limits import MAX_CLASSES
from kiteray.data.listing import SPLIT_NAMES, Entry, Unreadable, readable_name, split_name
from kiteray.data.sources.folder_names import is_train_and_val
from kiteray.data.sources.readable import REVISION, ImageFile, ImageStats, read_images
from kiteray.errors import InputError, abbreviate, unknown
from kiteray.keys import digest
from kiteray.results.target import Duplicate, Sizes, Skipped, TargetSummary
from kiteray.settings import PLAIN, Rendering, TargetSettings
from kiteray.store.cache import Cache
from kiteray.store.winners import mark_of
from kiteray.tasks.dense_labels import DenseLabel, Size
from kiteray.text import count_of

LEAST_IMAGES = 4
MISTYPED_SIMILARITY = 0.65


class Target:
    """A labelled data set. It keeps track of the unreadable and repeated images among those that were read."""

    def __init__(self, target: Any, settings: TargetSettings, cache: Cache | None = None) -> None:
        self.source, self._in_memory = readable_name(source_name(target)), not is_named(target)
        self.listing = list_target(target, settings)
        group_copies(self.listing)
        self.task = self.listing.task
        if settings.task not in (None, self.task.name):
            needs = "masks or boxes" if settings.dense_task else "a sheet: see --labels"
            raise InputError(f"{self.source} is a folder of classes; a {settings.task} task needs {needs}")
        self.split = self._choose_split(settings.split)
        self.cache, self._settings = cache, settings
        self.notes = list(self.listing.notes)
        self._stats_cache = cache.image_stats(REVISION) if cache else None
        missing = self.listing.missing
        self._unreadable = {entry: "no such file" for entry in self.listing.entries if entry.locator in missing}
        self._upright_sizes: dict[Entry, Size] = {}
        self.group_notes, self.group_warnings, self._compared = list[str](), list[str](), 0
        self.seen: set[Entry] = set()
        """The images that a winner among the run's models has learnt from, with the rest of their groups."""
        self._turned: set[str] = set()
        self._bands = BandWarnings()
        self._read: dict[str, tuple[ImageStats, dict[Entry, None]]] = {}
        classes = len(self.strata(self._in_split()))
        if classes > MAX_CLASSES:
            raise InputError(f"{self.source} has {classes:,} classes; the limit is {MAX_CLASSES:,}")

    def read(self, entries: Iterable[Entry]) -> Iterator[tuple[Entry, ImageFile]]:
        """Yield the entries that decode, with their files, and record the others as skipped."""
        for entry, image in read_images(self.listing.read, entries, self._stats_cache):
            if isinstance(image, Unreadable):
                self._unreadable[entry] = str(image)
            elif misfit := self._misfit(entry, image):
                self._unreadable[entry] = misfit
            else:
                if image.digest not in self._read:
                    self._bands.check(entry.path, image.data)
                self._read.setdefault(image.digest, (image.stats, {}))[1][entry] = None
                yield entry, image

    def mark_seen(self, marks: np.ndarray, by_looks: bool = True) -> None:
        """Find the images that winners have recorded: by their bytes, and the others by their perceptual hashes."""
        if marks.size:
            entries, known = self.listing.entries, set(marks.tolist())
            files = self.listing.read(list(dict.fromkeys(entry.locator for entry in entries)))
            found = {locator for locator, data in files if isinstance(data, bytes) and mark_of(digest(data)) in known}
            others = [entry for entry in entries if by_looks and entry.label is not None and entry.locator not in found]
            for entry, image in self.read(others) if others else ():
                if not known.isdisjoint(hashes_near(image.fingerprint[None])[0].tolist()):
                    found.add(entry.locator)
            groups = {entry.group for entry in entries if entry.locator in found} - {None}
            self.seen = {entry for entry in entries if entry.locator in found or entry.group in groups}

    def _misfit(self, entry: Entry, image: ImageFile) -> str | None:
        """Say why a mask or some boxes were not made for their picture."""
        if not isinstance(entry.label, DenseLabel):
            return None
        size = upright_size(image.data) or (int(image.stats.width), int(image.stats.height))
        self._upright_sizes[entry], misfit = size, entry.label.misfit(size)
        if misfit and not entry.label.misfit(size[::-1]) and is_sideways(image.data):
            return f"{misfit}; its EXIF orientation turns it, so remove that tag if the label ignores it"
        if not misfit and may_ignore_exif(entry.label, image.data):
            self._turned.add(entry.path)
        return misfit

    def rendering(self) -> Rendering:
        """The pixel range and the background that were given, or else those that suit the images read so far."""
        seen, given = [stats for stats, _ in self._read.values()], self._settings
        return Rendering(
            given.pixel_range or self.listing.pixel_range or choose_range([stats.levels for stats in seen]),
            given.background or choose_background([int(stats.hiding) for stats in seen]),
        )

    def rendering_notes(self) -> Iterator[str]:
        """Say what was chosen for the user."""
        pixel_range, background = self.rendering()
        if pixel_range and not self._settings.pixel_range:
            yield (
                "Values of more than 8 bits are scaled so that {:g} is black and {:g} is white, which suits the images "
                "that were read; see --pixel-range.".format(*pixel_range)
            )
        if background != PLAIN.background and not self._settings.background:
            yield f"Transparent pictures are laid on {background}, since some would vanish on white; see --background."

    def note_groups(self, images: int, notes: list[str], warnings: list[str]) -> None:
        """Keep what a search for near-copies among so many images has found, unless a larger search was made."""
        if images > self._compared:
            self.group_notes, self.group_warnings, self._compared = notes, warnings, images

    def stratum(self, entry: Entry) -> Hashable:
        return self.task.stratum(entry.label)

    def strata(self, entries: Iterable[Entry]) -> set[Hashable]:
        """The classes of these entries; none where the task has no classes."""
        return set(map(self.stratum, entries)) - {None}

    def usable(self) -> list[Entry]:
        """The labelled images of the split that are not known to be unreadable, in classes of two or more."""
        entries = self._labelled()
        counts = Counter(self.stratum(entry) for entry in entries)
        entries = [entry for entry in entries if counts[self.stratum(entry)] >= self.task.least_per_stratum]
        self.require_enough(entries)
        return entries

    def require_enough(self, entries: list[Entry]) -> None:
        """Raise an `InputError` that gives the likely causes if these entries are too few to score."""
        labels = {entry.label for entry in entries}
        if len(labels) > 1 and len(entries) >= LEAST_IMAGES:
            return
        problem = self.task.why_too_few(labels, LEAST_IMAGES)
        by_reason: dict[str, list[str]] = {}
        for item in self._skipped():
            by_reason.setdefault(item.reason, []).append(item.path)
        hints = [f"Skipped {abbreviate(paths, 2)}: {reason}." for reason, paths in by_reason.items()][:3]
        hints += self._label_warnings()
        if "no such file" in self._unreadable.values():
            hints.append("Paths count from the table's folder, or from --image-root.")
        if richer := [name for name, own in self._names_by_split().items() if name != self.split and len(own) > 1]:
            hints.append(f"The {richer[0]} split has more classes; pass --split {richer[0]} or --split all.")
        raise InputError(" ".join([f"{self.source} {problem}.", *hints]))

    def summary(self, probe_size: int) -> TargetSummary:
        entries = self.usable()
        splits = Counter(entry.split for entry in self.listing.entries if entry not in self._unreadable)
        skipped, sizes = self._skipped(), self._sizes()
        usual = sizes.median if sizes else (1, 1)  # for the pictures that were not read
        amounts = self.task.count_amounts((entry.label, self._upright_sizes.get(entry, usual)) for entry in entries)
        notes = [*self.notes, *exif_notes(self._turned), *self.group_notes, *self.rendering_notes()]
        return TargetSummary(
            source=self.source,
            in_memory=self._in_memory,
            task=self.task.name,
            split=self.split,
            splits={name: count for name, count in splits.items() if name},
            images=len(entries),
            classes=self.task.count_labels([entry.label for entry in entries]),
            groups=len({entry.group for entry in entries} - {None}) or None,
            probe_size=probe_size,
            amounts={self.task.amount_noun: amounts} if amounts else {},
            sizes=sizes,
            aspect=self._aspect(),
            skipped=skipped,
            duplicates=self._duplicates(),
            **self.rendering()._asdict(),
            notes=list(dict.fromkeys(map(readable_name, notes))),
            warnings=[*self._label_warnings(), *self.split_warnings(), *self.reading_warnings(skipped)],
            labels_from=readable_name(self.listing.labels_from),
            left_out=self.left_out(),
        )

    def left_out(self) -> list[str]:
        """Phrases for the files that are not used: those that the listing set aside, and images with no label."""
        phrases = list(self.listing.left_out)
        if unlabelled := [entry.path for entry in self.listing.entries if entry.label is None]:
            phrases.append(f"{count_of(len(unlabelled), 'image')} with no label, such as {unlabelled[0]}")
        return list(map(readable_name, phrases))

    def unreadable(self) -> list[Skipped]:
        return [Skipped(path=entry.path, reason=reason) for entry, reason in self._unreadable.items()]

    def reading_warnings(self, skipped: list[Skipped]) -> list[str]:
        warnings = [*self.listing.warnings, *self.group_warnings]
        if skipped:
            warnings.append(f"Skipped {len(skipped):,}: {abbreviate((f'{s.path} ({s.reason})' for s in skipped), 3)}.")
        if conflicts := [" = ".join(same.paths[:3]) for same in self._duplicates() if len(same.labels) > 1]:
            warnings.append(
                f"The same image has conflicting labels; a sample uses it once: {abbreviate(conflicts, 3)}."
            )
        levels = [stats.levels for stats, _ in self._read.values()]
        if exposure := exposure_warning(levels, self.rendering().pixel_range):
            warnings.append(exposure)
        return [*map(readable_name, warnings), *self._bands.warnings()]

    def _names_by_split(self) -> dict[str, set[str]]:
        """The classes or tags that each split has."""
        found: dict[str, set[str]] = {}
        for split, label in {(entry.split, entry.label) for entry in self.listing.entries if entry.split}:
            if split and label is not None:
                found.setdefault(split, set()).update(self.task.names_in(label))
        return dict(sorted(found.items()))

    def split_warnings(self) -> list[str]:
        by_split = self._names_by_split()
        every = {name for names in by_split.values() for name in names}
        noun = "classes" if self.task.label_noun == "class" else "labels"
        mistyped = self._mistyped_splits()
        return [*mistyped.values()] + [
            f"The {split} split lacks {len(lacking):,} of the {len(every):,} {noun}: {abbreviate(sorted(lacking))}."
            for split, names in by_split.items()
            if (lacking := every - names) and split not in mistyped
        ]

    def _mistyped_splits(self) -> dict[str, str]:
        """A warning for each unused split whose name is nearly that of a usual one, as `train.` is."""
        counts = Counter(entry.split for entry in self.listing.entries if entry.split)
        warnings = {}
        for split in sorted(counts.keys() - {self.split, *SPLIT_NAMES} if self.split else ()):
            if meant := get_close_matches(split.strip(), SPLIT_NAMES, n=1, cutoff=MISTYPED_SIMILARITY):
                example = next(entry.path for entry in self.listing.entries if entry.split == split)
                images = f"{counts[split]:,} images, such as {example}, are" if counts[split] > 1 else f"{example} is"
                warnings[split] = readable_name(f"{images} left out for the split {split!r}; did you mean {meant[0]}?")
        return warnings

    def _duplicates(self) -> list[Duplicate]:
        duplicates = (
            Duplicate(
                paths=sorted(entry.path for entry in same),
                labels=sorted({str(entry.label) for entry in same if entry.label is not None}),
            )
            for _, same in self._read.values()
            if len(same) > 1
        )
        return sorted(duplicates, key=lambda same: same.paths)

    def _choose_split(self, wanted: str | None) -> str | None:
        splits = sorted({entry.split for entry in self.listing.entries if entry.split})
        if not wanted:
            splits = sorted({entry.split for entry in self.listing.entries if entry.split and entry.label is not None})
        chosen = split_name(wanted) if wanted else "train"
        if chosen not in splits and is_train_and_val(chosen):  # such a folder was listed as the training split
            chosen = "train"
        if chosen in splits:
            return chosen
        if chosen == "all" or (chosen == "train" and not splits):
            return None
        if wanted and splits:
            raise unknown("split", wanted, [*splits, "all"])
        if wanted:
            raise InputError(f"{self.source} has no splits, so there is no {wanted!r}")
        if len(splits) > 1:
            raise InputError(f"{self.source} has no training split; pass --split with one of {abbreviate(splits)}, all")
        return splits[0]

    def _in_split(self) -> Iterator[Entry]:
        return (entry for entry in self.listing.entries if self.split in (None, entry.split))

    def _labelled(self) -> list[Entry]:
        return [entry for entry in self._in_split() if entry.label is not None and entry not in self._unreadable]

    def _skipped(self) -> list[Skipped]:
        reasons = {entry: "no label" for entry in self._in_split() if entry.label is None}
        if self.split:
            reasons |= {entry: "in no split" for entry in self.listing.entries if not entry.split}
        listed = [(entry.path, why) for entry, why in (reasons | self._unreadable).items()] + self.listing.skipped
        found = (Skipped(path=path, reason=why) for path, why in listed)
        return sorted(found, key=lambda item: item.path)

    def _label_warnings(self) -> list[str]:
        named = [entry.label for entry in self._in_split() if entry.label is not None]
        return self.task.label_warnings(named, [entry.label for entry in self._labelled()])

    def _sizes(self) -> Sizes | None:
        sizes = [(int(stats.width), int(stats.height)) for stats, _ in self._read.values()]
        sizes.sort(key=lambda size: (size[0] * size[1], size))
        return Sizes(smallest=sizes[0], median=sizes[len(sizes) // 2], largest=sizes[-1]) if sizes else None

    def _aspect(self) -> float:
        sizes = self._upright_sizes.values() or [(stats.width, stats.height) for stats, _ in self._read.values()]
        aspects = [width / height for width, height in sizes] or [1]
        return round(float(np.clip(1, *np.quantile(aspects, [0.1, 0.9]))), 3)
