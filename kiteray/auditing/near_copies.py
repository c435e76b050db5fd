"""Sets of near-copies: re-saved, resized, mirrored or cropped pictures, and the frames of a clip.

Each image is aligned with the few that are most like it. A set is of near-copies if its members agree far better with
each other than with those look-alikes, so digits, or cells on one background, stay apart however alike they all are.
"""

from typing import NamedTuple

import numpy as np

from kiteray.auditing.alignment import correlations
from kiteray.auditing.fingerprints import colours, fullness, is_plain, spectra
from kiteray.auditing.neighbours import nearest

REVISION = 4
NEIGHBOURS, ROUNDS, CHUNK = 4, 3, 4096
# A distance is the power of the detail that two images do not share, over that of the detail that they do.
DISTANCES = np.geomspace(0.003, 0.8, 13)  # at which sets are tried
FARTHEST = 20
FARTHEST_PAIR = 0.25  # two images may agree a little by chance, and several seldom do
GAP_TO_NEAREST, GAP_TO_USUAL = 5, 25  # how many times farther than its own members a set's look-alikes must be
OTHER_COLOURS, MOST_COLOUR_FACTOR = 0.6, 5  # colours that differ by the first double a distance
SAME_PICTURE, MOST_SAVES = 0.04, 8
LEAST_FULLNESS = 0.14  # a class of bold figures on faint grounds agrees in its figure, and is no one scene
DISTINCT = 1.5  # a set with no look-alike this near is a scene of its own
SMALL_SHARE = 0.2  # of all images, so that there are enough such sets to hold some out
MOST_OF_A_CLASS, MOST_OF_A_CLASS_IF_DISTINCT = 0.45, 0.9
CLOSE, LEAST_OF_ONE_LABEL = 0.1, 0.85  # a close set may hold a few images with another label


class NearCopies(NamedTuple):
    """Each image's set of near-copies. An image with none is a set by itself."""

    sets: np.ndarray
    """The first row of each row's set."""
    agreement: np.ndarray
    """From 0 to 1, that of the weakest link in each row's set; 0 for an image by itself."""
    is_whole_class: np.ndarray
    """Whether each row is of a scene that is nearly all of its class. That is no set, as nothing could be held out."""

    @classmethod
    def none(cls, count: int) -> "NearCopies":
        return cls(np.arange(count), np.zeros(count), np.zeros(count, bool))


class _Images(NamedTuple):
    labels: np.ndarray
    has_classes: bool
    are_plain: np.ndarray
    fullness: np.ndarray


def find_near_copies(fingerprints: np.ndarray, labels: np.ndarray, has_classes: bool = True) -> NearCopies:
    """Find the near-copies among images. `labels` are numbers from 0, which are equal where the labels are."""
    count = len(fingerprints)
    found = NearCopies.none(count)
    if count < 2:
        return found
    chunks = np.split(fingerprints, range(CHUNK, count, CHUNK))
    describers = colours, spectra, is_plain, fullness
    *descriptions, are_plain, filled = (np.concatenate(list(map(each, chunks))) for each in describers)
    pairs, distances = np.zeros((0, 2), int), np.zeros(0)
    for number in range(ROUNDS):
        # A large set is its members' only neighbours, so later rounds let one member look beyond it.
        rows, sizes = np.unique(found.sets, return_counts=True)
        queries = np.flatnonzero(sizes > bool(number))
        near = np.concatenate([rows[nearest(each[rows], NEIGHBOURS, queries)] for each in descriptions])
        codes = np.setdiff1d(np.sort(near) @ [count, 1], pairs @ [count, 1])
        if not codes.size:
            break
        for chunk in np.split(np.stack(np.divmod(codes, count), axis=1), range(CHUNK, len(codes), CHUNK)):
            pairs, distances = np.vstack([pairs, chunk]), np.r_[distances, _distances(fingerprints, chunk)]
        found = _isolated_sets(pairs, distances, _Images(labels, has_classes, are_plain, filled))
    return found


def _distances(fingerprints: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    shared = correlations(fingerprints, pairs).clip(0.01) ** 2
    recolouring = np.linalg.norm(colours(fingerprints[pairs[:, 0]]) - colours(fingerprints[pairs[:, 1]]), axis=1)
    factors = np.minimum(1 + (recolouring / OTHER_COLOURS) ** 2, MOST_COLOUR_FACTOR)
    return ((1 / shared - 1) * factors).clip(DISTANCES[0] / 2, FARTHEST)


def _isolated_sets(pairs: np.ndarray, distances: np.ndarray, images: _Images) -> NearCopies:
    """Link pairs at ever larger distances, and keep the largest sets that stand apart from all other images."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

    count = len(images.labels)
    tree = minimum_spanning_tree(coo_array((distances, tuple(pairs.T)), shape=(count, count))).tocoo()
    found = NearCopies.none(count)
    for limit in DISTANCES:
        is_link = tree.data <= limit
        links = coo_array((tree.data[is_link], (tree.row[is_link], tree.col[is_link])), shape=tree.shape)
        total, sets = connected_components(links, directed=False)
        inner, outer = np.zeros(total), np.full(total, float(FARTHEST))
        np.maximum.at(inner, sets[links.row], links.data)
        leaving = sets[pairs[:, 0]] != sets[pairs[:, 1]]
        owners, lengths = sets[pairs[leaving]].ravel(), distances[leaving].repeat(2)
        np.minimum.at(outer, owners, lengths)
        usual = np.exp(np.bincount(owners, np.log(lengths), total) / np.bincount(owners, minlength=total).clip(1))
        is_isolated = (inner > 0) & ((outer >= GAP_TO_NEAREST * inner) | (usual >= GAP_TO_USUAL * inner))
        kept, is_whole_class = ((is_isolated & each)[sets] for each in _judge(sets, inner, outer, images))
        found.sets[kept] = np.unique(sets, return_index=True)[1][sets[kept]]
        found.agreement[kept] = (1 + inner[sets[kept]]) ** -0.5
        found.is_whole_class[is_whole_class] = True
    return found


def _judge(sets: np.ndarray, inner: np.ndarray, outer: np.ndarray, images: _Images) -> tuple[np.ndarray, np.ndarray]:
    """Say whether each set is of near-copies and not just how the data looks, and whether it is a class's one scene.

    `inner` is each set's longest link, and `outer` the distance to its nearest look-alike.
    """
    from scipy.sparse import coo_array

    sizes, is_same, is_distinct = np.bincount(sets), inner <= SAME_PICTURE, outer >= DISTINCT
    # A plain figure has no setting that shows another view of it to be of the same scene.
    has_a_setting = 2 * np.bincount(sets, images.are_plain) < sizes
    is_one_scene = is_same | (has_a_setting & (inner <= FARTHEST_PAIR * (sizes - 1)))
    counts = coo_array((np.ones(len(sets)), (sets, images.labels))).tocsr()
    commonest, members = counts.argmax(axis=1), counts.max(axis=1).toarray().ravel()
    has_one_label = members >= np.where(inner <= CLOSE, LEAST_OF_ONE_LABEL, 1) * sizes
    is_small = sizes <= SMALL_SHARE * len(sets)
    if images.has_classes:
        most = np.where(is_distinct, MOST_OF_A_CLASS_IF_DISTINCT, MOST_OF_A_CLASS)
        leaves_enough = members <= most * np.bincount(images.labels)[commonest]
    else:
        leaves_enough = is_small
    # A scene with several labels is a fixed camera's, where the differences are the task, unless it is one of many.
    is_a_set = is_one_scene & np.where(has_one_label, leaves_enough, is_distinct & is_small & (sizes > 2))
    is_full = np.bincount(sets, images.fullness) >= LEAST_FULLNESS * sizes
    is_whole_class = has_a_setting & is_full & has_one_label & is_distinct & ~leaves_enough & images.has_classes
    return is_a_set | (is_same & (sizes <= MOST_SAVES)), is_whole_class & is_one_scene & (sizes > MOST_SAVES)
