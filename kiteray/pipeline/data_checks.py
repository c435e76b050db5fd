"""What the heads' features show of the data: held-out images that are too easy, and what an audit would find."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from kiteray.auditing.clusters import Accuracies, find_clusters, flattered_accuracy
from kiteray.auditing.doubts import doubtful_labels
from kiteray.auditing.outliers import outlier_scores
from kiteray.data.groups import join_groups
from kiteray.data.holding_out import regroup
from kiteray.data.holdout import Holdout, Part
from kiteray.data.parts import PARTS, TRAINING
from kiteray.errors import NotApplicable
from kiteray.report.audit_text import audit_hint
from kiteray.scores.labels import Labels
from kiteray.execution.stages import Count, Stage, StageLoop
from kiteray.search.trials import Candidate, TrialRunner

CLUSTERING_SHARE = 0.3  # of the time left, for the features of images that the head does not take
MOST_SHARED = 0.35  # of a target's own split, that may lie in the training images' clusters without a warning

Result = TypeVar("Result")


class Clustering(NamedTuple):
    """Some images' clusters, each with the whole of any group that it touches."""

    numbers: np.ndarray
    flattered: Accuracies | None


async def without_easy_images(
    runner: TrialRunner, candidates: Iterable[Candidate], loop: StageLoop, seed: int
) -> Holdout:
    """Give the runner's holdout, drawn again in whole clusters if its held-out images are too like the others.

    The first candidate that runs gives the features. Its head needs them anyway, unless that takes only some images.
    """
    holdout = runner.holdout
    if not holdout.task.has_classes:
        return holdout

    images = sum(map(len, runner.head_parts))

    async def cluster(candidate: Candidate, count: Count) -> Holdout:
        found = await _on_features(runner, candidate, runner.head_parts, _cluster, count)
        if not found.flattered:
            return holdout
        # Images without features belong to no cluster, so they are left out if there is no time to get theirs.
        used, clusters = replace(holdout, training=runner.head_parts[0]), found.numbers

        async def cluster_all() -> None:
            nonlocal used, clusters
            used, clusters = holdout, (await _on_features(runner, candidate, holdout.parts, _cluster)).numbers

        if len(used.training) < len(holdout.training):
            await loop.deadline.allows(cluster_all(), (1 - CLUSTERING_SHARE) * loop.deadline.remaining)
        return _held_out_by(clusters, found.flattered, used, loop, seed) or holdout

    for candidate in candidates:
        stage = Stage[Candidate, Holdout]("Features", cluster, lambda each: images * runner.infos[each].gflops)
        if checked := (await loop.complete(stage, [candidate])).get(candidate):
            return checked
    return holdout


async def audit_in_a_line(runner: TrialRunner, candidate: Candidate) -> str:
    """Count what an audit would find among the images that the candidate's head has features of."""
    holdout, found = runner.holdout, dict[str, int]()
    assert holdout.summary
    if not holdout.task.reads_maps:
        found = await _on_features(runner, candidate, runner.head_parts, _count_findings)
    found |= {"near-copy": holdout.near_copies, "unreadable": holdout.unreadable}
    return audit_hint(found, holdout.summary)


def _held_out_by(
    clusters: np.ndarray, accuracies: Accuracies, holdout: Holdout, loop: StageLoop, seed: int
) -> Holdout | None:
    """Draw the parts that were set aside in whole clusters, and warn. Return None if no part is too easy."""
    of_part = dict(zip(PARTS, np.split(clusters, np.cumsum([*map(len, holdout.parts[:2])])), strict=True))
    shared = {name: np.isin(own, of_part[TRAINING]).mean() for name, own in of_part.items() if name != TRAINING}
    too_easy = [name for name in shared if name not in holdout.drawn and shared[name] > MOST_SHARED]
    regrouped = regroup(holdout, clusters, seed) if holdout.drawn else None
    sentences = [
        "Held-out images lie much nearer to the training images than is usual, as views of one object do: a linear "
        f"probe gets {accuracies.by_group:.0%} right, but {accuracies.by_cluster:.0%} without each image's cluster."
    ]
    if regrouped:
        sentences.append(
            f"So the {' and '.join(holdout.drawn)} images were drawn again, in whole clusters: {regrouped}."
            + " The ranking's sample may hold some of those." * ("test" in holdout.drawn)
        )
    elif holdout.drawn:
        sentences.append("There are too few clusters to hold some out, so expect worse results on new images.")
    sentences += [
        f"Of your own {name} images, {shared[name]:.0%} share a cluster with training images, so expect worse results "
        "on new ones; --split all holds out whole clusters instead."
        for name in too_easy
    ]
    if len(sentences) == 1:
        return None
    loop.observer.warn(" ".join(sentences))
    return replace(regrouped or holdout, notes=[*holdout.notes, " ".join(sentences)])


async def _on_features(
    runner: TrialRunner,
    candidate: Candidate,
    parts: Sequence[Part],
    work: Callable[..., Result],
    count: Count = lambda *_: None,
) -> Result:
    """Have a worker call `work` with the features, the labels and the groups of these parts' images."""
    labels = np.concatenate([part.labels for part in parts])
    groups = [group for part in parts for group in part.groups]
    return await runner.on_features(candidate, parts, count, work, labels, groups)


def _cluster(features: np.ndarray, classes: np.ndarray, names: list[str]) -> Clustering:
    groups = join_groups(names)
    try:
        clusters = join_groups(names, find_clusters(features, classes).tolist())
        return Clustering(clusters, flattered_accuracy(features, classes, groups, clusters))
    except NotApplicable:
        return Clustering(groups, None)


def _count_findings(features: np.ndarray, labels: np.ndarray, names: list[str]) -> dict[str, int]:
    groups = join_groups(names)
    found = {"outlier": int(np.count_nonzero(outlier_scores(features, groups)))}
    try:
        return {"doubtful-label": len(doubtful_labels(features, Labels.of(labels, groups)))} | found
    except NotApplicable:
        return found
