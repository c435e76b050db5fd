"""What the heads' features show of the data: held-out images that are too easy, and what an audit would find."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np

from kiteray.auditing.clusters import Accuracies, find_clusters, flattered_accuracy
from kiteray.auditing.doubts import doubtful_labels
from kiteray.auditing.outliers import outlier_scores
from kiteray.data.holdout import Holdout, Part
from kiteray.data.labels.groups.named import join_groups
from kiteray.data.splits.assignment import PARTS, TRAINING
from kiteray.data.splits.holding_out import regroup
from kiteray.errors import ModelError, NotApplicable
from kiteray.execution.engine import Engine
from kiteray.execution.stages import StageLoop
from kiteray.models.info import ModelInfo
from kiteray.report.audit_text import audit_hint
from kiteray.results.reliability import LearningCurve
from kiteray.scores.labels import Labels
from kiteray.scores.learning_curve import learning_curve
from kiteray.search.candidates import Shortlisted
from kiteray.search.heads import on_features
from kiteray.search.sizing import forward_seconds

CHECKED_TRAINING, CHECKED_VALIDATION, LEAST_CHECKED = 1000, 250, 128
MOST_CLUSTERED = 8000  # the clustering compares all pairs of a class
CHECKING_SHARE, CLUSTERING_SHARE = 0.15, 0.3  # of the time left
MOST_SHARED = 0.35  # of a target's own split, that may lie in the training images' clusters without a warning

Result = TypeVar("Result")


async def without_easy_images(
    engine: Engine, holdout: Holdout, models: Iterable[Shortlisted], loop: StageLoop, seed: int
) -> Holdout:
    """Give the holdout, drawn again in whole clusters if its held-out images are too like the others.

    The cheapest model that runs gives the features, so the result depends on neither the scores nor the shortlist.
    """
    whole = (each for each in models if holdout.task.has_classes)
    for model in sorted(whole, key=lambda each: (bool(each.row.layer), each.row.gflops or 0, each.name)):
        with suppress(ModelError):
            loop.observer.progress("Checking", 0, 1)
            return await _checked(engine, holdout, model, await engine.info(model.source), loop, seed)
    return holdout


async def quick_audit(
    engine: Engine, model: Shortlisted, info: ModelInfo, holdout: Holdout, parts: Sequence[Part]
) -> tuple[dict[str, int], str]:
    """Count what an audit would find among these parts' images, whose features a head has needed, and word that."""
    assert holdout.summary
    found = await _on_features(engine, model, info, parts, _count_findings) if holdout.task.has_linear_head else {}
    found |= {"near-copy": holdout.near_copies, "unreadable": holdout.unreadable}
    seen = sum(map(len, parts))
    is_partial = seen < len(holdout.training) + len(holdout.validation)
    return found, audit_hint(found, holdout.summary, seen if is_partial else None)


async def learning_curve_of(
    engine: Engine, model: Shortlisted, info: ModelInfo, holdout: Holdout, parts: Sequence[Part]
) -> LearningCurve | None:
    """Fit a linear probe to more and more of these parts' images, if a head has needed their features."""
    return await _on_features(engine, model, info, parts, _learning_curve) if holdout.task.has_linear_head else None


async def _checked(
    engine: Engine, holdout: Holdout, model: Shortlisted, info: ModelInfo, loop: StageLoop, seed: int
) -> Holdout:
    def affordable(share: float) -> int:
        return max(LEAST_CHECKED, int(share * loop.deadline.remaining / forward_seconds(engine, info)))

    scale = min(1, affordable(CHECKING_SHARE) / (CHECKED_TRAINING + CHECKED_VALIDATION))
    parts = (
        holdout.training.prefix(int(scale * CHECKED_TRAINING)),
        holdout.validation.prefix(int(scale * CHECKED_VALIDATION)),
    )
    if not (flattered := await _on_features(engine, model, info, parts, _flattered)):
        return holdout
    # Images without features belong to no cluster, so those that there is no time for are left out.
    images = min(MOST_CLUSTERED, affordable(CLUSTERING_SHARE) - len(holdout.validation) - len(holdout.test))
    used = holdout.shortened(max(images, len(parts[0]), len(holdout.encoding.names)))
    clusters = await _on_features(engine, model, info, used.parts, _clusters)
    regrouped = _held_out_by(clusters, flattered, used, loop, seed)
    return (
        regrouped
        if regrouped and regrouped.test is not holdout.test
        else replace(holdout, notes=(regrouped or holdout).notes)
    )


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
    engine: Engine, model: Shortlisted, info: ModelInfo, parts: Sequence[Part], work: Callable[..., Result]
) -> Result:
    """Have a worker call `work` with the features, the labels and the groups of these parts' images."""
    joined = Part.joined(parts)
    return await on_features(engine, model, info, parts, work, joined.labels, joined.groups)


def _clusters(features: np.ndarray, classes: np.ndarray, names: list[str]) -> np.ndarray:
    """Number the images' clusters, each with the whole of any group that it touches."""
    return join_groups(names, find_clusters(features, classes).tolist())


def _flattered(features: np.ndarray, classes: np.ndarray, names: list[str]) -> Accuracies | None:
    try:
        return flattered_accuracy(features, classes, join_groups(names), _clusters(features, classes, names))
    except NotApplicable:
        return None


def _learning_curve(features: np.ndarray, labels: np.ndarray, names: list[str]) -> LearningCurve | None:
    try:
        return LearningCurve(*learning_curve(features, Labels.of(labels, join_groups(names))))
    except NotApplicable:
        return None


def _count_findings(features: np.ndarray, labels: np.ndarray, names: list[str]) -> dict[str, int]:
    groups = join_groups(names)
    found = {"outlier": int(np.count_nonzero(outlier_scores(features, groups)))}
    try:
        return {"doubtful-label": len(doubtful_labels(features, Labels.of(labels, groups)))} | found
    except NotApplicable:
        return found
