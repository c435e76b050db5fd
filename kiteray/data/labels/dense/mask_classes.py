"""Working out what the values of a data set's masks stand for: classes, soft edges, objects' numbers, or void."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from kiteray.data.labels.dense.class_names import ClassNames
from kiteray.data.labels.dense.conventions import find_convention
from kiteray.data.labels.dense.mask_runs import GREY, MaskFile, channels
from kiteray.data.labels.dense.picture_listing import MOST_CLASSES
from kiteray.data.labels.dense_formats import require_utf8
from kiteray.errors import InputError, abbreviate
from kiteray.tasks.dense_labels import VOID, PixelMask

VOID_NAME = re.compile(r"_*(void|ignored?|unlabell?ed|unknown|unannotated|undefined|no ?data)_*", re.I)
VOC_BORDER = 0xE0E0C0
MOST_SHARP_VALUES = 4  # so few are classes, however thin their regions
LEAST_INNER = 0.3
LEAST_SHARE = 1e-5
SAME_COLOUR, SAME_SHADE = 4, 24  # in any channel


class MaskClasses:
    """The classes of some masks. `notes` says how they were read."""

    def __init__(self, masks: Collection[MaskFile], path: str, tables: Iterable[ClassNames]) -> None:
        """`path` is that of any of the masks, whose words may show a convention."""
        self.notes: list[str] = []
        self._has_colours = _needs_colours(masks)
        self._are_grey = all((mask.colours % GREY == 0).all() for mask in masks)
        self._pixels, self._inner = Counter[int](), Counter[int]()
        self._colours: dict[int, int] = {}
        for mask in masks:
            for value, colour, pixels, inner in zip(
                self._values(mask), *(each.tolist() for each in mask[3:]), strict=True
            ):
                self._pixels[value] += pixels
                self._inner[value] += inner
                self._colours[value] = colour
        given = self._given_names(path, tables)
        if not given and self._pixels.keys() == {0, 1, 255} and not any({1, 255} <= {*self._values(m)} for m in masks):
            main: Mapping[int, int | None] = {0: 0, 1: 1, 255: 1}
            self.notes.append("Some masks hold 0 and 1, and others 0 and 255, so 1 and 255 were read as one class.")
        elif given or self._has_colours or not _number_objects(masks):
            main = self._main_values(given)
        else:
            main = {value: value if value in (0, 255) else 1 for value in self._pixels}
            self.notes.append("Each mask numbers its objects from 1, so all of them were read as one class.")
        names = self._names(sorted({value for value in main.values() if value is not None}), given)
        self.classes = tuple(dict.fromkeys(names.values()))
        if len(self.classes) > MOST_CLASSES:
            raise InputError(
                f"Masks such as {path} hold {len(self.classes):,} different values; the limit is {MOST_CLASSES} classes"
            )
        if len(self.classes) < 2:
            raise InputError(f"Masks such as {path} hold only one class, and segmentation needs two or more")
        numbers = {value: self.classes.index(name) for value, name in names.items()}
        self._numbers = {value: VOID if own is None else numbers.get(own, VOID) for value, own in main.items()}

    def label(self, mask: MaskFile) -> PixelMask:
        return PixelMask(self.classes, mask.size, mask.runs, [self._numbers[value] for value in self._values(mask)])

    def _values(self, mask: MaskFile) -> list[int]:
        if self._has_colours or mask.numbers is None:
            return (mask.colours // (GREY if self._are_grey else 1)).tolist()
        return mask.numbers.tolist()

    def _shown(self, value: int) -> str:
        return f"#{value:06x}" if self._has_colours and not self._are_grey else str(value)

    def _given_names(self, path: str, tables: Iterable[ClassNames]) -> dict[int, str]:
        """The names from the first file that explains most of the pixels, or else from a convention."""
        convention = None if self._has_colours else find_convention(path, self._pixels)
        usual = convention.names if convention else {}
        if convention:
            self.notes.append(f"The masks' values were read as in {convention.owner}.")
        for table in tables:
            names = self._by_colour(table.by_colour)
            if len(set(names.values())) < 2 and (self._are_grey or not self._has_colours):
                names = table.by_number or dict(enumerate(table.by_colour.values()))  # a palette's rows are in order
                if table.is_list and max(self._pixels.keys() - {255}, default=0) == len(names):
                    names = {0: "background"} | {number + 1: name for number, name in names.items()}
            known = [value for value in self._pixels if value in names or value in usual]
            if len(names.keys() & known) > 1 and 2 * sum(map(self._pixels.__getitem__, known)) > self._pixels.total():
                require_utf8(table.path, names.values())
                self.notes.append(f"The classes' names are from {table.path}.")
                return usual | names | {value: name for value, name in usual.items() if name == "void"}
        return usual

    def _by_colour(self, names: Mapping[int, str]) -> dict[int, str]:
        """Name the values that have one of these colours, or nearly, as JPEG leaves them."""
        shades = channels(np.array(list(self._colours.values())))
        least, found = np.full(len(shades), SAME_COLOUR + 1), np.full(len(shades), None)
        for colour, name in names.items():
            distances = np.abs(shades - channels(np.array(colour))).max(axis=1)
            found[distances < least], least = name, np.minimum(least, distances)
        return {value: name for value, name in zip(self._colours, found, strict=True) if name}

    def _main_values(self, given: Mapping[int, str]) -> dict[int, int | None]:
        """Map each value to itself or, where edges are soft, to the class value that it is near, if any."""
        pixels, least = self._pixels, LEAST_SHARE * self._pixels.total()
        even = [value for value, count in pixels.most_common() if self._inner[value] >= max(LEAST_INNER * count, least)]
        stray = pixels.keys() - {*even, *given}
        sharp: dict[int, int | None] = {value: value for value in pixels}
        if len(pixels) <= MOST_SHARP_VALUES or 2 * len(stray) < len(pixels):
            return sharp
        shades = dict(zip(pixels, channels(np.array([self._colours[value] for value in pixels])), strict=True))
        main = list({given[value]: value for value, _ in reversed(pixels.most_common()) if value in given}.values())
        for value in even:
            if all(np.abs(shades[value] - shades[other]).max() > SAME_SHADE for other in main):
                main.append(value)
        # Dark values may be indices. They are levels only if a few that lie far apart fill the regions.
        filled = {value: self._inner[value] for value, _ in pixels.most_common()[1:]}
        are_levels = len(main) > 1 and 2 * sum(filled.get(value, 0) for value in main) > sum(filled.values())
        if max(pixels.keys() - {255}) < 200 and not are_levels:
            return sharp
        if len(main) < 2:  # lines so thin that they are all edge
            main = [min(pixels), max(pixels)]
        shown = abbreviate(map(self._shown, sorted(main)))
        self.notes.append(f"The masks have soft edges, so their {len(pixels):,} values were read as {shown}.")
        centres = np.array([shades[value] for value in main])
        # Between two classes a blend belongs to the nearer one. Among more, it may look like a third.
        reach = 255 if len(main) == 2 else 2 * SAME_SHADE
        distances = {value: np.abs(centres - shade).max(axis=1) for value, shade in shades.items()}
        return {value: main[own.argmin()] if own.min() <= reach else None for value, own in distances.items()}

    def _names(self, values: Sequence[int], given: Mapping[int, str]) -> dict[int, str]:
        """Name the values that are classes, which leaves out the void ones."""
        void = [value for value in values if (VOID_NAME.fullmatch(given[value]) if value in given else value < 0)]
        if values[-1] not in given and _ends_in_void(values):
            void.append(values[-1])
        elif VOC_BORDER in values and VOC_BORDER not in given:
            void.append(VOC_BORDER)
        if len(kept := [value for value in values if value not in void]) < 2:
            kept = list(values)  # beside a single class, what is unlabelled is the background
        elif void:
            self.notes.append(f"Void, and so left out of every score: the value {abbreviate(map(self._shown, void))}.")
        if len(kept) == 2 and kept[0] == 0 and not given:
            return dict(zip(kept, ("background", "foreground"), strict=True))
        return {value: given.get(value) or self._shown(value) for value in kept}


def _needs_colours(masks: Collection[MaskFile]) -> bool:
    """Whether the stored numbers cannot be compared, as when each file has a palette of its own."""
    pairs: set[tuple[int, int]] = set()
    for mask in masks:
        if mask.numbers is None:
            return True
        pairs.update(zip(mask.numbers.tolist(), mask.colours.tolist(), strict=True))
    if all(colour % GREY == 0 for _, colour in pairs):  # a grey palette may be in any order, or be all black
        return len({colour for _, colour in pairs}) > 1 and any(number * GREY != colour for number, colour in pairs)
    coloured = {(number, colour) for number, colour in pairs if number * GREY != colour}
    return len(coloured) > len({number for number, _ in coloured})


def _ends_in_void(values: Sequence[int]) -> bool:
    """Whether 255 stands apart from indices, as in 0, 1, 255, and is not the last of some levels: 0, 128, 255."""
    *others, last = values
    return last in (255, 65535) and len(others) > 1 and (others[-1] <= 64 or 1 in np.diff(others)) and others[-1] < 254


def _number_objects(masks: Collection[MaskFile]) -> bool:
    """Whether each mask counts from 1 without a gap, and to several different ends, as classes hardly would."""
    counted = [
        [value for value in mask.numbers.tolist() if value not in (0, 255)]
        for mask in masks
        if mask.numbers is not None
    ]
    is_whole = [own == list(range(1, len(own) + 1)) or len(own) > 254 for own in counted]
    return sum(is_whole) >= 0.98 * len(masks) and len({len(own) for own in counted} - {0}) > 3
