"""The interface of a kind of task: its labels, how they are sampled, its head, its loss and its metric."""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from kiteray.errors import InputError, abbreviate
from kiteray.scores.intervals import Interval, bootstrap, lead_interval, score_interval, weighted_count
from kiteray.tables import Table, as_number
from kiteray.tasks.calibration import THRESHOLD, Answers, Scaling
from kiteray.tasks.dense_labels import DenseLabel, Size
from kiteray.tasks.metrics import Counts, Metric
from kiteray.tasks.tiles import WHOLE, Tile

if TYPE_CHECKING:
    from kiteray.tasks.head import TaskHead


@dataclass(frozen=True)
class PartialTags:
    """The tags of an image for which some others are neither ruled in nor out."""

    present: tuple[str, ...]
    unknown: tuple[str, ...]

    def __str__(self) -> str:
        return str((*self.present, *(f"{name}?" for name in self.unknown)))


Label = str | tuple[str, ...] | PartialTags | tuple[float, ...] | DenseLabel

SaveMask = Callable[[str, np.ndarray], str | None]
"""Takes a picture's path and its mask, and gives the file that it wrote, if any."""
CPU_BATCH, GPU_BATCH = 16, 64  # a short run gains from many steps, and a card needs much work in each
USEFUL_STEPS = 50  # with fewer, a network has hardly left its head behind


class Metrics(NamedTuple):
    """How good some predictions are. Two compare by the task's metric, and then by likelihood."""

    value: float
    """The metric times its sign, so that higher is better."""
    log_likelihood: float


DIVERGED = Metrics(-np.inf, -np.inf)


class Risk(NamedTuple):
    """The logarithm of the geometric mean of a model's error and its loss. It is smoother than the error alone."""

    value: float
    noise: float
    """Its standard deviation over validation sets, as far as models do not share that."""
    is_least: bool
    """Whether so few images can show no better model."""

    @classmethod
    def of(cls, error: float, loss: float, answers: float, mistakes: float) -> "Risk":
        # No mistake in a few images does not show that there are none.
        floor = 1 / answers
        value = np.log((max(error, 0) + floor) * (max(loss, 0) + 2 * floor)) / 2
        return cls(float(value), 0.55 / (mistakes + 1) ** 0.5, bool(error <= 0 and loss < 2 * floor))


Gain = tuple[float, float]
"""What the usual trial takes off its head's risk: on an average target, and more for each unit of distance."""


class Gains(NamedTuple):
    """What a search expects of fine-tuning before any trial. The defaults are those measured for classes."""

    scale: float = 1
    """Of all the gains."""
    fitted_head: Gain = 0.72, 0.05
    new_head: tuple[Gain, Gain] = (0.63, 0.35), (0.45, 0.45)
    """Without attention, and with it. Near their pretraining, transformers lose more at the higher rate."""
    live_statistics: Gain = 0.4, 0.6
    whole: Gain = 0, 0
    small_pretraining: float = 0.75
    """What a model with such pretraining gains, as a share of the others' gain."""
    epochs: tuple[int, int] = 8, 12
    """After which a trial has had most of its gain, from a fitted head and from a new one."""


class HeadState(NamedTuple):
    """A head's number of outputs, and its weights as safetensors once it has been fitted."""

    outputs: int
    weights: bytes | None = None
    tile: Tile = WHOLE
    whole_classes: tuple[str, ...] = ()
    """If the checkpoint is trained whole, with its own head, the classes that this is given."""


@dataclass(frozen=True)
class Encoding:
    """What a head's outputs stand for. Times `deviation` and plus `mean`, they are in the labels' own units."""

    names: list[str]
    mean: Any = 0.0
    deviation: Any = 1.0


class Task(ABC):
    """A kind of task. The defaults suit one whose images are sampled uniformly and labelled by a row of numbers."""

    name: str
    """As `--task` and stored runs spell it."""
    metrics: tuple[Metric, ...]
    """Those that `--metric` may name, the default first."""
    label_noun = "label"
    has_classes = False
    """Whether each image has exactly one class, which KS distances and the SVM of `embed` need."""
    reads_maps = False
    """Whether models see the whole picture, and are read at places in their feature maps instead of being pooled."""
    amount_noun = ""
    """What `count_amounts` counts, if anything."""
    region_noun = "images"
    """What the rows are that the scores take."""
    score_caveat = ""
    """What a ranking's advice adds about how far its scores can be trusted for this task."""
    own_scores: tuple[str, ...] = ()
    """Scores that a ranking adds to the default ones."""
    least_per_stratum = 1
    has_linear_head = False
    """Whether its head is fitted to cached features, to any number of images. Any other is trained once, by steps."""
    retrains_head = False
    """Whether a finished trial gains from `retrain_head`."""
    has_threshold = False
    """Whether it predicts what is more likely than some threshold, and not the likeliest."""
    usual_output = "labels.csv"
    """Where `predict` is advised to write. A name without a suffix is a folder, which the task then allows."""
    annotation_formats: tuple[str, ...] = ()
    """What `predict` can write into such a folder, beside its table."""
    gains = Gains()
    head_seconds_a_pixel = 0.0
    """Roughly what a forward pass of its head takes on a CPU, for each pixel of the input."""
    batches = CPU_BATCH, GPU_BATCH
    """The images in a training step."""
    least_steps = USEFUL_STEPS
    """A trial is not judged to have stopped gaining before so many steps."""
    least_epochs = 4
    """Nor before so many epochs."""
    least_side = 0
    """In the input's pixels, that of the smallest objects that its head finds well."""
    answers_per_image = 1
    """Roughly how many independent answers one validation image holds."""
    risk_counts_loss = True
    """Whether a search compares models by their loss as well as by the metric."""
    tries_flips = False
    """Whether a search finds out by validation which flips its trials may train on."""
    judging_seconds = 0.0
    """Roughly what a model's metric and intervals take for each test image, where that is worth planning for."""

    def __init__(self) -> None:
        self.metric = self.metrics[0]

    def batch_on(self, has_gpu: bool) -> int:
        return self.batches[has_gpu]

    def fit_operations(self, images: int, width: int, outputs: int) -> float:
        """Estimate the arithmetic of fitting a linear head to frozen features."""
        return 0

    def head_parameters(self, outputs: int) -> int:
        """Estimate the size of a head, before its network's width is known."""
        return 1280 * outputs

    def head_steps(self, images: int, batch: int) -> int:
        """Count the steps that train a head alone on so many images."""
        return 0

    @abstractmethod
    def first_head_images(self, outputs: int) -> int:
        """Count the images of a first head, which is there to compare models and sizes, and to start trials from."""

    @abstractmethod
    def new_head(self, widths: Sequence[int], outputs: int, size: int) -> "TaskHead":
        """Make an untrained head on inputs of these widths, for pictures of this size. This imports torch."""

    def whole_head(self, outputs: int, size: int) -> "TaskHead":
        """Make the head that reads the outputs of a whole pretrained model for this task. This imports torch."""
        raise NotImplementedError(f"no checkpoint is trained whole for {self.name}")

    def find_metric(self, name: str | None) -> Metric:
        """Look up one of this task's metrics. None stands for its default."""
        by_name = {metric.name: metric for metric in self.metrics}
        if name and name not in by_name:
            raise InputError(f"a {self.name} target has no metric {name}; choose from {', '.join(by_name)}", "metric")
        return by_name[name] if name else self.metrics[0]

    def judged_by(self, metric: str | None, encoding: Encoding, training_labels: np.ndarray) -> Self:
        """Make a copy of this task whose heads, loss and intervals serve `metric`."""
        task = copy.copy(self)
        task.metric = self.find_metric(metric)
        task.adapt_to_metric(encoding, training_labels)
        return task

    @abstractmethod
    def adapt_to_metric(self, encoding: Encoding, training_labels: np.ndarray) -> None:
        """Take from the training labels whatever the metric needs."""

    @abstractmethod
    def read_labels(self, table: Table) -> Sequence[Label | None]:
        """Read each row's label, or None, from a table that holds only label columns."""

    def stratum(self, label: Label | None) -> Hashable:
        """Name the stratum of an image. Samples and held-out splits take their share of each."""
        return None

    def count_labels(self, labels: Collection[Any]) -> dict[str, int]:
        """Count the images that have each named label."""
        return dict(sorted(Counter(name for label in labels for name in self.names_in(label)).items()))

    def names_in(self, label: Any) -> Sequence[str]:
        """List the classes or tags that one image's label names."""
        return ()

    def unknown_in(self, label: Any) -> Sequence[str]:
        """List the tags of which one image's label does not say whether it has them."""
        return ()

    def count_amounts(self, labelled: Iterable[tuple[Any, Size]]) -> dict[str, int]:
        """Count each class's pixels or boxes, given labels with their images' sizes."""
        return {}

    def label_warnings(self, named: Collection[Any], readable: Collection[Any]) -> list[str]:
        """Say what is odd about the labels of all images, `named`, and of the `readable` ones."""
        names = {name for label in readable for name in self.names_in(label)}
        spelling = {name: str(as_number(name) or name.casefold()) for name in sorted(names)}
        uses = Counter(spelling.values())
        if alike := sorted((name for name in spelling if uses[spelling[name]] > 1), key=spelling.__getitem__):
            return [f"These labels differ only in how they are written, and are kept apart: {abbreviate(alike)}."]
        return []

    def why_too_few(self, labels: Collection[Any], least_images: int) -> str:
        """Finish the phrase "This target" for one that has only these distinct labels."""
        return f"needs {least_images} or more readable images whose labels differ"

    @abstractmethod
    def describe(self, names: int) -> str:
        """Finish the phrase "1,000 images" for a target with so many named labels."""

    @abstractmethod
    def sample_labels(self, labels: Sequence[Any]) -> np.ndarray:
        """Arrange a sample's labels for `Labels.of`, with any names in order of first appearance."""

    def encoding(self, labels: Sequence[Any], columns: Sequence[str]) -> Encoding:
        """Decide a head's outputs from the training labels, and from the names of the columns that held them."""
        return Encoding(list(self.count_labels(labels)))

    @abstractmethod
    def encode(self, labels: Sequence[Any], encoding: Encoding) -> np.ndarray:
        """Turn labels into what `loss` and `measure` compare a head's outputs with."""

    @abstractmethod
    def decode(self, outputs: np.ndarray, names: Sequence[str], threshold: float = THRESHOLD) -> list[Any]:
        """Turn each held-out image's row into its prediction."""

    def predicted(self, predictions: Any, names: Sequence[str], threshold: float) -> list[Any]:
        """Turn a head's `predictions` into what a loaded model's `predict` gives."""
        return self.decode(predictions, names, threshold)

    @abstractmethod
    def prediction_columns(
        self, paths: Sequence[str], predictions: Any, names: Sequence[str], threshold: float, save_mask: SaveMask
    ) -> tuple[dict[str, Any], Sequence[float | None]]:
        """Turn a head's `predictions` into the columns that `predict` writes, and give each row's confidence."""

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Turn a loaded model's outputs into the probability of each class or tag."""
        raise InputError(f"predict_proba is for classes and tags, and this model's task is {self.name}; use predict")

    def calibration(self, outputs: np.ndarray, labels: np.ndarray) -> Scaling | None:
        """Fit the map of the logits that makes probabilities true on held-out images, where there are any."""
        return None

    def choose_cut(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        """Choose on held-out images the logit from which to predict, for a task that `has_threshold`."""
        return 0

    def rescaled(self, outputs: np.ndarray, scaling: Scaling) -> np.ndarray:
        """Give the held-out rows that a model would have had with this map of its logits."""
        return scaling(outputs.astype(float))

    def answers(self, outputs: np.ndarray, labels: np.ndarray, threshold: float = THRESHOLD) -> Answers | None:
        """List the predictions that can each be accepted or passed to a person, where they have a confidence."""
        return None

    @abstractmethod
    def badness(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Say how wrong each held-out image's prediction is. It is 0 for one that is right."""

    def worth_showing(self, outputs: np.ndarray, labels: np.ndarray, count: int) -> list[int]:
        """Choose the held-out images that a report shows, the worst first."""
        badness = self.badness(outputs, labels)
        return [row for row in np.argsort(-badness, kind="stable")[:count].tolist() if badness[row] > 0]

    def label_to_json(self, label: Any) -> Any:
        return label

    def label_from_json(self, saved: Any, encoding: Encoding) -> Label:
        return saved if isinstance(saved, str) else tuple(saved)

    def plain(self, label: Any) -> Any:
        """Give an image's label in the form of `decode`'s predictions."""
        return list(label)

    @abstractmethod
    def measure(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        """Compute the metric."""

    def counts(self, outputs: np.ndarray, labels: np.ndarray) -> Counts | None:
        """Count each class's or tag's right and wrong predictions, where the task has any."""
        return None

    def by_class(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Where the `counts` are not of images, give the images that have each class, and its value of the metric."""
        return None

    def class_details(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
        """Give any further figures for each class, by their fields in a class's result."""
        return {}

    def object_sides(self, labels: np.ndarray) -> dict[str, float]:
        """Give the usual width of each class's objects as a share of the picture, if labels have places."""
        return {}

    def choose_tile(self, labels: np.ndarray, side: float, picture: Size, aspect: float) -> Tile:
        """Choose how much a network sees at once of pictures of this size and aspect, for objects of this `side`."""
        return WHOLE

    def too_small(self, labels: np.ndarray, size: float) -> dict[str, float]:
        """Name the classes whose objects are hard to find at an input size, with their usual side in its pixels."""
        return {name: size * side for name, side in self.object_sides(labels).items() if size * side < self.least_side}

    def coco_objects(self, prediction: Any, names: Sequence[str]) -> list[dict[str, Any]]:
        """Give one picture's prediction as COCO's annotations, if the task has `annotation_formats`."""
        return []

    def confidence(self, outputs: np.ndarray) -> Sequence[float | None]:
        """Give the probability of each image's predicted label, where it has exactly one."""
        return [None] * len(outputs)

    @abstractmethod
    def log_likelihood(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        """Compute the labels' mean log likelihood, up to a constant."""

    def describe_result(self, value: Any) -> str:
        """Finish the phrase "Take this model, which" with its result on the test images."""
        return f"gets {self.metric.format(value)} in {self.metric.label} on the test images"

    def evaluate(self, outputs: np.ndarray, labels: np.ndarray) -> Metrics:
        """Judge a head's outputs. Those of a network that diverged lose to any others."""
        if not np.isfinite(outputs).all():
            return DIVERGED
        return Metrics(self.metric.sign * self.measure(outputs, labels), self.log_likelihood(outputs, labels))

    def risk(self, outputs: np.ndarray, labels: np.ndarray) -> Risk:
        """Give the measure by which a search compares finite outputs for the validation images."""
        answers, error = self.answers_per_image * len(labels), self.error_of(self.measure(outputs, labels))
        loss = -self.log_likelihood(outputs, labels) if self.risk_counts_loss else error
        return Risk.of(error, loss, 4 * answers, answers)

    def error_of(self, value: float) -> float:
        """Turn the metric into an error, which is 0 for a perfect model and about 1 for a useless one."""
        return 1 - value

    def resampled(self, outputs: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], float]:
        """Make the function that gives the metric of some rows, which may repeat."""
        return lambda rows: self.measure(outputs[rows], labels[rows])

    def occurrences(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pair each row with each of its classes. If the metric is no mean over classes, all rows have one."""
        return np.arange(len(labels)), np.zeros(len(labels), int)

    def interval(self, outputs: np.ndarray, labels: np.ndarray, groups: Sequence[str]) -> Interval:
        """Give the metric with its 90% interval. This one suits a metric that runs from 0 to 1."""
        count = weighted_count(*self.occurrences(outputs, labels), groups)
        return score_interval(bootstrap(self.resampled(outputs, labels), groups), count)

    def lead(self, outputs: np.ndarray, rival: np.ndarray, labels: np.ndarray, groups: Sequence[str]) -> Interval:
        """Give the metric's gain over a rival's outputs on the same images, with its 90% interval."""
        count = weighted_count(*self.occurrences(outputs, labels), groups)
        return lead_interval(bootstrap(self.resampled_lead(outputs, rival, labels), groups), count)

    def resampled_lead(
        self, outputs: np.ndarray, rival: np.ndarray, labels: np.ndarray
    ) -> Callable[[np.ndarray], float]:
        own, other = (self.resampled(each, labels) for each in (outputs, rival))
        return lambda rows: self.metric.sign * (own(rows) - other(rows))


def joined_rows(batches: Sequence[np.ndarray]) -> np.ndarray:
    """Join batches of held-out rows. Those of crowded pictures are longer, so the others are filled up with zeros."""
    width = max(each.shape[1] for each in batches)
    return np.concatenate([np.pad(each, [(0, 0), (0, width - each.shape[1])]) for each in batches])
