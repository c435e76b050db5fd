"""What a search's work takes in seconds: estimated from the speed of features, and corrected by timed steps."""

from dataclasses import dataclass, field
from typing import NamedTuple

from kiteray.search.candidates import Candidate
from kiteray.tasks.base import Task
from kiteray.tasks.linear.task import INVERSE_PENALTIES

# Rough figures, for what has not been timed.
GFLOPS_A_CORE_SECOND, GFLOPS_A_GPU_SECOND, PARAMETERS_LOADED_A_SECOND = 25, 5000, 2.5e7
BACKWARD_PASSES, OPTIMISER_SECONDS_A_PARAMETER, LEAST_GPU_STEP_SECONDS = 2.3, 1.5e-9, 0.015
FIT_OPERATIONS_A_SECOND = 2e10
LEAST_HEAD_STEP_SECONDS = 0.02
SAFETY = 1.25
SHOWN_PASSES = 100  # for the heat maps of a report
CLOSING_SECONDS = 3  # for the result's intervals, and for stopping the workers
REFIT_SHARE = 0.15  # of a search's time


class ModelCost(NamedTuple):
    """A model's cost at one size, on the cores or the card that a trial gets."""

    size: int
    forward_seconds: float
    """For one image."""
    parameters: int
    width: int
    whole_ratio: float = 1
    """The arithmetic of the checkpoint with its own head, over that of its backbone."""


@dataclass
class Costs:
    """The times of one search."""

    models: dict[str, ModelCost]
    task: Task
    outputs: int
    has_gpu: bool = False
    decoding_seconds: float = 0
    """For one image."""
    validation_images: int = 0
    test_images: int = 0
    reference_images: int = 0
    """The training images whose embeddings the winner keeps, where the test images are few."""
    spare_seconds: float = 0
    """The most that is kept for testing other models than the winner."""
    tiles: int = 1
    """Of a picture. Training takes one of them, and predicting all."""
    _step_ratios: dict[Candidate, float] = field(default_factory=dict)
    _call_ratio: float = 1

    @property
    def batch(self) -> int:
        return self.task.batch_on(self.has_gpu)

    def forward(self, candidate: Candidate) -> float:
        """The time to predict one image."""
        return self.tiles * self._one_pass(candidate)

    def image(self, candidate: Candidate) -> float:
        """The time to learn from one more image."""
        if not candidate.recipe:
            fit = self.task.fit_operations(1000, self.models[candidate.model].width, self.outputs) / 1000
            return self._one_pass(candidate) + self.decoding_seconds + fit / FIT_OPERATIONS_A_SECOND
        ratios = self._step_ratios
        own = [ratio for each, ratio in ratios.items() if each.model == candidate.model] or [1]
        return self._estimated_step(candidate) * ratios.get(candidate, own[-1]) / self.batch

    def loading(self, candidate: Candidate) -> float:
        return self._call_ratio * (0.3 + self.models[candidate.model].parameters / PARAMETERS_LOADED_A_SECOND)

    def overhead(self, candidate: Candidate) -> float:
        """The time of a call beyond its learning: to load the network, validate it and store it."""
        return 2 * self.loading(candidate) + self.validation_images * self.forward(candidate)

    def head(self, candidate: Candidate, images: int) -> float:
        """The time to describe a model at a size, and fit its first head there."""
        head = candidate.head
        step = LEAST_HEAD_STEP_SECONDS + 3 * self.batch * self._head_forward(head)
        steps = self.task.head_steps(images, self.batch)
        return self.overhead(head) + self.loading(head) + images * self.image(head) + steps * step

    def retraining(self, trial: Candidate, images: int) -> float:
        """The time to fit a trial's head once to its features of so many images. Its timed steps tell a pass's."""
        assert trial.recipe
        forward = self.image(trial) / _passes_in_a_step(trial.recipe.trained_share)
        fit = self.task.fit_operations(images, self.models[trial.model].width, self.outputs) / len(INVERSE_PENALTIES)
        return images * forward + fit / FIT_OPERATIONS_A_SECOND

    def test(self, candidate: Candidate) -> float:
        return self.loading(candidate) + self.test_images * (self.forward(candidate) + self.decoding_seconds)

    def closing(self, candidate: Candidate) -> float:
        """The time to keep once the winner is saved: for its test, for some others' and for the result."""
        judging = self.test_images * self.task.judging_seconds
        shown = self.loading(candidate) + SHOWN_PASSES * self.forward(candidate)
        others = min(self.spare_seconds, shown + len(self.models) * (self.test(candidate) + judging))
        return SAFETY * (self.test(candidate) + judging) + self._references(candidate) + others + CLOSING_SECONDS

    def after_refit(self, candidate: Candidate) -> float:
        """The time to embed the test and the reference images anew, which a head alone does not need."""
        return self.test(candidate) + self._references(candidate) if candidate.recipe else 0

    def before_refit(self, candidate: Candidate, seconds: float) -> float:
        """The part of so many seconds that a refit leaves to the search."""
        return (seconds - self.after_refit(candidate)) * (1 - REFIT_SHARE)

    def observe_features(self, head: Candidate, forward_seconds: float) -> None:
        """Take in a model's timed forward pass at its first size, unless its steps have been timed against the old."""
        model = self.models[head.model]
        if head.size == model.size and not any(each.model == head.model for each in self._step_ratios):
            self.models[head.model] = model._replace(forward_seconds=forward_seconds)

    def observe_steps(self, candidate: Candidate, step_seconds: float, overhead_seconds: float | None = None) -> None:
        """Take in what a trial's steps took, and what the rest of their call took."""
        self._step_ratios.pop(candidate, None)
        self._step_ratios[candidate] = step_seconds / self._estimated_step(candidate)
        if overhead_seconds is not None:
            loading = (overhead_seconds - self.validation_images * self.forward(candidate)) / 2
            self._call_ratio = max(1, self._call_ratio * loading / self.loading(candidate))

    def _references(self, candidate: Candidate) -> float:
        return self.reference_images * self.forward(candidate)

    def _estimated_step(self, candidate: Candidate) -> float:
        assert candidate.recipe
        share = candidate.recipe.trained_share
        passes = self.batch * self._one_pass(candidate) * _passes_in_a_step(share)
        if self.has_gpu:
            return max(passes, LEAST_GPU_STEP_SECONDS)
        return passes + OPTIMISER_SECONDS_A_PARAMETER * self.models[candidate.model].parameters * share

    def _one_pass(self, candidate: Candidate) -> float:
        model = self.models[candidate.model]
        backbone = model.forward_seconds * (candidate.size / model.size) ** 2
        return backbone * model.whole_ratio if candidate.is_whole else backbone + self._head_forward(candidate)

    def _head_forward(self, candidate: Candidate) -> float:
        return 0 if self.has_gpu else self.task.head_seconds_a_pixel * candidate.size**2


def _passes_in_a_step(trained_share: float) -> float:
    """Give a training step's arithmetic, in forward passes."""
    return 1 + BACKWARD_PASSES * trained_share


def decoding_seconds(size: tuple[int, int] | None) -> float:
    """Estimate one core's time to decode a picture of this width and height."""
    width, height = size or (0, 0)
    return 5e-4 + 5e-9 * width * height
