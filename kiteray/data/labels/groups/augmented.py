"""Grouping augmented copies of one picture, which their names give away."""

import posixpath
import re
from collections import Counter
from collections.abc import Hashable

from kiteray.data.listing import Listing
from kiteray.data.sources.folders import stem_of

CHANGE = (
    r"aug(?:mented|mentation)?|[hv]?flip(?:ped)?(?:[_-]?(?:lr|tb|ud|h|v|horizontal|vertical))?|mirror(?:ed)?"
    r"|rot(?:ated?|ation)?|(?:new)?\d+deg(?:flip(?:lr|tb))?|bright(?:ness|er)?|dark(?:er)?|contrast|blur(?:red)?"
    r"|nois[ey]|zoom(?:ed)?|shear(?:ed)?|shift(?:ed)?|crop(?:ped)?|jitter|copy|orig(?:inal)?"
)
COPY_NAMES = (
    re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9a-z]+", re.I),  # Roboflow
    re.compile(r".*?_original_(.+)\.\w{3,4}_[0-9a-f-]{36}", re.I),  # Augmentor
    re.compile(rf"(.+?)[ _.(-]+(?:{CHANGE})(?![a-z])(?:[\d _.()-]|{CHANGE})*", re.I),
    re.compile(rf"(?:{CHANGE})\d*(?:[_-]\d+)?[ _-]+(?:of )?(.+)", re.I),
)
# Searching all names at once for these spares most targets the patterns.
SIGNS = ".rf. aug flip mirror rot deg bright dark contrast blur nois zoom shear shift crop jitter copy orig".split()  # noqa: SIM905
MOST_COPIES = 64


def source_stem(path: str) -> str:
    """The stem of the picture that a file was made from, or else its own."""
    stem = stem_of(path)
    return next((found[1] for pattern in COPY_NAMES if (found := pattern.fullmatch(stem))), stem)


def _is_one_picture(path: str, source: str) -> bool:
    """Whether a source whose original is absent sounds like a picture: not so in rose_dark_2.jpg, or dark_2.jpg."""
    if source.isdigit():
        return stem_of(path).startswith(source)
    return ".rf." in path or "_original_" in path or any(map(str.isdigit, source))


def group_copies(listing: Listing) -> None:
    """Give the copies of each picture one group, unless the listing has groups already."""
    entries = listing.entries
    names = "\n".join([entry.path for entry in entries]).lower()
    signs = [sign for sign in SIGNS if sign in names]
    if not signs or entries[0].group is not None:
        return
    has_sign = re.compile("|".join(map(re.escape, signs))).search
    copies = {
        row: source
        for row, entry in enumerate(entries)
        if has_sign(entry.path.rpartition("/")[2].lower())
        and (source := source_stem(entry.path)) != stem_of(entry.path)
    }
    if not copies:
        return
    keys: list[tuple[Hashable, ...]] = [
        (listing.task.stratum(entry.label), copies.get(row) or stem_of(entry.path)) for row, entry in enumerate(entries)
    ]
    # Where numbering starts again in each folder, a name means a picture only within its folder.
    originals = Counter(key for row, key in enumerate(keys) if row not in copies)
    keys = [
        (*key, posixpath.dirname(entry.path)) if originals[key] > 1 else key
        for key, entry in zip(keys, entries, strict=True)
    ]
    sizes, of_class = Counter(keys), Counter(key[0] for key in keys)
    # A name that a whole class shares, as in cat_aug_1 to cat_aug_900, is not one picture's.
    likely = (
        keys[row]
        for row, source in copies.items()
        if originals[keys[row][:2]] or _is_one_picture(entries[row].path, source)
    )
    shared = {key for key in likely if 1 < sizes[key] <= min(MOST_COPIES, of_class[key[0]] - 1)}
    if not shared:
        return
    members: dict[tuple[Hashable, ...], list[str]] = {key: [] for key in shared}
    for key, entry in zip(keys, entries, strict=True):
        if key in shared:
            members[key].append(entry.path)
    first = {key: min(paths) for key, paths in members.items()}
    listing.entries = [
        entry._replace(group=first.get(key, entry.path)) for key, entry in zip(keys, entries, strict=True)
    ]
    example = sorted(min(members.values(), key=min))
    listing.notes.append(
        f"By their names, {sum(map(len, members.values())):,} images are copies of {len(shared):,} pictures, such as "
        f"{example[0]} and {example[1]}. The copies of a picture are held out together."
    )
