"""Recognising folders that are classes."""

import posixpath
from collections.abc import Iterator, Sequence

from kiteray.data.labels.folder_tree import list_by_layout
from kiteray.data.labels.recognisers.reading import Evidence, Reading, command
from kiteray.data.labels.recognisers.sheet_sets import SheetSet, add_listed_labels, add_listed_splits
from kiteray.data.labels.survey import Survey
from kiteray.data.listing import Listing
from kiteray.data.sources.folder_names import is_doubtful, is_unlabelled, only_split_in, storage_among
from kiteray.errors import abbreviate

OPTIONS = ("--labels-from", "folders")


def recognise(survey: Survey, sets: Sequence[SheetSet]) -> Iterator[Reading]:
    classes = survey.classes
    if 1 < len(classes) <= len(survey.tree.images) / 2:
        evidence = Evidence.PLAIN if survey.has_plain_classes else Evidence.DOUBTFUL
        yield Reading(f"the folders {abbreviate(classes, 3)} as classes", evidence, lambda: read(survey, sets), OPTIONS)
    elif len(classes) < 2 and not survey.masks and not sets:
        yield from _despite_names(survey)


def read(survey: Survey, sets: Sequence[SheetSet]) -> Listing:
    listing = survey.by_folders
    listing.warnings += _version_warnings(survey)
    if sets:
        add_listed_labels(listing, sets)
        add_listed_splits(listing, sets)
    elif survey.masks and not (survey.settings.labels_from or survey.settings.task):
        listing.warnings.append(
            f"The folders {abbreviate(survey.classes, 3)} were taken as classes, though their images have masks. If "
            "they are patients or scenes, a ranking on them means nothing: pass --task segmentation."
        )
    return listing


def _despite_names(survey: Survey) -> Iterator[Reading]:
    """The reading of folders whose names say that they only store images, where nothing else gives labels."""
    listing = list_by_layout(survey.tree, trust_names=True)
    names = sorted({str(entry.label) for entry in listing.entries if entry.label})
    if len(names) < 2:
        return
    saw = f"the folders {abbreviate(names, 3)} as classes"
    storage = storage_among(names) | set(filter(is_unlabelled, names))
    if storage and all(map(is_doubtful, storage)):
        listing.warnings.append(
            f"Took {saw}, though {abbreviate(sorted(storage), 3)} may only store images. If so, give --labels FILE."
        )
        yield Reading(saw, Evidence.DOUBTFUL, lambda: listing, OPTIONS)
    elif len(storage) < len(names) or not any(map(only_split_in, names)):
        yield Reading(saw, Evidence.OFFER, options=OPTIONS)


def _version_warnings(survey: Survey) -> list[str]:
    """A warning if the classes all hold the same folders, as the versions `raw` and `processed` of a data set do."""
    classes = set(survey.classes)
    inside: dict[str, set[str]] = {}
    for parent, name in map(posixpath.split, survey.tree.images_by_folder):
        if posixpath.basename(parent) in classes:
            inside.setdefault(parent, set()).add(name)
    first = next(iter(inside.values()), set())
    shared = sorted(first - storage_among(first))
    if len(inside) < max(2, len(classes)) or len(shared) < 2 or any(names != first for names in inside.values()):
        return []
    versions = sorted(inside)
    targets = [target for path in versions[:3] if (target := survey.argument_for(path)) != path]
    # A folder in an archive cannot be a target.
    commands = list(map(command, targets)) or [command(survey.source, "--labels-from", "last-folder")]
    return [
        f"{abbreviate(versions, 3)} hold the same folders, so they may be versions of one data set. "
        f"To take {abbreviate(shared, 3)} as the classes, run {' or '.join(f'`{each}`' for each in commands)}."
    ]
