"""The words for an audit's issues."""

import shlex
from collections.abc import Mapping
from typing import NamedTuple

from kiteray.results.target import TargetSummary


class Wording(NamedTuple):
    """What one finding of an issue and several are called, and what the reader should know of them."""

    one: str
    several: str
    meaning: str


ISSUES = {
    "unreadable": Wording("unreadable file", "unreadable files", "Every command skips these."),
    "unusable-label": Wording("unusable label", "unusable labels", "Every command skips these."),
    "copy-across-splits": Wording(
        "copy across splits",
        "copies across splits",
        "These held-out images copy an image of another split, which flatters a model. kiteray tests without them.",
    ),
    "conflicting-label": Wording(
        "conflicting label", "conflicting labels", "The copies of one picture have different labels."
    ),
    "doubtful-label": Wording(
        "doubtful label", "doubtful labels", "The other images speak for another label. Look before you change one."
    ),
    "near-copy": Wording(
        "near-copy", "near-copies", "Each set is one picture or one scene. kiteray keeps a set on one side of a split."
    ),
    "outlier": Wording("outlier", "outliers", "These are unlike all the other images, and may not belong."),
}


def counted(issue: str, count: int) -> str:
    return f"{count:,} {ISSUES[issue].one if count == 1 else ISSUES[issue].several}"


def in_a_list(counts: Mapping[str, int]) -> str:
    """Name the counts of issues, as in `2 doubtful labels and 1 outlier`."""
    *first, last = [counted(issue, counts[issue]) for issue in ISSUES if counts.get(issue)] or ["nothing"]
    return f"{', '.join(first)} and {last}" if first else last


def audit_hint(counts: Mapping[str, int], target: TargetSummary, only: int | None = None) -> str:
    """Say in a line what an audit would find among the images that a search used, or in `only` so many of them."""
    subject = f"A quick audit, which looked at {only:,} labels," if only else "An audit of the images in use"
    if not any(counts.values()):
        return f"{subject} {'found' if only else 'would find'} nothing."
    call = "kiteray.audit(...)" if target.in_memory else f"kiteray audit {shlex.quote(target.source)}"
    verb = "found" if only else "would find about"
    return f"{subject} {verb} {in_a_list(counts)}; no label was changed. See `{call}`."
