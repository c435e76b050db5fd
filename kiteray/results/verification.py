"""The result of `verify`."""

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pydantic import BaseModel

from kiteray.keys import key_of
from kiteray.results.reliability import LearningCurve, Reliability
from kiteray.results.target import TargetSummary
from kiteray.results.values import LeftOut, ScoreValue, TradeOff, cut_name
from kiteray.settings import TaskName

if TYPE_CHECKING:
    import pandas as pd

DIVERGENCE = "it diverged"  # as a trial's `error`

Outcome = Literal["held", "tied", "overturned", "unchecked"]
Ending = Literal["budget", "converged", "limit", "failed"]


class Round(BaseModel):
    """A trial at one of its validations. In a run of an earlier release, both results are None where it diverged."""

    steps: int
    validation_accuracy: float | None
    validation_loss: float | None
    seconds: float
    """The time that its steps since the last validation took."""


class TrialResult(BaseModel):
    """One model's training at one input size by one recipe, as far as it went."""

    model: str
    layer: str | None
    recipe: str
    learning_rate: float
    resolution: int | None = None
    trained_share: float = 1
    """The share of the layers that train, counted from the last."""
    flips: list[str] = []
    """Those that validation allowed it to train on: `horizontal`, `vertical` or `diagonal`."""
    rounds: list[Round]
    error: str | None = None
    """Why it could not go on."""


class FinetuneResult(BaseModel):
    """How one model ended. The fields that are named for accuracy hold the verification's `metric`."""

    model: str
    layer: str | None
    rank: int | None
    """Its place in the ranking."""
    recipe: str | None = None
    """None, like `learning_rate`, for a head alone."""
    learning_rate: float | None
    resolution: int | None = None
    tiles: int = 1
    """The overlapping parts in which it sees a picture, each at that resolution."""
    parameters: int | None = None
    """Without those of a new head."""
    cost_ratio: float = 1
    """For a whole detector or segmenter, its arithmetic over that of the backbone which was ranked."""
    trained_share: float = 1
    epochs: float
    validation_accuracy: float
    """The winner's is from before it was finished on the validation images too."""
    validation_loss: float | None = None
    test_accuracy: ScoreValue
    lead: ScoreValue | None
    """The gain on the test images over the highest-ranked model here; None for that one."""
    head_test_accuracy: float | None
    """Before fine-tuning; None if there was no time to test that."""

    @property
    def name(self) -> str:
        return cut_name(self.model, self.layer)


class ClassResult(BaseModel):
    """How the winner did on one class or tag of the test images."""

    name: str
    images: int
    precision: float | None
    """None if it was never predicted."""
    recall: float | None
    """None if no test image has it."""
    f1: float | None
    value: float | None = None
    """Its IoU for masks, whose precision and recall count pixels, or its average precision for boxes."""
    ap50: float | None = None
    count_error: float | None = None
    """For boxes: its average precision at an IoU of 0.5, and by how many a picture's count is wrong on average."""


class Prediction(BaseModel):
    """The winner's answer for one test image.

    Both labels are a class, a list of tags, a number, a list of numbers, each class's share of a mask, or boxes.
    """

    path: str
    label: Any
    predicted: Any
    probability: float | None = None
    """That of the predicted class."""
    unknown: list[str] = []
    """The tags that the image may or may not have, on which the answer is not judged."""


class SearchFacts(NamedTuple):
    """How a search went, beyond its trials."""

    ended: Ending
    learnt_from: int
    training: int
    validation: int
    unused: int
    """With the two before, the images outside the test: to train on, to choose on, and left out of both."""
    tested_on: int
    test: int
    is_head_preferred: bool
    """Whether a head alone won although there were trials."""
    untested: list[str]
    without_recipes: list[str]
    short_of_memory: list[str]
    """Like the two before, models' names."""
    flips: tuple[str, ...] = ()
    """Those that validation allowed the winner's trial."""

    @property
    def available(self) -> int:
        """The images that a winner could learn from before it is finished."""
        return self.training + self.unused


class VerificationData(BaseModel):
    """The document that `verify --json` prints."""

    format: int = 1
    run_id: str
    task: TaskName = "classes"
    metric: str = "accuracy"
    """As `--metric` spells it."""
    target: TargetSummary | None = None
    outcome: Outcome
    verdict: str
    settings: dict[str, Any]
    versions: dict[str, str]
    images: dict[str, int]
    results: list[FinetuneResult]
    trials: list[TrialResult] = []
    trade_off: TradeOff | None = None
    per_class: list[ClassResult] = []
    confusion_matrix: list[list[int]] | None = None
    """Test images by true class and then by predicted class, in the order of `per_class`."""
    predictions: list[Prediction] = []
    failed: list[LeftOut]
    notes: list[str]
    saved: str
    usage: str
    steps: int
    seconds: float
    ended: Ending | None = None
    """Whether the budget was spent, more training had stopped helping, `epochs` was reached, or the leader failed."""
    learnt_from: int | None = None
    """How many different images the tested winner was trained on."""
    is_refitted: bool = False
    """Whether the saved file went on to train on the test images, so that the figures are of the model before that."""
    reliability: Reliability | None = None
    learning_curve: LearningCurve | None = None
    findings: dict[str, int] | None = None
    """How many images of each issue an audit would list, among those whose features the winner's head needed."""
    spent: dict[str, float] = {}
    """The seconds of each phase of the run, in their order."""

    @property
    def key(self) -> str:
        """A digest of the winner's test results, which stays the same wherever its file is moved."""
        return key_of([each.model_dump() for each in (self.results[0], *self.predictions)])

    @property
    def best(self) -> str:
        """The name of the winner."""
        return self.results[0].model

    def to_pandas(self) -> "pd.DataFrame":
        """Make a table with one row for each model."""
        import pandas as pd

        records = []
        for row in self.results:
            record = row.model_dump(exclude={"test_accuracy", "lead"})
            record |= row.test_accuracy.columns("test_accuracy") | (row.lead or ScoreValue(value=None)).columns("lead")
            records.append(record | {"run_id": self.run_id})
        return pd.DataFrame(records)


def trained_columns(verification: VerificationData, name: str) -> dict[str, Any]:
    """Give what a ranking's table adds for one of its rows. One that was not tested has no values."""
    row = next((each for each in verification.results if each.name == name), None)
    return {
        "is_winner": row is verification.results[0],
        "metric": verification.metric,
        **(row.test_accuracy if row else ScoreValue(value=None)).columns("test_accuracy"),
        "trained_resolution": row and row.resolution,
        **{field: row and getattr(row, field) for field in ("recipe", "trained_share", "epochs")},
    }
