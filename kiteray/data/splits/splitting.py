"""Setting images aside in whole groups, so that what is set aside has the classes in the data's own mix."""

from collections import Counter
from collections.abc import Hashable, Sequence

MAJOR_SHARE = 0.05  # a class with so much of the data is in every part, if its groups allow
GOLDEN_RATIO = 0.6180339887  # its multiples spread evenly from 0 to 1


def set_aside(groups: Sequence[Sequence[Hashable]], share: float) -> list[int]:
    """Choose groups that hold `share` of the images. A group is its images' classes, and earlier ones are preferred.

    No class gives more than half of its images, and a group that alone holds some class is taken last.
    """
    holders = Counter(name for group in groups for name in set(group))
    by_class: dict[Hashable, list[int]] = {}
    for number in sorted(range(len(groups)), key=lambda each: any(holders[name] == 1 for name in groups[each])):
        by_class.setdefault(Counter(groups[number]).most_common(1)[0][0], []).append(number)
    sizes = {name: sum(len(groups[number]) for number in own) for name, own in by_class.items()}
    chosen, owed, total = list[int](), 0.0, sum(sizes.values())
    # Rounding each rare class by itself would add up, so what one takes too much or too little passes to the next.
    for name in sorted(by_class, key=sizes.__getitem__):
        is_major, taken = sizes[name] >= MAJOR_SHARE * total, 0
        wanted = share * sizes[name] + (0 if is_major else owed)
        own = [number for number in by_class[name] if 2 * len(groups[number]) <= sizes[name]]
        for number in own:
            size = len(groups[number])
            if taken + size / 2 <= wanted and 2 * (taken + size) <= sizes[name]:
                chosen.append(number)
                taken += size
        if own and is_major and not taken:
            chosen.append(min(own, key=lambda number: len(groups[number])))
        elif not is_major:
            owed = wanted - taken
    return chosen


def in_proportion(classes: Sequence[Hashable], starts_with_each: bool = False) -> list[int]:
    """Order rows so that any prefix has the classes in their proportions. The rows of a class keep their order."""
    sizes, seen = Counter(classes), Counter[Hashable]()
    by_size = sorted(sizes, key=sizes.__getitem__)
    offsets = {name: 0 if starts_with_each else (0.5 + GOLDEN_RATIO * place) % 1 for place, name in enumerate(by_size)}
    places = []
    for name in classes:
        places.append((seen[name] + offsets[name]) / sizes[name])
        seen[name] += 1
    return sorted(range(len(classes)), key=places.__getitem__)
