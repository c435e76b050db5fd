"""Grouping the images that share a patient, a video or another origin, where the groups can still be split."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from kiteray.data.labels.groups.origins import Level, level_of, origins_in_paths
from kiteray.data.listing import Entry, Listing, split_name
from kiteray.errors import abbreviate
from kiteray.settings import TargetSettings
from kiteray.text import count_of

LEAST_GROUPS = 3  # to train, to validate and to test on
LEAST_PLACES = 5  # with fewer, holding two out would cost most of the images
LARGEST_SHARE = 0.8
MOST_CONFINED = 0.2
"""Up to this share of the images may be of classes that lie in one group. A long tail always has some."""
MOST_RELABELLED = 0.2
NUMBERED = re.compile(r"\D*(\d{1,9})")

Ids = list[str | None]
"""One for each entry of a listing."""


def group_by_origin(listing: Listing, settings: TargetSettings) -> None:
    """Group a listing by its `origins`, unless the user chose. Afterwards every entry has a group, or none has."""
    entries = listing.entries
    columns: list[Ids] = [[entry.group for entry in entries]] if any(entry.group for entry in entries) else []
    if not settings.group_column:
        listing.origins = listing.origins or origins_in_paths(entries)
    if listing.origins and not settings.group_column:
        columns = _with_origins(columns, listing, split_name(settings.split or "train"))
    if not columns:
        return
    numbers, names = join_groups(*columns).tolist(), dict[int, str]()
    for ids in columns:
        for number, name in zip(numbers, ids, strict=True):
            if name:
                names[number] = min(name, names.get(number, name))
    # Names seed the splits, so they must not depend on the order of the rows or on the form of the target.
    uses = Counter(entry.draw_key for entry in entries)
    alone = (each.draw_key if uses[each.draw_key] == 1 else f"{each.draw_key} {each.locator}" for each in entries)
    listing.entries = [
        entry._replace(group=names.get(number, own)) for entry, number, own in zip(entries, numbers, alone, strict=True)
    ]


def _with_origins(columns: list[Ids], listing: Listing, split: str) -> list[Ids]:
    """Add the origins that leave enough groups in the split, and say which those are."""
    entries = listing.entries
    labelled = [row for row, entry in enumerate(entries) if entry.label is not None]
    rows = [row for row in labelled if entries[row].split == split] or labelled
    strata = [listing.task.stratum(entries[row].label) for row in rows]
    used, refusals, remarks = [], [], []
    for column in sorted(listing.origins, key=lambda column: (level_of(column), column)):
        ids: Ids = [(own := listing.origins[column].get(entry.locator)) and f"{column} {own}" for entry in entries]
        if len(set(ids) - {None}) == len(ids) - ids.count(None) or not rows:
            continue
        if column in listing.label_columns:
            listing.notes.append(f"{column} holds the labels, so it does not group the images.")
            continue
        if afresh := _numbered_afresh(listing, column, split):
            ids = [
                f"{own} in {entry.split}" if own and entry.split in afresh else own
                for own, entry in zip(ids, entries, strict=True)
            ]
        numbers = join_groups(*columns, ids).tolist()
        groups = [numbers[row] for row in rows]
        if why := _why_unsplittable(groups, strata, LEAST_PLACES if level_of(column) == Level.PLACE else LEAST_GROUPS):
            refusals.append(
                f"Images that share a {column} are not held out together, since {why}. "
                "To group by it anyway, name its column with --group-column."
            )
            continue
        columns, confined = [*columns, ids], _confined_classes(groups, strata)
        used.append(column)
        remarks += [f"The {name} split numbers {column} afresh, so its ids are its own." for name in afresh]
    if used:
        listing.notes.append(
            f"Images that share a {' or a '.join(used)} are one group, and are held out together; "
            "--group-column none turns this off."
        )
        listing.notes += remarks
        if confined:
            names = abbreviate(sorted(map(str, confined)))
            listing.warnings.append(f"These classes lie in one group each, so they cannot be held out: {names}.")
    (listing.notes if columns else listing.warnings).extend(refusals)
    return columns


def join_groups(*groupings: Sequence[Hashable]) -> np.ndarray:
    """Join rows that share a name in any grouping, where None names nothing. Give the first row of each row's group."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, first = len(groupings[0]), dict[Hashable, int]()
    links = [
        (row, row if name is None else first.setdefault((number, name), row))
        for number, names in enumerate(groupings)
        for row, name in enumerate(names)
    ]
    graph = coo_array((np.ones(len(links)), tuple(np.array(links, int).reshape(-1, 2).T)), shape=(count, count))
    components = connected_components(graph, directed=False)[1]
    return np.unique(components, return_index=True)[1][components]


def _why_unsplittable(groups: Sequence[int], strata: Sequence[Hashable], least: int) -> str | None:
    sizes = Counter(groups)
    if len(sizes) < least:
        return f"that would leave only {count_of(len(sizes), 'group')}"
    if max(sizes.values()) > LARGEST_SHARE * len(groups):
        return f"one group would hold {max(sizes.values()) / len(groups):.0%} of the images"
    confined = _confined_classes(groups, strata)
    if sum(confined.values()) > MOST_CONFINED * len(groups):
        return f"all the images of {abbreviate(sorted(map(str, confined)), 3)} would lie in one group for each class"
    spans = Counter(stratum for stratum, _ in set(zip(strata, groups, strict=True)))
    if len(spans) > 1 and sum(count > 1 for count in spans.values()) < 2:
        return "two classes would need two groups each, to train and to test on"
    return None


def _confined_classes(groups: Sequence[int], strata: Sequence[Hashable]) -> dict[Hashable, int]:
    """The sizes of the classes that have several images, all in one group."""
    spans = Counter(stratum for stratum, _ in set(zip(strata, groups, strict=True)))
    return {stratum: size for stratum, size in Counter(strata).items() if size > 1 and spans[stratum] == 1}


def _numbered_afresh(listing: Listing, column: str, split: str) -> list[str]:
    """The splits whose ids only happen to repeat those of `split`. In doubt an id is the same everywhere."""
    by_split: dict[str, dict[str, list[Entry]]] = {}
    for entry in listing.entries:
        if entry.split and entry.label is not None and (own := listing.origins[column].get(entry.locator)):
            by_split.setdefault(entry.split, {}).setdefault(own, []).append(entry)
    training = by_split.pop(split, {})
    if not _count_from_the_start(list(training)):
        return []
    found = []
    for name, held_out in sorted(by_split.items()):
        shared = held_out.keys() & training.keys()
        if not shared or not _count_from_the_start(list(held_out)):
            continue
        labels = [[{entry.label for entry in side[own]} for side in (training, held_out)] for own in shared]
        repeated = [own for own in training.values() if len(own) > 1]
        if sum(len({entry.label for entry in own}) == 1 for own in repeated) > (1 - MOST_RELABELLED) * len(repeated):
            is_afresh = sum(first.isdisjoint(second) for first, second in labels) > MOST_RELABELLED * len(shared)
        else:  # images that were held out at random would not be of just the first ids
            is_afresh = 2 * len(held_out) <= len(training)
        found += [name] * is_afresh
    return found


def _count_from_the_start(ids: Sequence[str]) -> bool:
    """Whether ids run from 0 or 1 without a gap."""
    numbers = {int(found[1]) for own in ids if (found := NUMBERED.fullmatch(own))}
    return 1 < len(numbers) == len(ids) and min(numbers) <= 1 and max(numbers) - min(numbers) < len(numbers)
