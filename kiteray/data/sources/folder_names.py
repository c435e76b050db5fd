"""What the name of a folder or a sheet says: that it is a split, that it only stores things, or neither."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise

from kiteray.data.listing import SPLIT_NAMES
from kiteray.data.sources.archives import ARCHIVE_SUFFIXES

WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")
SPLIT_WORDS = SPLIT_NAMES | {"trainval": "train", "trainset": "train", "valset": "val", "testset": "test"}
PART_WORDS = frozenset({"part", "batch", "fold", "shard", "chunk", "split", "subset"})
STORAGE_WORDS = frozenset(
    """image images img imgs jpeg jpg png tif tiff pics pictures photos frames files data dataset set input inputs
    upload uploads mask masks label labels annotation annotations annot ground truth gt segmentation segmentations
    meta metadata lists splits labelled labeled extra additional all resized thumbnails sample samples public private
    pred predict prediction holdout""".split()  # noqa: SIM905
).union(SPLIT_WORDS, PART_WORDS)
# These may set images aside, or say what is in them.
DOUBTFUL_WORDS = frozenset({"label", "no", "public", "private", "sample", "unsorted"})
# A label's value, or a count such as a crystal's symmetry. A part's number follows its word, as in `fold_2`.
CLASS_NAME = re.compile(r"label[\W_]*\d+|label[\W_]+[a-z]|\d+[\W_]*fold", re.I)
ORIGIN = re.compile(r"(p|patient|case|study|subject|video|session|slide|cam|camera|site|day)[\W_]*\d+", re.I)
UNLABELLED = re.compile(r"un(labell?ed|sorted|annotated)|nolabels?|to(label|sort)|notlabell?ed")


def words_in(name: str) -> list[str]:
    """The lower-case words and numbers of a name such as `JPEGImages` or `train2017`."""
    return [word.casefold() for word in WORD.findall(name)]


def split_in_name(name: str) -> str | None:
    """The split that a name such as `training_set` or `train-00000` mentions last."""
    words = re.findall("[a-z]+", name.casefold())
    return next((SPLIT_NAMES[word] for word in reversed(words) if word in SPLIT_NAMES), None)


def only_split_in(name: str) -> str | None:
    """The split that a name mentions, unless it mentions several, as `train_test_split` does."""
    splits = {SPLIT_WORDS[word] for word in words_in(name) if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def is_train_and_val(name: str) -> bool:
    """Whether a name such as `trainval` or `train_val` joins the training and validation splits."""
    words = words_in(name)
    return "trainval" in words or {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS} == {"train", "val"}


def split_of_folders(folders: Sequence[str]) -> str | None:
    """The split of a file below these folders. A folder that is only a split counts before one that mentions it."""
    return next(filter(None, map(only_split_in, sorted(folders, key=lambda name: not is_storage(name)))), None)


def is_storage(name: str, shared_words: Collection[str] = ()) -> bool:
    """Whether a name says only how files are kept, apart from the words that it shares with all its siblings."""
    if CLASS_NAME.fullmatch(name):
        return False
    return (
        _is_part(name)
        or name.lower().endswith(ARCHIVE_SUFFIXES)
        or (not STORAGE_WORDS.isdisjoint(words_in(name)) and _subject(name).issubset(shared_words))
    )


def storage_among(names: Collection[str]) -> set[str]:
    """The sibling folders that only store things, such as `cars_train` beside `cars_test`."""
    words = {name: set(words_in(name)) for name in names}
    shared = set.intersection(*words.values()) if len(names) > 1 else set()
    # A shared word alone must not decide: `mask_a` and `mask_b` differ in more than a number.
    numbered = all(word in shared or word.isdigit() for own in words.values() for word in own)
    storage = {
        name
        for name, own in words.items()
        if is_storage(name, shared if numbered or not STORAGE_WORDS.isdisjoint(own - shared) else ())
    }
    storage |= _splits_of_one_name(names)
    # The parts of one whole share their subject, which `batch1_good` and `batch1_bad` do not.
    subjects = {name: _subject(name) for name in storage if _is_part(name) and _subject(name)}
    return storage - subjects.keys() if len(set(subjects.values())) > 1 else storage


def is_doubtful(name: str) -> bool:
    """Whether a name that seems to store images, such as `public` or `unsorted`, is as likely to be a class's."""
    return DOUBTFUL_WORDS.issuperset(_long_words(name))


def is_unlabelled(name: str) -> bool:
    """Whether a folder's name says that its images have no labels."""
    if not any(part in name.lower() for part in ("label", "sort", "annot")):  # a quick way out for most folders
        return False
    return bool(UNLABELLED.fullmatch("".join(word for word in words_in(name) if not _is_filler(word))))


def _splits_of_one_name(names: Collection[str]) -> set[str]:
    """The names that differ from another only in their split, such as `box_train` and `box_test`."""
    alike: dict[tuple[str, ...], set[str]] = {}
    for name in filter(only_split_in, names):
        alike.setdefault(tuple(word for word in words_in(name) if word not in SPLIT_WORDS), set()).add(name)
    return {name for group in alike.values() if len(set(map(only_split_in, group))) > 1 for name in group}


def _long_words(name: str) -> frozenset[str]:
    return frozenset(word for word in words_in(name) if len(word) > 1 and not word.isdigit())


def _subject(name: str) -> frozenset[str]:
    """The words of a name that say what its files show."""
    return _long_words(name) - STORAGE_WORDS


def _is_part(name: str) -> bool:
    return any(word in PART_WORDS and after.isdigit() for word, after in pairwise(words_in(name)))


def _is_filler(word: str) -> bool:
    return word.isdigit() or (word in STORAGE_WORDS and not word.startswith("label"))
