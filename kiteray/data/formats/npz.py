"""NumPy's .npz files of images and labels, as MedMNIST and Keras publish them. Nothing is unpickled."""

import numpy as np

from kiteray.data.formats.in_memory import list_arrays
from kiteray.data.listing import Listing
from kiteray.data.sources.archives import DAMAGE, list_archive
from kiteray.data.sources.folder_names import SPLIT_WORDS, only_split_in, words_in
from kiteray.errors import InputError, abbreviate, one_line
from kiteray.settings import TargetSettings
from kiteray.store.location import Location

IMAGE_KEYS = ("images", "image", "imgs", "img", "x", "data", "arr0")
LABEL_KEYS = ("labels", "label", "y", "targets", "target", "arr1")


def list_npz(location: Location, settings: TargetSettings) -> Listing:
    """List the arrays with names such as `images` and `labels`, `train_images` or `x_train`."""
    keys = [name.removesuffix(".npy") for name in list_archive(location).paths]  # with the limits of any zip
    by_role = {(only_split_in(key), "".join(w for w in words_in(key) if w not in SPLIT_WORDS)): key for key in keys}
    pairs = {}
    for split in dict.fromkeys(split for split, _ in by_role):
        found = [
            [by_role[split, role] for role in roles if (split, role) in by_role] for roles in (IMAGE_KEYS, LABEL_KEYS)
        ]
        if all(found):
            pairs[split] = found[0][0], found[1][0]
    if not pairs:
        raise InputError(f"{location} needs arrays named images and labels, or x and y; it has {abbreviate(keys, 12)}")
    used = [key for pair in pairs.values() for key in pair]
    try:
        with location.open() as file, np.load(file, allow_pickle=False) as arrays:
            loaded = {key: np.atleast_1d(arrays[key]) for key in used}
    except (*DAMAGE, ValueError, MemoryError) as error:
        raise InputError(
            f"{location} is damaged, or holds pickled objects, which are not loaded ({one_line(error)})"
        ) from error

    images, labels, names = [], [], []
    for split, (image_key, label_key) in pairs.items():
        own, own_labels = loaded[image_key], loaded[label_key]
        if len(own) != len(own_labels):
            raise InputError(f"{location} has {len(own):,} {image_key} but {len(own_labels):,} {label_key}")
        if sum(side > 1 for side in own_labels.shape[1:]) > 1:
            raise InputError(
                f"{location} is a segmentation data set: {label_key} holds masks of "
                f"{'×'.join(map(str, own_labels.shape[1:]))}. Masks are not read from arrays; "
                "save the pictures and the masks as files."
            )
        images += list(own)
        labels += (
            np.char.decode(own_labels, errors="replace") if own_labels.dtype.kind == "S" else own_labels
        ).tolist()
        names += [(f"{image_key}[{row}]", split) for row in range(len(own))]
    try:
        listing = list_arrays(images, labels, settings=settings)
    except InputError as error:
        raise InputError(f"{location}: {error}") from error
    listing.entries = [
        entry._replace(path=names[entry.locator][0], split=names[entry.locator][1]) for entry in listing.entries
    ]
    listing.labels_from = f"{abbreviate(label_key for _, label_key in pairs.values())} in {location.name}"
    if unused := [key for key in keys if key not in used]:
        listing.left_out.append(f"the arrays {abbreviate(unused)}")
    return listing
