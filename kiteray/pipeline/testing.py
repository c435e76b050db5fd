"""Testing a search's winner, and adding to its file what the test has shown."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from kiteray.data.holdout import Holdout, Part
from kiteray.inference.familiarity import Familiarity
from kiteray.inference.reliability import reliability_of
from kiteray.pipeline import breakdown
from kiteray.report.class_text import never_found
from kiteray.results.reliability import LearningCurve, Reliability
from kiteray.results.verification import ClassResult
from kiteray.search.loop import Search
from kiteray.search.runner import Trained
from kiteray.search.saving import WinnerFile
from kiteray.store.winners import REFERENCES, SEEN, marks_of


@dataclass(eq=False)
class Tested:
    """A model with its outputs for the test images at its threshold, and those of its head alone if there was time."""

    model: Trained
    outputs: np.ndarray
    head_outputs: np.ndarray | None = None

    @property
    def name(self) -> str:
        return self.model.snapshot.candidate.model


@dataclass(eq=False)
class TestOutcome:
    """What a run learns once its search has ended."""

    test: Part
    tested: list[Tested]
    """The winner first."""
    raw_outputs: np.ndarray
    """The winner's, before its threshold and its calibration."""
    reliability: Reliability | None
    per_class: list[ClassResult]
    notes: list[str]
    curve: LearningCurve | None = None
    findings: dict[str, int] | None = None
    places: dict[int, np.ndarray | None] = field(default_factory=dict)
    """By their rows, the test images that a report shows, each with the winner's map of it once there is one."""
    is_refitted: bool = False


def record_seen(file: WinnerFile, holdout: Holdout, parts: Iterable[Part]) -> None:
    """Have a winner's file record these parts' images, with those that any winner among the models had seen."""
    images = [image for part in parts for image in part.entries]
    hashes = np.array([holdout.hashes[image] for image in images if image in holdout.hashes], np.int64)
    file.arrays[SEEN] = np.union1d(holdout.seen_before, np.r_[marks_of(images), hashes])


async def test_winner(search: Search, winner: Trained, notes: list[str]) -> TestOutcome:
    """Test the winner, and save it again with its calibration and with what tells unfamiliar images."""
    holdout, file, snapshot = search.holdout, search.file, winner.snapshot
    test = holdout.test.prefix(search.costs.test_images)
    outputs, familiarity = await _examine(search, winner, test)
    file.about["familiar_within"], file.arrays[REFERENCES] = familiarity.limit, familiarity.references
    is_sound, decided = np.isfinite(outputs).all(), search.runner.decided(outputs, snapshot)
    reliability = reliability_of(holdout.task, outputs, test.labels, test.groups, snapshot.cut) if is_sound else None
    per_class = breakdown.per_class(holdout.task, holdout.encoding.names, decided, test.labels)
    if reliability:
        file.about |= reliability.model_dump(include={"threshold", "acceptance"})
        file.about["scaling"] = [reliability.gain, reliability.offset]
        file.about["never_found"] = never_found(per_class)
    if search.framing.tiles > 1 and holdout.summary and holdout.summary.sizes:
        file.about["tiled_size"] = holdout.summary.sizes.median
    assert winner.model_file
    file.save(winner.model_file)
    return TestOutcome(test, [Tested(winner, decided)], outputs, reliability, per_class, notes)


async def save_refitted(search: Search, refitted: Trained, outcome: TestOutcome) -> None:
    """Save the winner as it is after the test images. No image is held out any more, so it keeps its calibration."""
    if refitted.snapshot.candidate.recipe:  # a head alone leaves the embeddings as they were
        search.file.arrays[REFERENCES] = (await _examine(search, refitted, outcome.test))[1].references
    record_seen(search.file, search.holdout, search.holdout.parts)
    assert refitted.model_file
    search.file.save(refitted.model_file)
    outcome.is_refitted = True


async def _examine(search: Search, model: Trained, test: Part) -> tuple[np.ndarray, Familiarity]:
    images = Part.joined([test, search.holdout.training.prefix(search.costs.reference_images)])
    outputs, embeddings = await search.runner.examine(model, images)
    return outputs[: len(test)], Familiarity.fit(np.nan_to_num(embeddings), images.groups, len(test))
