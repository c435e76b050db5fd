"""Finding the picture that each mask or annotation file belongs to."""

import posixpath
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache

from kiteray.data.sources.folder_names import SPLIT_WORDS, STORAGE_WORDS, split_of_folders, words_in
from kiteray.data.sources.folders import stem_of

FILLER = (STORAGE_WORDS - SPLIT_WORDS.keys()) | {"seg", "sat", "rgb", "ann", "anno", "trimap", "fine", "coarse"}
MOST_NAMESAKES = 200
NEARLY_ALL = 0.9

Keys = Callable[[str], Sequence[Hashable]]
"""Gives the keys of a stem, the most exact first. A picture is known by its first."""


def _exact(stem: str) -> list[str]:
    return [stem.casefold()]


def _with_less_suffix(stem: str) -> list[str]:
    """`a_1_mask_2` may belong to `a_1_mask` or `a_1`. Cityscapes marks its pictures too."""
    stem = stem.casefold().removesuffix("_leftimg8bit")
    return [stem, *(stem[: found.start()] for found in reversed(list(re.finditer(r"[\W_]+", stem))))]


def _without_filler(stem: str) -> list[tuple[str, ...]]:
    return [tuple(word for word in words_in(stem) if word not in FILLER)]


def _numbers(stem: str) -> list[tuple[int, ...]]:
    numbers = tuple(map(int, re.findall(r"\d{1,30}", stem)))
    return [numbers, numbers[:-1] or numbers] if numbers else []


BY_STEM: tuple[Keys, ...] = (_exact,)
LOOSELY: tuple[Keys, ...] = (_exact, _with_less_suffix, _without_filler, _numbers)


def pair(files: Iterable[str], pictures: Sequence[str], ways: Sequence[Keys] = BY_STEM) -> dict[str, str]:
    """Give each file its picture, by the strictest way that serves nearly as many pictures as any other."""
    files, found = list(files), list[dict[str, str]]()
    for keys in ways:
        found.append(_pair_by(keys, files, pictures))
        if len(found[-1]) == len(files):
            break
    else:
        found += [_pair_by_folder(files, pictures)] if len(ways) > 1 else []
    served = [len(set(each.values())) for each in found]
    return next(each for each, count in zip(found, served, strict=True) if count >= NEARLY_ALL * max(served))


def closeness(file: str, picture: str) -> tuple[int, int]:
    """How alike two paths' folders are: by the words that say what they hold, and then by their common start."""
    folders = posixpath.dirname(file), posixpath.dirname(picture)
    own, other = map(set, map(_place, folders))
    return -len(own ^ other), len(posixpath.commonprefix([folder.split("/") for folder in folders]))


def _pair_by(keys: Keys, files: Sequence[str], pictures: Sequence[str]) -> dict[str, str]:
    named: dict[Hashable, list[str]] = {}
    placed: dict[Hashable, list[str]] = {}
    for picture in pictures:
        for key in keys(stem_of(picture))[:1]:
            named.setdefault(key, []).append(picture)
            placed.setdefault((key, _place(posixpath.dirname(picture))), []).append(picture)
    pairs = {}
    for file in files:
        key = next((key for key in keys(stem_of(file)) if key in named), None)
        namesakes = placed.get((key, _place(posixpath.dirname(file)))) or named.get(key, [])
        if len(namesakes) > MOST_NAMESAKES:
            continue
        near = sorted((closeness(file, each), each) for each in namesakes if not _splits_differ(file, each))
        if len(near) == 1 or (near and near[-1][0] > near[-2][0]):
            pairs[file] = near[-1][1]
    return pairs


def _pair_by_folder(files: Sequence[str], pictures: Sequence[str]) -> dict[str, str]:
    """Where each picture has a folder of its own, its masks may have any name."""
    placed: dict[Hashable, list[str]] = {}
    for picture in pictures:
        placed.setdefault(_place(posixpath.dirname(picture)), []).append(picture)
    return {file: own[0] for file in files if len(own := placed.get(_place(posixpath.dirname(file)), [])) == 1}


@lru_cache(4096)
def _place(folder: str) -> tuple[str, ...]:
    """A folder's words, without those that tell pictures from their labels."""
    words = words_in(re.sub(r"(?i)annot(?![a-z])|leftimg8bit", "", folder))
    return tuple(SPLIT_WORDS.get(word, word) for word in words if word not in FILLER)


@lru_cache(4096)
def _split(folder: str) -> str | None:
    return split_of_folders(re.sub(r"(?i)annot(?![a-z])", "", folder).split("/"))


def _splits_differ(file: str, picture: str) -> bool:
    return len({_split(posixpath.dirname(path)) for path in (file, picture)} - {None}) > 1
