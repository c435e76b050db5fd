"""The risk to expect of any candidate after any amount of training, from what is known beforehand and validation.

A risk is a sum of terms, each an expected value and a weight on some unknown that is standard normal. Candidates share
unknowns, so one validation tells of many of them, by Bayes's rule, and a noisy one tells little. The chief unknown is
how far the target lies from the pretraining's photographs. Far from them more pixels add little to a head, and a new
head with every layer training adds much. The figures are from the targets that docs/results.md names.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kiteray.models.info import ModelInfo
from kiteray.search.candidates import Candidate, Shortlisted
from kiteray.search.history import History
from kiteray.settings import FIRST_SIZE
from kiteray.tasks.base import Task

EXPECTED, DISTANCE = "expected", "distance"
LARGE_PRETRAINING = 10**7
USUAL_HEAD_IMAGES, USUAL_TRIAL_IMAGES, FIRST_TRIAL_IMAGES = 256, 2000, 400
NEW_HEAD_IMAGES, UNSETTLED_IMAGES = 350, 1500
FINISHING_GAIN = 0.15
# A network tells photographs apart, and gives images that are far from them nearly the same features.
USUAL_SPREAD, SPREAD_A_UNIT, MOST_DISTANCE, SPREAD_NOISE = 0.62, 0.2, 1.5, 0.7
SIZE_WITH_ENOUGH_PATCHES, USUAL_PARAMETERS = 200, 25e6
EDGE_SIDES, USUAL_SIZE = 1.5, 224  # an object's error is doubled at so many of its head's least sides

Terms = Iterator[tuple[Hashable, float]]


class Work(NamedTuple):
    """A candidate once its head has been fitted to so many images, or its steps have taken so many."""

    candidate: Candidate
    images: int
    is_finished: bool = False
    """Whether a trial has also had its cool-down, and the validation images."""


class Prior(NamedTuple):
    """What is known of a model before the search."""

    handicap: float
    """The risk that its head is expected to have beyond that of the ranking's first row."""
    gain: float = 1
    """What it gains from training, as a share of what a model with large pretraining does."""
    has_attention: bool = False
    shows_distance: bool = False
    """Whether its features are centred, as those after a layer norm are, so that their spread tells the distance."""
    scored_size: int = FIRST_SIZE
    parameters: float = USUAL_PARAMETERS


def priors_of(shortlist: Mapping[Shortlisted, ModelInfo], task: Task) -> dict[str, Prior]:
    def gain(info: ModelInfo) -> float:
        is_large = info.source_images >= LARGE_PRETRAINING if info.source_images else not info.has_batch_norm
        return 1 if is_large else task.gains.small_pretraining

    return {
        each.name: Prior(
            each.handicap,
            gain(info),
            info.has_attention,
            not (info.has_batch_norm or each.row.layer),
            each.row.resolution,
            each.row.parameters,
        )
        for each, info in shortlist.items()
    }


class Forecast:
    """The belief about every candidate's risk, given a search's history."""

    def __init__(
        self,
        priors: Mapping[str, Prior],
        history: History,
        training_images: int,
        task: Task,
        object_side: float | None = None,
    ) -> None:
        """`object_side` is the usual object's, as a share of the input, where labels have places."""
        self._object_side = object_side
        self._priors, self._training_images, self._task = priors, training_images, task
        self._sums: dict[Work, dict[Hashable, float]] = {}
        seen = list(history.sound())
        self.noise = float(np.median([each.risk.noise for each in seen])) if seen else 0.1
        # A network's own offset can only lower a spread, so the widest counts.
        spreads = [each.spread for each in seen if each.spread and self.shows_distance(each.candidate)]
        distance = min((USUAL_SPREAD - max(spreads, default=USUAL_SPREAD)) / SPREAD_A_UNIT, MOST_DISTANCE)
        self._nearness = float(np.clip(-distance, 0, 1))
        readings = [(self._sum(Work(each.candidate, each.images)), each.risk.value, each.risk.noise) for each in seen]
        if spreads:
            readings.append(({EXPECTED: 0, DISTANCE: 1}, distance, SPREAD_NOISE))
        sums = [terms for terms, _, _ in readings]
        self._columns = _columns(sums)
        self._seen = _matrix(sums, self._columns)
        self._precision = np.linalg.inv(self._seen @ self._seen.T + np.diag([noise**2 for _, _, noise in readings]))
        surprises = np.array([value - terms[EXPECTED] for terms, value, _ in readings])
        self._unknowns = self._seen.T @ self._precision @ surprises

    def mean(self, work: Work) -> float:
        terms = self._sum(work)
        return terms[EXPECTED] + float(_matrix([terms], self._columns)[0] @ self._unknowns)

    def deviation(self, work: Work) -> float:
        return float(self._covariance([work])[0, 0]) ** 0.5

    def shows_distance(self, candidate: Candidate) -> bool:
        return self._priors[candidate.model].shows_distance and self._task.has_linear_head

    def after_seeing(self, seen: Work | None, works: Sequence[Work]) -> tuple[np.ndarray, np.ndarray]:
        """Give the works' means, and how far each moves if a validation of `seen` is one deviation off its own."""
        means = np.array([self.mean(each) for each in works])
        if not seen:
            return means, np.zeros(len(works))
        variance, *shared = self._covariance([seen, *works])[0]
        return means, np.array(shared) / math.sqrt(variance + self.noise**2)

    def _covariance(self, works: Sequence[Work]) -> np.ndarray:
        sums = list(map(self._sum, works))
        own, with_seen = _matrix(sums, _columns(sums)), _matrix(sums, self._columns) @ self._seen.T
        return own @ own.T - with_seen @ self._precision @ with_seen.T

    def _sum(self, work: Work) -> dict[Hashable, float]:
        if work not in self._sums:
            self._sums[work] = defaultdict(float)
            for name, weight in self._terms(work):
                self._sums[work][name] += weight
        return self._sums[work]

    def _terms(self, work: Work) -> Terms:
        candidate, images, _ = work
        progress = self._progress(images, candidate.recipe.new_head) if candidate.recipe else 0
        yield from ((EXPECTED, -1.4), ("level", 1.2), (DISTANCE, 0.4), (work, 0.05 if candidate.recipe else 0.02))
        yield from self._model_terms(candidate, min(progress, 1))
        yield from (
            _object_terms(candidate, self._object_side / self._task.least_side)
            if self._object_side
            else _size_terms(candidate, self._priors[candidate.model])
        )
        if candidate.recipe:
            yield from self._training_terms(work, progress)
        elif self._task.has_linear_head:
            more = math.log(images / min(USUAL_HEAD_IMAGES, self._training_images))
            yield from ((EXPECTED, -0.4 * (math.log1p(more) if more > 0 else more)), ("more images", 0.08 * more))

    def _model_terms(self, candidate: Candidate, trained: float) -> Terms:
        """Give what a model's score and size tell. `trained` runs from 0 for a head to 1 for the usual trial."""
        prior, patches = self._priors[candidate.model], 0.0
        if self._task.has_linear_head and prior.gain == 1:
            patches = _patches_gained(candidate, prior) * self._nearness
            # A model's size shows once it has trained, or has enough patches, and hardly in its score.
            largeness = math.log(max(1, prior.parameters / USUAL_PARAMETERS))
            yield EXPECTED, -0.2 * largeness * max(trained, patches) - 0.25 * patches * (1 - trained)
        yield EXPECTED, 0.35 * self._nearness * trained * prior.gain  # training adds less on photographs
        # Only large pretraining makes up for a poor score, through training or more patches.
        kept = 1 - 0.5 * max(trained, patches) * (prior.gain == 1)
        yield from ((EXPECTED, kept * prior.handicap), (candidate.model, kept * 0.2))

    def _training_terms(self, work: Work, progress: float) -> Terms:
        candidate, recipe = work.candidate, work.candidate.recipe
        assert recipe
        prior, gains = self._priors[candidate.model], self._task.gains
        if recipe.is_whole:
            kind, (usual, with_distance) = "whole", gains.whole
        elif recipe.live_statistics:
            kind, (usual, with_distance) = "live statistics", gains.live_statistics
        elif recipe.new_head:
            kind, (usual, with_distance) = "new head", gains.new_head[prior.has_attention]
        else:
            kind, (usual, with_distance) = "fitted head", gains.fitted_head
        frozen = 4 * (1 - recipe.trained_share) ** 4
        gain = progress * prior.gain * gains.scale
        yield EXPECTED, -gain * (usual - 0.35 * frozen - 0.2 * frozen**2 + FINISHING_GAIN * work.is_finished)
        yield DISTANCE, -gain * (with_distance - 0.4 * frozen)
        yield from (("gain", 0.35 * gain), (("gain", kind), 0.08 * gain), ("frozen layers", 0.15 * frozen * gain))
        yield ("gain", candidate.model), 0.06 * gain
        yield ("gain", candidate.model, recipe.kind), 0.04 * gain
        yield candidate, 0.03 * gain
        if not work.is_finished:  # early steps at the full rate unsettle a network, until its cool-down
            unsettled = math.exp(-work.images / UNSETTLED_IMAGES)
            yield from ((work, 0.2 * unsettled), (("unsettled", candidate), 0.2 * unsettled))
        if recipe.is_whole:  # the head on its backbone's maps tells little of what its own can do
            yield ("whole", candidate.model), 0.4
        if recipe.is_whole or (recipe.new_head and self._task.has_linear_head):
            lag = math.exp(-work.images / NEW_HEAD_IMAGES)
            yield from ((EXPECTED, 1.5 * lag), (work, lag))  # how long it lags tells nothing of how it will end

    def _progress(self, images: int, new_head: bool) -> float:
        """Give a trial's gain as a share of the usual one. It grows with the logarithm, and ends after some epochs."""
        epochs = self._task.gains.epochs[new_head]
        useful = 1 / (1 / images + 1 / max(USUAL_TRIAL_IMAGES, epochs * self._training_images))
        return math.log1p(useful / FIRST_TRIAL_IMAGES) / math.log1p(USUAL_TRIAL_IMAGES / FIRST_TRIAL_IMAGES)


def _size_terms(candidate: Candidate, prior: Prior) -> Terms:
    smallness = ((FIRST_SIZE / max(candidate.size, 56)) ** 1.3 - 1) / (2**1.3 - 1)  # 1 at 64 px and 0 at 128
    yield from ((EXPECTED, 0.38 * smallness), (DISTANCE, -0.2 * smallness), ("size", 0.08 * smallness))
    yield EXPECTED, 0.4 * max(smallness, 0) * prior.has_attention  # it is left with very few patches
    yield ("size", candidate.model), 0.08 * smallness
    yield "fine detail", 0.3 * min(smallness, 0)
    yield ("head", candidate.head), 0.04


def _patches_gained(candidate: Candidate, prior: Prior) -> float:
    """Give how far a transformer's input has come from its score's towards enough patches, from 0 to 1."""
    if not prior.has_attention:
        return 0
    own, scored = np.interp([candidate.size, prior.scored_size], [FIRST_SIZE, SIZE_WITH_ENOUGH_PATCHES], [0, 1])
    return max(0, float(own - scored))


def _object_terms(candidate: Candidate, side: float) -> Terms:
    """An edge is found to within a few pixels of the input, so the error grows as the objects shrink.

    `side` is the usual object's for each pixel of the input, in units of the least that the head finds well.
    """
    own, usual = (math.log1p(EDGE_SIDES / (side * size)) for size in (candidate.size, USUAL_SIZE))
    yield from (
        (EXPECTED, own - usual),
        ("size", 0.3 * (own - usual)),
        (("size", candidate.model), 0.1 * (own - usual)),
    )
    yield ("head", candidate.head), 0.04


def _columns(sums: Sequence[Mapping[Hashable, float]]) -> dict[Hashable, int]:
    names = dict.fromkeys(name for terms in sums for name in terms if name != EXPECTED)
    return {name: column for column, name in enumerate(names)}


def _matrix(sums: Sequence[Mapping[Hashable, float]], columns: Mapping[Hashable, int]) -> np.ndarray:
    matrix = np.zeros((len(sums), len(columns)))
    for row, terms in zip(matrix, sums, strict=True):
        for name, weight in terms.items():
            if (column := columns.get(name)) is not None:
                row[column] = weight
    return matrix
