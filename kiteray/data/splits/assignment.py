"""Deciding which entries train, validate and test, so that no group lies in two of those parts."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from kiteray.data.listing import Entry, readable_name
from kiteray.data.splits.splitting import in_proportion, set_aside
from kiteray.keys import key_of
from kiteray.tasks.base import Task

TRAINING, VALIDATION, TEST = PARTS = "training", "validation", "test"
HELD_OUT_SHARE = 0.2
MOST_HELD_OUT = 1000
LEAST_HELD_OUT = 4
SHARED_VALIDATION = (
    "There are too few groups to hold some out for validation too, so it shares them with training, and its figures "
    "are too high. The test's groups are unseen."
)


SEEN_VALIDATION = (
    "Too few images are new to the earlier winner to hold some out for validation too, so those figures are too high "
    "for it. The test images are new to it."
)


@dataclass
class Parts:
    """The entries of each of `PARTS`, while they are being decided."""

    task: Task
    seed: int
    entries: dict[str, list[Entry]]
    drawn: set[str]
    """The held-out parts that are set aside from the training images, since the target has none of its own."""
    avoided: Collection[Entry] = ()
    """Entries that a test part takes last."""
    groups: Mapping[Entry, str] = field(default_factory=dict)
    """Groups that replace the entries' own."""
    notes: list[str] = field(default_factory=list)
    barred: Collection[Entry] = ()
    """Entries that some model has learnt from. Their groups are never tested on."""

    def group(self, entry: Entry) -> str | None:
        return self.groups.get(entry) or entry.group

    def drop_seen(self, reason: str, also: Collection[Entry] = ()) -> None:
        """Take out of the target's own splits each entry whose group is in an earlier part, or else those of `also`."""
        seen = set(map(self.group, self._pool()))
        for name in (name for name in (VALIDATION, TEST) if name not in self.drawn):
            own = self.entries[name]
            leaks = dict.fromkeys(
                entry for entry in own if (entry in also if also else self.group(entry) and self.group(entry) in seen)
            )
            self.entries[name] = [entry for entry in own if entry not in leaks]
            if leaks:
                example = readable_name(min(entry.path for entry in leaks))
                share = f"{len(leaks):,} of the {len(own):,} {name} images"
                self.notes.append(f"Left out {share}, such as {example}, since they {reason}.")
                if not _is_enough(self.entries[name]):
                    self.entries[name] = []
                    self.drawn.add(name)
            seen.update(map(self.group, self.entries[name]))

    def is_settled(self) -> bool:
        """Whether every part has entries, and no group lies in two of those that are drawn."""
        groups = [set(map(self.group, self.entries[name])) - {None} for name in (TRAINING, *self.drawn)]
        return all(self.entries.values()) and sum(map(len, groups)) == len(set().union(*groups))

    def draw(self) -> None:
        """Set the `drawn` parts aside. One that was drawn before is drawn anew, in the share that it had."""
        rest = self._pool()
        before = len(rest)
        for name in (name for name in (TEST, VALIDATION) if name in self.drawn):
            had = len(self.entries[name])
            share = had / before if had else min(HELD_OUT_SHARE, MOST_HELD_OUT / max(1, len(rest)))
            before -= had
            free = self._without_barred(rest)
            avoided = self.avoided if name == TEST else ()
            if len(free) < len(rest):
                aside = self._set_aside(self._in_the_mix(free, rest, 2 * share, avoided), 0.5, avoided)
            else:
                aside = self._set_aside(rest, share, avoided)
            if len(free) < len(rest) and not _is_enough(aside):
                aside = dict.fromkeys(free) if name == TEST else self._set_aside(rest, share, ())
                self.notes += [SEEN_VALIDATION] * (name == VALIDATION and SEEN_VALIDATION not in self.notes)
            if name == VALIDATION and not _is_enough(aside):
                # With two clips or patients for each class, one can still test, and the other trains and validates.
                mixed = self._set_aside(rest, share, (), in_groups=False)
                if _is_enough(mixed) and SHARED_VALIDATION not in self.notes:
                    self.notes.append(SHARED_VALIDATION)
                aside = mixed if _is_enough(mixed) else aside
            self.entries[name], rest = list(aside), [entry for entry in rest if entry not in aside]
        self.entries[TRAINING] = rest

    def ordered(self, name: str) -> list[Entry]:
        """Order a part so that any prefix has the classes in their proportions. Training starts with one of each."""
        entries = sorted(self.entries[name], key=lambda entry: (key_of(self._place(entry), entry.draw_key), entry.path))
        classes = [self.task.stratum(entry.label) for entry in entries]
        return [entries[row] for row in in_proportion(classes, starts_with_each=name == TRAINING)]

    def skew(self, name: str) -> float:
        """Give the share of a part's images that would have to change class for it to have the whole's mix."""
        own, whole = self._strata(self.entries[name]), self._strata(self._pool())
        return sum(max(0, count / own.total() - whole[each] / whole.total()) for each, count in own.items())

    def _pool(self) -> list[Entry]:
        return [entry for name in PARTS if name == TRAINING or name in self.drawn for entry in self.entries[name]]

    def _without_barred(self, entries: list[Entry]) -> list[Entry]:
        groups = {self.group(entry) or entry for entry in entries if entry in self.barred}
        return [entry for entry in entries if (self.group(entry) or entry) not in groups]

    def _place(self, entry: Entry) -> str:
        return key_of("holdout", self.seed, self.group(entry) or entry.draw_key)

    def _set_aside(
        self, entries: Iterable[Entry], share: float, avoided: Collection[Entry], in_groups: bool = True
    ) -> dict[Entry, None]:
        groups = self._groups_in_turn(entries, avoided, in_groups)
        classes = [[self.task.stratum(entry.label) for entry in group] for group in groups]
        return dict.fromkeys(entry for number in set_aside(classes, share) for entry in groups[number])

    def _groups_in_turn(
        self, entries: Iterable[Entry], avoided: Collection[Entry], in_groups: bool = True
    ) -> list[list[Entry]]:
        by_name: dict[Hashable, list[Entry]] = {}
        for entry in sorted(entries, key=lambda entry: (self._place(entry), entry.path)):
            by_name.setdefault((in_groups and self.group(entry)) or entry, []).append(entry)
        return sorted(by_name.values(), key=lambda group: any(entry in avoided for entry in group))

    def _in_the_mix(
        self, free: list[Entry], pool: list[Entry], share: float, avoided: Collection[Entry]
    ) -> list[Entry]:
        """Take groups of the `free` entries that hold up to `share` of each class of the pool, as evenly as can be."""
        sizes, available = self._strata(pool), self._strata(free)
        scarcest = min((available[name] / sizes[name] for name in available), default=0)
        share, taken, kept = min(share, max(scarcest, share / 4)), Counter[Hashable](), []
        for group in self._groups_in_turn(free, avoided):
            name = self.task.stratum(group[0].label)
            if taken[name] < max(2, share * sizes[name]):
                taken[name] += len(group)
                kept += group
        return kept

    def _strata(self, entries: Iterable[Entry]) -> Counter[Hashable]:
        return Counter(self.task.stratum(entry.label) for entry in entries)


def can_measure(entries: Iterable[Entry]) -> bool:
    """Whether a split's labels differ. A competition's blanks or zeros can measure nothing."""
    return len({entry.label for entry in entries}) > 1


def _is_enough(entries: Collection[Entry]) -> bool:
    return len(entries) >= LEAST_HELD_OUT and can_measure(entries)
